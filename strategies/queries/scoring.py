"""Asking the clients how well models do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from strategies.messaging.aggregation import Replies
from strategies.messaging.context import JobContext, Point
from strategies.messaging.federation import Federation
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.documents import Json
from unlearning.settings import Settings
from unlearning.tasks.base import load_task
from unlearning.tensors import Tensors


@dataclass(frozen=True)
class Accuracies:
    ta: float | None
    ra: float | None
    fa: list[float | None]  # one for each target
    details: dict[str, float]  # the task's further scores, on the rows of `ta`

    def of(self, target: int) -> Json:
        return {"fa": self.fa[target], "ra": self.ra} | self.overall

    @property
    def overall(self) -> Json:
        return {"ta": self.ta} | ({"details": self.details} if self.details else {})


class Comparison(NamedTuple):
    original: Accuracies
    unlearned: Accuracies

    def of(self, target: int) -> Json:
        return {name: scores.of(target) for name, scores in self._asdict().items()}


def evaluate(
    federation: Federation, context: JobContext, *models: Model, at: Iterable[str] | None = None
) -> list[Accuracies]:
    """Score the models in one exchange; by default at all clients that are online."""
    clients = federation.clients.known - context.gone if at is None else at
    replies = federation.ask(instructions(clients, context, models, federation.settings), context)
    return accuracies(replies, context, len(models), federation.settings)


def compare(federation: Federation, context: JobContext, before: Model, after: Model) -> Comparison:
    return Comparison(*evaluate(federation, context, before, after))


def instructions(
    clients: Iterable[str], context: JobContext, models: Sequence[Model], settings: Settings
) -> dict[str, Instruction]:
    def instruction(client: str) -> Instruction:
        counts = empty_counts(settings, 2 + len(context.reaching(client)), len(models))
        expects = {"scores": TensorSpec.like("count", counts, "sum")}
        return Instruction("evaluate", expects, tuple(models))

    return {client: instruction(client) for client in clients}


def accuracies(
    replies: Replies, context: JobContext, models: int, settings: Settings
) -> list[Accuracies]:
    def places(client: str, field: str) -> object:
        groups = [0, 1, *(2 + place for place in context.reaching(client))]
        return (slice(None), groups) if field == "right" else groups

    empty = empty_counts(settings, 2 + len(context.targets), models)
    found = []
    counts = replies.total("scores", start=empty, places=places)
    for tallies in counts["right"]:
        ta, ra, *fa = _scores(tallies, counts["total"], settings)
        rows = int(counts["total"][0])
        details = {} if ta is None else load_task(settings).details(tallies[0], rows)
        found.append(Accuracies(ta, ra, fa, {name: round(v, 2) for name, v in details.items()}))
    return found


def empty_counts(settings: Settings, groups: int, *models: int) -> Tensors:
    """For groups of rows: their sizes and, for any number of models, the task's tallies."""
    right = torch.zeros(*models, groups, load_task(settings).tally_width, dtype=torch.int64)
    return {"right": right, "total": torch.zeros(groups, dtype=torch.int64)}


def curve_group(settings: Settings) -> dict[str, TensorSpec]:
    return {"curve": TensorSpec.like("count", empty_counts(settings, 2), "sum")}


def sampled_scores(model: Model, settings: Settings) -> Instruction:
    return Instruction("glance", curve_group(settings), (model,))  # its name in sites' logs


def curve_point(counts: Tensors, settings: Settings) -> Point:
    return dict(zip(("ra", "fa"), _scores(counts["right"], counts["total"], settings), strict=True))


def _scores(tallies: torch.Tensor, total: torch.Tensor, settings: Settings) -> list[float | None]:
    task = load_task(settings)
    groups = zip(tallies, total.tolist(), strict=True)
    return [round(task.score(one, n), 2) if n >= settings.min_count else None for one, n in groups]
