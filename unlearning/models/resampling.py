"""Resampling a transformer's position embeddings with a gradient that a GPU can repeat.

CUDA has no deterministic backward pass for bicubic resampling. But it is linear along each axis,
so it is a product with two small matrices, which need no gradient.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode


def resample_by_products(model: nn.Module) -> None:
    """The CPU keeps its own kernel, whose bits stored federations are replayed with."""
    for module in model.modules():
        if callable(method := getattr(module, "interpolate_pos_encoding", None)):
            vars(module)["interpolate_pos_encoding"] = functools.partial(_by_products, method)


def _by_products(method: Callable[..., Tensor], *arguments: Any, **named: Any) -> Tensor:
    with _Products():
        return method(*arguments, **named)


class _Products(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        is_bicubic = func is interpolate and options["mode"] == "bicubic"
        if not is_bicubic or args[0].is_cpu or not isinstance(options["size"], tuple):
            return func(*args, **options)
        maps = args[0]
        size = options.pop("size")
        down, across = (
            _matrix(old, int(new), maps.device, **options)
            for old, new in zip(maps.shape[2:], size, strict=True)
        )
        with torch.autocast(maps.device.type, enabled=False):  # as the kernel, in float32
            # Callers `view` the result, in the layout that the kernel gives for their input.
            return (down @ maps @ across.T).contiguous(memory_format=torch.channels_last)


def _matrix(old: int, new: int, device: torch.device, **options: Any) -> Tensor:
    """Each column is what becomes of one position."""
    return interpolate(torch.eye(old)[None, None], (new, old), **options)[0, 0].to(device)
