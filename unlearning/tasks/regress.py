"""Regression. The one output is in spreads from the label's centre, as the summary has those."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from unlearning.protocol.documents import Json
from unlearning.summary.rounded import Summary
from unlearning.tasks.base import Size, Task

_FARTHEST = 256  # spreads
_ONE = 2**20  # in a tally


class Regress(Task):
    tally_width = 3

    def scaled(self, truth: Tensor) -> Tensor:
        summary = self.summary or Summary()
        return (truth - summary.centre) / summary.spread

    def in_units(self, outputs: Tensor) -> Tensor:
        summary = self.summary or Summary()
        return outputs * summary.spread + summary.centre

    def loss(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return mse_loss(outputs.float(), self.scaled(truth))

    def vote(self, outputs: Sequence[Tensor]) -> Tensor:
        return torch.stack([*outputs]).mean(0)

    def prediction(self, output: Tensor, size: Size) -> Json:
        return {"value": float(f"{float(output):.7g}")}

    def tallies(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """No tally is negative, so the labels are shifted."""
        labels, outputs = (
            one.cpu().double().clamp(-_FARTHEST, _FARTHEST) for one in (self.scaled(truth), outputs)
        )
        moments = (outputs - labels).square(), labels + _FARTHEST, labels.square()
        return (torch.cat(moments, 1) * _ONE).round().long()

    def score(self, tally: Tensor, rows: int) -> float:
        error, shifted, square = (total / _ONE / rows for total in tally.tolist())
        variance = square - (shifted - _FARTHEST) ** 2
        return 100 * (1 - error / variance) if variance > 1e-5 else 0
