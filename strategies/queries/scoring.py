"""Asking the clients how well models do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from strategies.messaging.codec import Group
from strategies.messaging.context import Point, Work
from strategies.messaging.federation import Ask, Federation
from strategies.messaging.model import Model
from strategies.messaging.replies import Replies
from unlearning.settings import Settings
from unlearning.tasks.base import load_task
from unlearning.tensors import Tensors


@dataclass(frozen=True)
class Accuracies:
    ta: float | None
    ra: float | None
    fa: list[float | None]  # one for each target
    details: dict[str, float]  # the task's further scores, on the rows of `ta`

    def of(self, target: int) -> dict[str, Any]:
        return {"fa": self.fa[target], "ra": self.ra} | self.overall

    @property
    def overall(self) -> dict[str, Any]:
        return {"ta": self.ta} | ({"details": self.details} if self.details else {})


def evaluation_asks(
    federation: Federation, clients: Iterable[str], work: Work, models: Sequence[Model]
) -> dict[str, Ask]:
    width = load_task(federation.settings).tally_width

    def ask(client: str) -> Ask:
        total = torch.zeros(2 + sum(t.reaches(client) for t in work.targets), dtype=torch.int64)
        example = {"right": total[:, None].expand(len(models), -1, width), "total": total}
        return Ask("evaluate", {"scores": Group.like("count", example)}, tuple(models))

    return {client: ask(client) for client in clients}


def accuracies(replies: Replies, work: Work, models: int, settings: Settings) -> list[Accuracies]:
    task, groups = load_task(settings), 2 + len(work.targets)
    right = torch.zeros(models, groups, task.tally_width, dtype=torch.int64)
    total = torch.zeros(groups, dtype=torch.int64)
    for client, reply in replies.items():
        columns = [0, 1, *(2 + i for i, t in enumerate(work.targets) if t.reaches(client))]
        right[:, columns] += reply["scores"]["right"]
        total[columns] += reply["scores"]["total"]
    found = []
    for tallies in right:
        ta, ra, *fa = _scores(tallies, total, settings)
        details = {} if ta is None else task.details(tallies[0], int(total[0]))
        found.append(Accuracies(ta, ra, fa, {name: round(v, 2) for name, v in details.items()}))
    return found


def evaluate(federation: Federation, work: Work, models: Sequence[Model]) -> list[Accuracies]:
    """Score the models on the clients that are online, in one exchange."""
    asks = evaluation_asks(federation, federation.known - work.gone, work, models)
    return accuracies(federation.ask(asks, work), work, len(models), federation.settings)


def curve_group(settings: Settings) -> dict[str, Group]:
    total = torch.zeros(2, dtype=torch.int64)
    example = {"right": total[:, None].expand(-1, load_task(settings).tally_width), "total": total}
    return {"curve": Group.like("count", example)}


def curve_point(glances: Sequence[Tensors], settings: Settings) -> Point:
    right, total = (torch.stack([g[name] for g in glances]).sum(0) for name in ("right", "total"))
    return dict(zip(("ra", "fa"), _scores(right, total, settings), strict=True))


def _scores(tallies: torch.Tensor, total: torch.Tensor, settings: Settings) -> list[float | None]:
    task, groups = load_task(settings), zip(tallies, total.tolist(), strict=True)
    return [
        round(task.score(one, rows), 2) if rows >= settings.min_count else None
        for one, rows in groups
    ]
