"""A group of tensors as one row of 64-bit integers, which add up the same in any order."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from unlearning.errors import WorkError
from unlearning.privacy.masks import Words
from unlearning.tensors import COUNT, Tensors

_ONE = 2**24
Fields = Mapping[str, tuple[str, tuple[int, ...]]]  # by name: type and shape


def length(fields: Fields) -> int:
    """The first integer counts the members that have sent the group."""
    return 1 + sum(math.prod(shape) for _, shape in fields.values())


def encoded(group: Tensors | None, fields: Fields, mean: bool, members: int) -> Words:
    """Zeros for a group that is left out. For a mean, the values are weighted by their count."""
    if group is None:
        return np.zeros(length(fields), np.uint64)
    pieces = [torch.ones(1, dtype=torch.int64)]
    for name in sorted(fields):
        values = group[name].cpu().reshape(-1)
        if values.is_floating_point():
            values = (values.double() * (_ONE * (int(group[COUNT]) if mean else 1))).round()
        if len(values) and values.double().abs().max() >= 2**62 // members:
            raise WorkError(
                f"Its {name} is too large for secure aggregation, whose total would overflow. "
                "Training may have diverged: lower the learning rate, or check its data."
            )
        pieces.append(values.long())
    return torch.cat(pieces).numpy().view(np.uint64)


def decoded(total: Words, fields: Fields, mean: bool, members: int) -> Tensors | None:
    """The members' groups as one, or None if none has sent one."""
    if (senders := int(total[0])) > members:  # what a mask that has not cancelled leaves
        raise WorkError("The clients' masks do not cancel. Install the same version on all.")
    if not senders:
        return None
    names = sorted(fields)
    pieces = torch.from_numpy(total[1:].view(np.int64))
    sizes = [math.prod(fields[name][1]) for name in names]
    group = {n: one.view(fields[n][1]) for n, one in zip(names, pieces.split(sizes), strict=True)}
    divisor = _ONE * (max(int(group[COUNT]), 1) if mean else 1)
    for name in names:
        if (kind := getattr(torch, fields[name][0])).is_floating_point:
            group[name] = (group[name].double() / divisor).to(kind if mean else torch.float64)
    return group
