"""Ending the rounds once a class is gone.

A class is the one target whose goal is known without retraining: a model that never saw it never
names it. The test takes training rows, so that the held-out scores stay an independent measure.
"""

from functools import partial

from strategies.base.method import ServerMethod
from strategies.base.rounds import StopTest
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model
from strategies.queries.scoring import empty_counts
from unlearning.protocol.declarations import TensorSpec

_STILL_RECOGNISED = 0.002  # share of the forgotten rows
_NOISE = 0.005  # share of the retained ones


def class_is_gone(strategy: ServerMethod, original: Model) -> StopTest | None:
    """A test of whether the classes are gone and the rest is as good; None for other targets."""
    whole_classes = all(t.kind == "class" and t.at is None for t in strategy.context.targets)
    suits = whole_classes and strategy.settings.task == "classify"
    return partial(_is_forgotten, strategy, original, {}) if suits else None


def _is_forgotten(
    strategy: ServerMethod, original: Model, was_right: dict[str, int], model: Model
) -> bool:
    """A client scores the original once. `was_right` keeps its count of retained rows."""

    def scoring(*models: Model) -> Instruction:
        counts = empty_counts(strategy.settings, 2, len(models))  # retained and forgotten rows
        return Instruction("progress", {"scores": TensorSpec.like("count", counts)}, models)

    first = scoring(original, model)
    later = scoring(model)
    asks = {client: later if client in was_right else first for client in strategy.clients}
    lost = recognised = retained = forgotten = 0
    for client, scores in strategy.federation.ask(asks, strategy.context).each("scores"):
        right = scores["right"].squeeze(2).tolist()
        total = scores["total"]
        lost += was_right.setdefault(client, right[0][0]) - right[-1][0]
        recognised += right[-1][1]
        retained += int(total[0])
        forgotten += int(total[1])
    is_gone = recognised <= _STILL_RECOGNISED * forgotten
    return forgotten >= strategy.settings.min_count and is_gone and lost <= _NOISE * retained
