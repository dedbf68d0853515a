"""Several labels for a row. Each output is the log-odds of one class."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from unlearning.protocol.documents import Json
from unlearning.tasks.base import Size, Task


class Multilabel(Task):
    @property
    def tally_width(self) -> int:
        return 3 * self.classes

    def loss(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs.float(), truth)

    def vote(self, outputs: Sequence[Tensor]) -> Tensor:
        logits = torch.stack([*outputs])
        yes, no = (side.sigmoid().mean(0).clamp(min=1e-37).log() for side in (logits, -logits))
        return yes - no

    def prediction(self, output: Tensor, size: Size) -> Json:
        shares = [float(f"{share:.4g}") for share in output.double().sigmoid().tolist()]
        probabilities = dict(zip(self.recipe.class_names, shares, strict=True))
        likely = [name for name, share in probabilities.items() if share > 0.5]
        return {"classes": likely, "probabilities": probabilities}

    def tallies(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """By class: whether it is found, whether it is predicted, and whether it is true."""
        predicted, true = outputs > 0, truth > 0
        return torch.cat([predicted & true, predicted, true], 1).long()

    def details(self, tally: Tensor, rows: int) -> Json:
        counts = zip(self.recipe.class_names, *tally.view(3, -1).tolist(), strict=True)
        return {name: 200 * hit / (said + true) for name, hit, said, true in counts if said + true}
