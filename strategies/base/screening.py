"""Refusing a client's update that no honest training gives, before it reaches the model."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import get_args

import torch

from strategies.messaging.aggregation import ByClient
from strategies.messaging.context import JobContext
from strategies.messaging.instruction import Instruction, Instructions
from unlearning import ridge
from unlearning.errors import WorkError, from_client
from unlearning.protocol.declarations import Payload
from unlearning.summary.totals import TOTALS
from unlearning.tensors import COUNT, Tensors, uncounted

_FIX = "Nothing was published. Check that site's data, hardware and installation"


def require_proportionate(
    asks: Instructions, replies: ByClient, context: JobContext, most: float
) -> None:
    """An update may outgrow the others by `most` times, and by as much again as it has more rows.

    It is also measured against the model that it started from, which it includes.
    """
    for kind in get_args(Payload):
        trained = {c: reply for c, reply in replies.items() if asks[c].rows != "current"}
        sizes = {c: size for c, reply in trained.items() if (size := _size(asks[c], reply, kind))}
        if not sizes:
            continue
        client = max(sizes, key=lambda c: sizes[c][0])
        (norm, rows) = sizes.pop(client)
        instruction = asks[client]
        rows = min(rows, context.manifests[client].rows if client in context.manifests else rows)
        usual = max((other * max(rows / count, 1) for other, count in sizes.values()), default=0)
        if norm <= most * usual or (not sizes and instruction.rows == "replay"):
            continue
        if instruction.tensors and instruction.tensors.kind == kind:
            usual = max(usual, _norm(instruction.tensors.load()))
        if usual and norm > most * usual:
            why = f"Its update is {norm / usual:,.0f} times as large as the others and the model."
            raise WorkError(from_client(client, f"{why} {_FIX}, or raise max-update-ratio."))


def require_sums(replies: ByClient, could_be_sums: Callable[[Tensors], bool]) -> None:
    for client, reply in replies.items():
        for name in reply:
            if name.endswith("sums") and not could_be_sums(reply[name]):
                raise WorkError(from_client(client, f"No rows can give the sums it sent. {_FIX}."))


@contextmanager
def solving(replies: ByClient) -> Iterator[None]:
    """Testing each client's sums takes a factorisation, so it is done only after a failure."""
    try:
        yield
    except ridge.Unsolvable:
        require_sums(replies, ridge.is_gram)
        raise WorkError(
            "The stored sums have no solution. Collect them again with: fedforget retrain"
        ) from None


def _size(
    instruction: Instruction, reply: Mapping[str, Tensors], kind: str
) -> tuple[float, int] | None:
    """The norm of its largest group of this kind, and the rows behind that."""
    groups = (reply[name] for name in reply if instruction.expects[name].kind == kind)
    sizes = [(_norm(group), int(group[COUNT])) for group in groups if group.get(COUNT, 0)]
    return max(sizes, default=None)


def _norm(tensors: Tensors) -> float:
    """A summary's totals are left out, since their size is that of the cells."""
    updates = (tensor for name, tensor in uncounted(tensors).items() if name != TOTALS)
    floats = (t if t.is_floating_point() else t.float() for t in updates)
    return math.hypot(*(float(torch.linalg.vector_norm(tensor)) for tensor in floats))
