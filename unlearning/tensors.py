"""Named tensors: digests, sizes, averages and seeded construction."""

import hashlib
import json
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearning.keyed import draw

Tensors = dict[str, Tensor]
Reply = dict[str, Tensors]  # a client's answer: groups of named tensors
COUNT = "@count"  # within a group: how many samples it was computed from


def digest(tensors: Mapping[str, Tensor], base: str = "") -> str:
    """SHA-256 over `base` and the tensors' names, types, shapes and bytes."""
    hasher = hashlib.sha256(base.encode())
    for name in sorted(tensors):
        array = tensors[name].detach().cpu().contiguous().numpy()
        hasher.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        hasher.update(array.reshape(-1).data)
    return f"sha256:{hasher.hexdigest()}"


def size_in_bytes(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def moved(tensors: Mapping[str, Tensor], device: torch.device | str) -> Tensors:
    return {name: tensor.detach().to(device) for name, tensor in tensors.items()}


def counted(tensors: Mapping[str, Tensor], count: int) -> Tensors:
    """Make a group of tensors for a reply.

    Args:
        tensors: What the client has computed.
        count: The number of rows that it was computed from, which weighs it in an average.

    Returns:
        The tensors on the CPU, with the count.
    """
    return {**moved(tensors, "cpu"), COUNT: torch.tensor(count)}


def uncounted(group: Mapping[str, Tensor]) -> Tensors:
    return {name: tensor for name, tensor in group.items() if name != COUNT}


def weighted_mean(groups: Iterable[Mapping[str, Tensor]]) -> Tensors:
    """Average counted groups in the order given, one at a time. Empty if they hold no samples."""
    mean = Tensors()
    total = 0
    for group in (group for group in groups if group[COUNT] > 0):
        total += (count := int(group[COUNT]))
        for name, tensor in uncounted(group).items():
            mean[name] = mean[name].lerp_(tensor, count / total) if name in mean else tensor.clone()
    return mean


def summed(
    added: Iterable[Mapping[str, Tensor]],
    start: Tensors,
    taken: Iterable[Mapping[str, Tensor]] = (),
) -> Tensors:
    """The tensors of `start`, plus those of some groups and less those of others."""
    total = {name: tensor.clone() for name, tensor in start.items()}
    for sign, some in ((1, added), (-1, taken)):
        for group in some:
            for name, tensor in total.items():
                tensor.add_(group[name], alpha=sign)
    return total


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under_prefix(tensors: Mapping[str, Tensor], prefix: str) -> Tensors:
    return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}


@contextmanager
def seeded(*keys: str | int) -> Iterator[None]:
    """Key the global generators, which initialisers, dropout and users' own code draw from."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    seed = draw(*keys)
    with torch.random.fork_rng(devices=list(gpus)), ExitStack() as afterwards:
        afterwards.callback(random.setstate, random.getstate())
        afterwards.callback(np.random.set_state, np.random.get_state())
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        random.seed(draw(*keys, "python"))
        np.random.seed(divmod(draw(*keys, "numpy"), 2**32))
        yield


def packed_hashes(hashes: NDArray[np.bytes_]) -> Tensor:
    """Hashes of 32 hex digits, as rows of bytes."""
    packed = np.frombuffer(bytes.fromhex(hashes.tobytes().decode()), np.uint8)
    return torch.from_numpy(packed.reshape(-1, 16).copy())


def unpacked_hashes(packed: Tensor) -> list[str]:
    return [row.tobytes().hex() for row in packed.numpy()]
