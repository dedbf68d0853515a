"""Ending the rounds once a class is gone.

A class is the one target whose goal is known without retraining: a model that never saw it never
names it. The test takes training rows, so that the held-out scores stay an independent measure.
"""

import torch

from strategies.base.rounds import Plan, Round
from strategies.base.strategy import UnlearningStrategy
from strategies.messaging.codec import TensorSpec
from strategies.messaging.federation import Instruction
from strategies.messaging.model import Model

_STILL_RECOGNISED = 0.002  # share of the forgotten rows
_NOISE = 0.005  # share of the retained ones


def until_forgotten(strategy: UnlearningStrategy, original: Model, plan: Plan) -> Plan:
    """The plan, up to the round after which the classes are gone and the rest is as good."""
    whole_classes = all(t.kind == "class" and t.at is None for t in strategy.context.targets)
    was_right: dict[str, int] = {}

    def planned(model: Model, number: int) -> Round | None:
        done = number > 1 and _is_forgotten(strategy, original, model, was_right)
        return None if done else plan(model, number)

    return planned if whole_classes and strategy.settings.task == "classify" else plan


def _is_forgotten(
    strategy: UnlearningStrategy, original: Model, model: Model, was_right: dict[str, int]
) -> bool:
    """A client scores the original once. `was_right` keeps its count of retained rows."""
    asks = {
        client: _scoring(model) if client in was_right else _scoring(original, model)
        for client in strategy.clients
    }
    lost = recognised = retained = forgotten = 0
    for client, reply in strategy.federation.ask(asks, strategy.context).items():
        right, total = reply["scores"]["right"].squeeze(2).tolist(), reply["scores"]["total"]
        lost += was_right.setdefault(client, right[0][0]) - right[-1][0]
        recognised += right[-1][1]
        retained += int(total[0])
        forgotten += int(total[1])
    return (
        forgotten >= strategy.settings.min_count
        and recognised <= _STILL_RECOGNISED * forgotten
        and lost <= _NOISE * retained
    )


def _scoring(*models: Model) -> Instruction:
    total = torch.zeros(2, dtype=torch.int64)  # of the retained and the forgotten rows
    counts = {"right": total[:, None].expand(len(models), -1, 1), "total": total}
    return Instruction("progress", {"scores": TensorSpec.like("count", counts)}, models)
