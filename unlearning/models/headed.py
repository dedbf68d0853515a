"""A classifier's network as the backbone of another task's head."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn

from unlearning.errors import InputError
from unlearning.models.stages import Stage
from unlearning.tasks.base import Task


class _Tapped(Exception):
    """Ends the backbone's pass at the last tap."""


class Headed(nn.Module):
    def __init__(self, backbone: nn.Module, stages: Sequence[Stage], task: Task) -> None:
        super().__init__()
        spatial = [stage for stage in stages if stage.dimensions > 2]
        if not spatial:
            raise InputError(
                f"task={task.recipe.task} needs feature maps, and no stage of {task.recipe.model} "
                "has any. Use a convolutional or transformer model, such as timm:resnet18.a1_in1k."
            )
        places = sorted({max(len(spatial) + back, 0) for back in task.taps})
        self._taps = [spatial[place] for place in places]
        self.stages = [f"backbone.{stage.name}" for stage in spatial[: places[-1] + 1]]
        self.tapped = [self.stages[place] for place in places]
        self.backbone = backbone
        self.head = task.head([stage.width for stage in self._taps])

    def forward(self, images: Tensor) -> Any:
        outputs: list[Tensor] = []

        def keep(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
            outputs.append(output)
            if len(outputs) == len(self._taps):
                raise _Tapped

        # These hooks come after those of the adapters and the cut, so they see the edited outputs.
        with ExitStack() as hooks, suppress(_Tapped):
            for stage in self._taps:
                hooks.enter_context(
                    self.backbone.get_submodule(stage.name).register_forward_hook(keep)
                )
            self.backbone(images)
        return self.head([_as_map(*pair) for pair in zip(self._taps, outputs, strict=True)])


def _as_map(stage: Stage, output: Tensor) -> Tensor:
    """Channels first. Of a transformer's tokens, the last square of them are the patches."""
    channels_first = output.movedim(stage.channel_axis, 1)
    if output.dim() == 4:
        return channels_first
    side = math.isqrt(channels_first.shape[2])
    return torch.unflatten(channels_first[:, :, -side * side :], 2, (side, side))
