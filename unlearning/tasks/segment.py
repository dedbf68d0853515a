"""Semantic segmentation. Outputs are logits by row, class and pixel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate

from unlearning.data.images.annotations import IGNORED
from unlearning.protocol.documents import Json
from unlearning.tasks.base import ON_BACKBONE, Size, Task, mean_probabilities
from unlearning.tasks.pyramid import PyramidHead


class Segment(Task):
    defaults = ON_BACKBONE | {"image_size": 192, "rounds": 4, "local_epochs": 2, "batch_size": 4}
    taps = (-2, -1)

    def head(self, widths: Sequence[int]) -> nn.Module:
        enlarged = nn.Upsample((self.recipe.image_size,) * 2, mode="bilinear")
        return nn.Sequential(PyramidHead(widths, self.classes), enlarged)

    def encoded(self, annotation: Any, label: int) -> NDArray[Any]:
        side = (self.recipe.image_size,) * 2
        return np.asarray(Image.fromarray(annotation).resize(side, Image.Resampling.NEAREST))

    def loss(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """Written out, because cross_entropy over pixels cannot repeat its result on a GPU."""
        counted = truth != IGNORED
        of_truth = outputs.log_softmax(1).gather(1, (truth * counted).long()[:, None])[:, 0]
        return -(of_truth * counted).sum() / counted.sum().clamp(min=1)

    def vote(self, outputs: Sequence[Tensor]) -> Tensor:
        return mean_probabilities(outputs)

    def prediction(self, output: Tensor, size: Size) -> Json:
        """Class by class, since a large image's logits for all of them would not fit in memory."""
        best = torch.full(size[::-1], -torch.inf)
        mask = torch.zeros(size[::-1], dtype=torch.uint8)
        for label, logits in enumerate(output.log_softmax(0)):
            enlarged = interpolate(logits[None, None], size[::-1], mode="bilinear")[0, 0]
            mask[enlarged > best], best = label, torch.maximum(best, enlarged)
        pixels = zip(self.recipe.class_names, mask.flatten().bincount().tolist(), strict=False)
        shares = {name: round(n / mask.numel(), 4) for name, n in pixels if n}
        return {"shares": shares, "mask": mask.numpy()}

    @property
    def tally_width(self) -> int:
        return 2 * self.classes

    def tallies(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """Each class's intersection, then each one's union."""
        tallies = []
        for predicted, true in zip(outputs.argmax(1), truth.long(), strict=True):
            counted = true[true == predicted], predicted[true != IGNORED], true[true != IGNORED]
            both, as_predicted, as_true = (one.bincount(minlength=self.classes) for one in counted)
            tallies.append(torch.cat([both, as_predicted + as_true - both]))
        return torch.stack(tallies)

    def details(self, tally: Tensor, rows: int) -> Json:
        both, either = tally.view(2, -1).tolist()
        classes = zip(self.recipe.class_names, both, either, strict=True)
        return {f"IoU {name}": 100 * i / u for name, i, u in classes if u}
