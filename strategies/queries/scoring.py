"""Asking the clients how well models do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from strategies.messaging.codec import TensorSpec
from strategies.messaging.context import JobContext, Point
from strategies.messaging.federation import Federation, Instruction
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


def evaluation_instructions(
    federation: Federation, clients: Iterable[str], context: JobContext, models: Sequence[Model]
) -> dict[str, Instruction]:
    width = load_task(federation.settings).tally_width

    def instruction(client: str) -> Instruction:
        total = torch.zeros(2 + sum(t.reaches(client) for t in context.targets), dtype=torch.int64)
        example = {"right": total[:, None].expand(len(models), -1, width), "total": total}
        return Instruction("evaluate", {"scores": TensorSpec.like("count", example)}, tuple(models))

    return {client: instruction(client) for client in clients}


def accuracies(
    replies: Replies, context: JobContext, models: int, settings: Settings
) -> list[Accuracies]:
    task, groups = load_task(settings), 2 + len(context.targets)
    right = torch.zeros(models, groups, task.tally_width, dtype=torch.int64)
    total = torch.zeros(groups, dtype=torch.int64)
    for client, reply in replies.items():
        columns = [0, 1, *(2 + i for i, t in enumerate(context.targets) if t.reaches(client))]
        right[:, columns] += reply["scores"]["right"]
        total[columns] += reply["scores"]["total"]
    found = []
    for tallies in right:
        ta, ra, *fa = _scores(tallies, total, settings)
        details = {} if ta is None else task.details(tallies[0], int(total[0]))
        found.append(Accuracies(ta, ra, fa, {name: round(v, 2) for name, v in details.items()}))
    return found


def evaluate(
    federation: Federation, context: JobContext, models: Sequence[Model]
) -> list[Accuracies]:
    """Score the models on the clients that are online, in one exchange."""
    asks = evaluation_instructions(federation, federation.known - context.gone, context, models)
    return accuracies(federation.ask(asks, context), context, len(models), federation.settings)


def curve_group(settings: Settings) -> dict[str, TensorSpec]:
    total = torch.zeros(2, dtype=torch.int64)
    example = {"right": total[:, None].expand(-1, load_task(settings).tally_width), "total": total}
    return {"curve": TensorSpec.like("count", example)}


def curve_point(samples: Sequence[Tensors], settings: Settings) -> Point:
    right, total = (torch.stack([g[name] for g in samples]).sum(0) for name in ("right", "total"))
    return dict(zip(("ra", "fa"), _scores(right, total, settings), strict=True))


def _scores(tallies: torch.Tensor, total: torch.Tensor, settings: Settings) -> list[float | None]:
    task, groups = load_task(settings), zip(tallies, total.tolist(), strict=True)
    return [
        round(task.score(one, rows), 2) if rows >= settings.min_count else None
        for one, rows in groups
    ]
