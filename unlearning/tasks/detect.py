"""Object detection, without anchors (after FCOS: Tian et al., arXiv 1904.01355).

Outputs are by row, channel and cell of a grid: a logit for each class, then the logarithms of the
distances, in cells, from the cell's centre to a box's left, top, right and bottom.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torchvision import ops

from unlearning.data.images.annotations import MAX_BOXES, Boxes
from unlearning.protocol.documents import Json
from unlearning.tasks.base import ON_BACKBONE, Size, Task
from unlearning.tasks.pyramid import PyramidHead

_PRIOR = -3.0  # the logit that every class starts with: most cells hold nothing
_CENTRAL = 0.2  # cells within this share of a box's sides from its centre learn that box
_NEAR_CELLS = 0.9  # and these do too, so that a small box has more than one
_OVERLAP = 0.5
_LEAST_SCORE = 0.03
_SHOWN_SCORE = 0.3
_CANDIDATES = 1000
_DETECTIONS = 100
_BINS = 500  # of confidence: clients send counts by bin, and no single detection


class Detect(Task):
    defaults = ON_BACKBONE | {"image_size": 256, "rounds": 5, "local_epochs": 2, "batch_size": 2}
    taps = (-3, -2)

    def head(self, widths: Sequence[int]) -> nn.Module:
        head = PyramidHead(widths, self.classes + 4)
        head.last.bias = nn.Parameter(torch.tensor([_PRIOR] * self.classes + [0.7] * 4))
        return head

    def encoded(self, annotation: Boxes, label: int) -> NDArray[Any]:
        """Corners and class of each box; the class is -1 in the rows that fill it up."""
        truth = np.full((MAX_BOXES, 5), -1, np.float32)
        truth[: len(annotation.names), :4] = annotation.corners
        truth[: len(annotation.names), 4] = [
            self.recipe.class_names.index(n) for n in annotation.names
        ]
        return truth

    def loss(self, outputs: Tensor, truth: Tensor) -> Tensor:
        logits, boxes = self._cells(outputs)
        wanted = torch.stack(
            [_assigned(objects[objects[:, 4] >= 0], outputs.shape[-1]) for objects in truth]
        )
        labels = wanted[..., 4].long()
        marks = one_hot(labels + 1, self.classes + 1)[..., 1:].float()
        found = labels >= 0
        focal = ops.sigmoid_focal_loss(logits, marks, alpha=0.5, reduction="sum")
        overlap = ops.generalized_box_iou_loss(boxes[found], wanted[found][:, :4], "sum")
        total: Tensor = (focal + overlap) / found.sum().clamp(min=1)
        return total

    def vote(self, outputs: Sequence[Tensor]) -> Tensor:
        """At each cell the confidences are averaged, and the boxes fused with them as weights."""
        stacked = torch.stack(list(outputs))
        confidences = stacked[:, :, : self.classes].sigmoid()
        distances = stacked[:, :, self.classes :].clamp(max=8).exp()
        weights = confidences.amax(2, keepdim=True) + 1e-12
        fused = (distances * weights).sum(0) / weights.sum(0)
        return torch.cat([confidences.mean(0).logit(1e-7), fused.log()], 1)

    def detections(self, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One row's corners, confidences and classes, the surest first."""
        (logits,), (boxes,) = self._cells(output[None])
        scores, places = logits.sigmoid().flatten().topk(min(_CANDIDATES, logits.numel()))
        scores, places = scores[scores > _LEAST_SCORE], places[scores > _LEAST_SCORE]
        boxes = boxes[places // self.classes].clamp(0, 1)
        labels = places % self.classes
        kept = ops.batched_nms(boxes, scores, labels, _OVERLAP)[:_DETECTIONS]
        return boxes[kept], scores[kept], labels[kept]

    def prediction(self, output: Tensor, size: Size) -> Json:
        corners, scores, labels = self.detections(output)
        boxes = ops.box_convert(corners * torch.tensor(size * 2), "xyxy", "xywh").tolist()
        return {
            "boxes": [
                {
                    "class": self.recipe.class_names[label],
                    "score": round(score, 4),
                    "bbox": [round(v, 1) for v in box],
                }
                for box, score, label in zip(boxes, scores.tolist(), labels.tolist(), strict=True)
                if score >= _SHOWN_SCORE
            ]
        }

    @property
    def tally_width(self) -> int:
        return self.classes * (2 * _BINS + 1)

    def tallies(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """By class: right detections by bin, wrong ones by bin, and the number of true boxes."""
        tallies = np.zeros((len(outputs), self.classes, 2 * _BINS + 1), np.int64)
        for tally, output, objects in zip(tallies, outputs.cpu(), truth.cpu(), strict=True):
            objects = objects[objects[:, 4] >= 0]
            (boxes, scores, labels) = self.detections(output)
            tally[:, -1] = np.bincount(objects[:, 4].long(), minlength=self.classes)
            overlaps = (
                ops.box_iou(boxes, objects[:, :4]) * (labels[:, None] == objects[:, 4])
            ).numpy()
            for overlap, score, label in zip(
                overlaps, scores.tolist(), labels.tolist(), strict=True
            ):
                if right := overlap.max(initial=0) >= _OVERLAP:
                    overlaps[:, overlap.argmax()] = 0  # a true box is found once
                tally[
                    label, (0 if right else _BINS) + min(int((1 - score) * _BINS), _BINS - 1)
                ] += 1
        return torch.from_numpy(tallies).flatten(1)

    def details(self, tally: Tensor, rows: int) -> Json:
        """COCO's average precision, at 101 levels of recall, for each class that has boxes."""
        found = {}
        for name, counted_boxes in zip(
            self.recipe.class_names, tally.view(self.classes, -1).numpy(), strict=True
        ):
            right, wrong = counted_boxes[:-1].reshape(2, _BINS).cumsum(1)
            if counted_boxes[-1]:
                precision = np.maximum.accumulate((right / np.maximum(right + wrong, 1))[::-1])[
                    ::-1
                ]
                reached = np.searchsorted(right / counted_boxes[-1], np.linspace(0, 1, 101))
                found[f"AP {name}"] = float(100 * np.append(precision, 0)[reached].mean())
        return found

    def _cells(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """By row and cell: the logits, and the corners as shares of the image's sides."""
        side = outputs.shape[-1]
        by_cell = outputs.float().flatten(2).transpose(1, 2)
        reach = by_cell[..., self.classes :].clamp(max=8).exp() / side
        centres = _centres(side, outputs.device)
        return by_cell[..., : self.classes], torch.cat(
            [centres - reach[..., :2], centres + reach[..., 2:]], -1
        )


def _centres(side: int, device: torch.device) -> Tensor:
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.cartesian_prod(steps, steps).flip(1)


def _assigned(truth: Tensor, side: int) -> Tensor:
    """For each cell, the smallest true box whose middle it is in, or a row of -1."""
    sizes = truth[:, 2:4] - truth[:, :2]
    middles = (truth[:, :2] + truth[:, 2:4]) / 2
    offsets = (_centres(side, truth.device)[:, None] - middles).abs()
    central = (offsets <= (_CENTRAL * sizes).clamp(min=_NEAR_CELLS / side)).all(2)
    areas = torch.where(central, sizes.prod(1), torch.inf)
    nothing = truth.new_full((1, 5), -1)
    return torch.cat([truth, nothing])[
        torch.cat([areas, areas.new_full((len(areas), 1), 2)], 1).argmin(1)
    ]
