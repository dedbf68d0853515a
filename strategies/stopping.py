"""Ending the rounds once a class is gone.

A class is the one target whose goal is known without retraining: a model that never saw it never
names it. The test takes training rows, so that the held-out scores stay an independent measure.
"""

import torch

from strategies.base import UnlearningStrategy
from strategies.codec import Group
from strategies.federation import Ask
from strategies.model import Model
from strategies.replies import groups
from strategies.rounds import Plan, Round
from unlearning.tensors import summed

_STILL_RECOGNISED = 0.002  # share of the forgotten rows
_NOISE = 0.005  # share of the retained ones
_COUNTS = {"right": torch.zeros(2, 2, 1, dtype=torch.int64), "total": torch.tensor([0, 0])}


def until_forgotten(strategy: UnlearningStrategy, original: Model, plan: Plan) -> Plan:
    """The plan, up to the round after which the classes are gone and the rest is as good."""
    whole_classes = all(t.kind == "class" and t.at is None for t in strategy.work.targets)

    def planned(model: Model, number: int) -> Round | None:
        done = number > 1 and _is_forgotten(strategy, original, model)
        return None if done else plan(model, number)

    return planned if whole_classes and strategy.settings.task == "classify" else plan


def _is_forgotten(strategy: UnlearningStrategy, original: Model, model: Model) -> bool:
    ask = Ask("progress", {"scores": Group.like("count", _COUNTS)}, (original, model))
    replies = strategy.federation.ask(dict.fromkeys(strategy.clients, ask), strategy.work)
    counts = summed(groups(replies, "scores"), _COUNTS)
    (was_right, _), (is_right, recognised) = counts["right"].squeeze(2)
    retained, forgotten = counts["total"]
    return bool(
        forgotten >= strategy.settings.min_count
        and recognised <= _STILL_RECOGNISED * forgotten
        and is_right >= was_right - _NOISE * retained
    )
