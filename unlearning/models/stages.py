"""Finding the stages and the head of any network, by watching it run."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from unlearning.errors import InputError

Kinds = tuple[type[nn.Module], ...]
WEIGHTED: Kinds = (nn.Conv2d, nn.Linear)
# For a Dataset's floats only: the stages of other networks are part of what their states store.
ALL_WEIGHTED: Kinds = (*WEIGHTED, nn.Conv1d, nn.Conv3d)


class FixedStage(nn.Module):
    """It counts as a stage, although it has no layer that could be trained."""


@dataclass(frozen=True)
class Stage:
    name: str
    channel_axis: int  # 1 for feature maps, -1 for tokens and vectors
    width: int
    non_negative: bool  # whether its output has passed a ReLU
    dimensions: int  # of its output

    def pooled(self, output: Tensor) -> Tensor:
        """One vector a row: the output averaged over space or tokens."""
        by_channel = output.movedim(self.channel_axis, -1)
        return by_channel.flatten(1, -2).mean(1) if output.dim() > 2 else output


@dataclass(frozen=True)
class NetworkTrace:
    candidates: dict[str, Stage]  # every submodule that can be a stage, in the order they finish
    head: str
    flops: dict[str | None, int]  # of one row, up to the end of each submodule; by None, in all
    output_shape: tuple[int, ...]


def trace(module: nn.Module, probe: Tensor, kinds: Kinds, fix: str) -> NetworkTrace:
    """`fix` is the advice if the module fails on such inputs."""
    flops: dict[str | None, int] = {None: 0}
    calls: dict[str, list[Stage | None]] = {}
    last_convolved = 0

    def watcher(name: str) -> Any:
        def watch(layer: Any, _inputs: Any, output: Any) -> None:
            nonlocal last_convolved
            if issubclass(type(layer), kinds):
                last_convolved = getattr(layer, "out_channels", last_convolved)
                flops[None] += 2 * output.numel() // len(probe) * layer.weight[0].numel()
            flops[name] = flops[None]
            stage = None
            if isinstance(output, Tensor) and output.dim() > 1 and len(output) == len(probe):
                axis = _channel_axis(output, last_convolved, square=kinds is WEIGHTED)
                stage = Stage(name, axis, output.shape[axis], bool(output.min() >= 0), output.dim())
            calls.setdefault(name, []).append(stage)

        return watch

    hooks = [m.register_forward_hook(watcher(name)) for name, m in module.named_modules() if name]
    try:
        with torch.no_grad():
            outputs = module(probe)
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        last = f", after its layer {list(calls)[-1]}" if calls else ""
        raise InputError(
            f"The model fails on inputs of shape {tuple(probe.shape)}{last}: {error}. {fix}"
        ) from None
    finally:
        for hook in hooks:
            hook.remove()
    weighted = [name for name in calls if isinstance(module.get_submodule(name), kinds)]
    if not weighted or not isinstance(outputs, Tensor):
        raise InputError(
            "The model must return one tensor of logits, and call a torch.nn.Linear or Conv2d as a "
            "submodule. Wrap it in a module that does."
        )
    head = weighted[-1]
    once = {name: seen[0] for name, seen in calls.items() if len(seen) == 1}
    stages = {name: stage for name, stage in once.items() if stage is not None}
    return NetworkTrace(stages, head, flops, tuple(outputs.shape[1:]))


def _channel_axis(output: Tensor, last_convolved: int, square: bool) -> int:
    if not square:
        return 1 if output.dim() > 2 and output.shape[1] == last_convolved else -1
    if output.dim() != 4:
        return -1
    _, first, second, third = output.shape
    if first == second == third:
        return 1 if first == last_convolved else -1
    return 1 if second == third else -1  # inputs are square, so the two equal axes are space


def main_stages(
    module: nn.Module, candidates: dict[str, Stage], head: str, kinds: Kinds
) -> list[Stage]:
    """The blocks that make up the network, each holding at most half of its layers."""

    def layers(name: str) -> int:
        within = module.get_submodule(name).modules()
        return sum(isinstance(one, (*kinds, FixedStage)) for one in within)

    def blocks(parent: str) -> list[str]:
        found = []
        for child, _ in module.get_submodule(parent).named_children():
            name = f"{parent}.{child}".lstrip(".")
            if name == head or not layers(name):
                continue
            whole = name in candidates and not head.startswith(f"{name}.")
            found += [name] if whole and layers(name) <= max(1, layers("") / 2) else blocks(name)
        return found

    chosen = set(blocks(""))
    return [stage for name, stage in candidates.items() if name in chosen]
