"""Compact changes to a few weights: sparse or low-rank.

An adapter is named tensors, so it is stored and sent like any other. For a weight W it holds
`W@values` and `W@mask` (the mask's seed), or `W@down`, `W@up` and `W@scale`.
"""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from unlearning.keyed import scrambled
from unlearning.tensors import Tensors, seeded

_LEARNT = ("@values", "@down", "@up")
_SUFFIXES = (*_LEARNT, "@mask", "@scale")


@functools.lru_cache(maxsize=64)
def mask_positions(seed: int, weight: str, size: int, count: int) -> Tensor:
    """The flat positions that a sparse adapter may change; the same on every device."""
    ranks = scrambled(np.arange(size, dtype=np.uint64), seed, "mask", weight)
    return torch.from_numpy(np.sort(np.argpartition(ranks, count - 1)[:count]))


def sparse_adapter(shapes: dict[str, torch.Size], density: float, seed: int) -> Tensors:
    adapter = {}
    for name, shape in shapes.items():
        adapter[f"{name}@values"] = torch.zeros(max(1, int(shape.numel() * density)))
        adapter[f"{name}@mask"] = torch.tensor(seed)
    return adapter


def low_rank_adapter(shapes: dict[str, torch.Size], rank: int, alpha: float, seed: int) -> Tensors:
    adapter = {}
    for name, shape in shapes.items():
        inputs = shape[1:].numel()
        with seeded(seed, "low-rank", name):
            adapter[f"{name}@down"] = (torch.rand(rank, inputs) * 2 - 1) / math.sqrt(inputs)
        adapter[f"{name}@up"] = torch.zeros(shape[0], rank)
        adapter[f"{name}@scale"] = torch.tensor(alpha / rank)
    return adapter


def learnt(adapter: Tensors) -> Tensors:
    return {name: tensor for name, tensor in adapter.items() if name.endswith(_LEARNT)}


def adapted_weights(adapter: Tensors) -> list[str]:
    return list(dict.fromkeys(name.rpartition("@")[0] for name in learnt(adapter)))


def applied(tensors: Tensors, layer: Tensors) -> Tensors:
    """`tensors` with a further layer on top: its adapters are added, the rest is set."""
    result = tensors | {n: t for n, t in layer.items() if not n.endswith(_SUFFIXES)}
    for name in adapted_weights(layer):
        weight = tensors[name]
        if (values := layer.get(f"{name}@values")) is not None:
            where = mask_positions(int(layer[f"{name}@mask"]), name, weight.numel(), len(values))
            changed = weight.flatten().index_add(0, where.to(weight.device), values)
        else:
            product = layer[f"{name}@up"] @ layer[f"{name}@down"]
            changed = weight.flatten() + layer[f"{name}@scale"] * product.flatten()
        result[name] = changed.view(weight.shape)
    return result
