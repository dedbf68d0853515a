"""Language modelling. Outputs are each token's log-probability, and the truth marks the scored."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from unlearning.models.text.tokenizing import SCORED
from unlearning.protocol.documents import Json
from unlearning.tasks.base import Task

_STEPS_PER_NAT = 2**16  # a tally is a whole number
_WORST_LOSS = 100  # of a token, so that a wrecked model's perplexity stays finite


class Generate(Task):
    defaults: ClassVar[Json] = {"rounds": 3, "batch_size": 4, "lr": 2e-3}
    tally_width = 2

    def loss(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return -outputs.sum() / truth.sum()

    def vote(self, outputs: Sequence[Tensor]) -> Tensor:
        """The mean of the probabilities, token by token."""
        return torch.stack([*outputs]).logsumexp(0) - math.log(len(outputs))

    def tallies(self, outputs: Tensor, truth: Tensor) -> Tensor:
        losses = (-outputs).nan_to_num(_WORST_LOSS).clamp(0, _WORST_LOSS) * truth
        return torch.stack([(losses.sum(1) * _STEPS_PER_NAT).round().long(), truth.sum(1)], 1)

    def score(self, tally: Tensor, rows: int) -> float:
        """Perplexity, so lower is better."""
        return math.exp(int(tally[0]) / _STEPS_PER_NAT / max(int(tally[1]), 1))


def scored_tokens(inputs: Tensor) -> Tensor:
    return inputs[:, 1] == SCORED
