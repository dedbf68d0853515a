"""The one place where replies are totalled. Methods that keep each client's own combine those."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from strategies.messaging.instruction import Instructions
from unlearning.protocol.declarations import Reduce
from unlearning.protocol.targets import natural_order
from unlearning.tensors import Reply, Tensors, weighted_mean

ByClient = Mapping[str, Mapping[str, Tensors]]
Places = Callable[[str, str], Any]  # from a client and a field to an index into the total


def total(
    replies: ByClient,
    name: str,
    reduce: Reduce,
    start: Tensors | None = None,
    places: Places = lambda client, field: ...,
) -> Tensors:
    """Total the group `name` of those who sent it. The order is fixed, or replays would differ.

    A mean is weighted by the counts. A sum has the fields and types of `start`; without one it
    has all fields, and floats in double precision. `places` is for clients that report on
    different targets. With nothing to total, the result is `start`, or empty.
    """
    sent: Iterator[tuple[str, Tensors]]
    sent = ((client, reply[name]) for client, reply in replies.items() if name in reply)
    if isinstance(replies, Replies) and name in replies.totals:
        sent = (("", group) for group in [replies.totals[name]])
    if reduce == "each":
        raise TypeError(f"{name} is declared as read by client, so it has no total.")
    if reduce == "mean":
        return weighted_mean(group for _, group in sent)
    sums = {field: tensor.clone() for field, tensor in (start or {}).items()}
    for client, group in sent:
        sums = sums or {
            field: torch.zeros_like(t, dtype=torch.float64 if t.is_floating_point() else None)
            for field, t in group.items()
        }
        for field, tensor in sums.items():
            tensor[places(client, field)] += group[field]
    return sums


class Replies(dict[str, Mapping[str, Tensors]]):
    """The replies of one exchange, by client and in client order. Groups are read when used."""

    def __init__(self, asks: Instructions, replies: ByClient, totals: Reply | None = None) -> None:
        """`totals` are the groups that were masked, each as if one client had sent it."""
        super().__init__({client: replies[client] for client in natural_order(replies)})
        self.totals = totals or {}
        self._reduce = {n: spec.reduce for one in asks.values() for n, spec in one.expects.items()}

    def total(self, name: str, **options: Any) -> Tensors:
        """The sum or the mean of a group, as it was declared. `options` are those of `total`."""
        return total(self, name, self._reduce.get(name, "sum"), **options)

    def senders(self, name: str) -> list[str]:
        """The clients that have sent a group. Under masks it may have been any."""
        return [client for client, reply in self.items() if name in reply or name in self.totals]

    def each(self, name: str) -> Iterator[tuple[str, Tensors]]:
        """Each client with its own group, which must be declared as `each`."""
        if self._reduce.get(name, "each") != "each":
            raise TypeError(f"{name} is declared as a total, so it cannot be read by client.")
        return ((client, reply[name]) for client, reply in self.items() if name in reply)
