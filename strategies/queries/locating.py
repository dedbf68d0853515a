"""Asking the clients who holds the targets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from strategies.messaging.codec import Group
from strategies.messaging.context import Work
from strategies.messaging.federation import Ask, Federation
from strategies.messaging.replies import Replies
from unlearning.local.locating import Match
from unlearning.targets import Target, natural_order


@dataclass
class Found:
    """What the clients hold of one target, beyond what earlier targets name."""

    matches: NDArray[np.uint8]  # a `Match` for each of its values
    samples: int = 0  # rows that were trained on
    on_disk: int = 0  # those of them that are still there
    holders: dict[str, int] = field(default_factory=dict)  # `samples`, by client
    silent: set[str] = field(default_factory=set)


@dataclass
class Survey:
    found: list[Found]  # one for each target
    remaining: dict[str, int]  # by client: the trained rows that no target names
    replies: Replies  # with the groups that riders added

    @property
    def holders(self) -> dict[str, int]:
        """By client, in client order: the trained rows that any target names."""
        clients = natural_order({client for found in self.found for client in found.holders})
        return {c: sum(found.holders.get(c, 0) for found in self.found) for c in clients}


def locate(
    federation: Federation,
    work: Work,
    rows: Mapping[str, int],
    asked: Iterable[str],
    rider: Callable[[str], Ask | None] = lambda client: None,
    step: str = "locate",
) -> Survey:
    """Ask these clients what they hold of the targets. `rows` stands in for the others."""
    asks = {client: _locating(client, work.targets, rider(client), step) for client in asked}
    replies = federation.ask(asks, work)
    found = [Found(np.zeros(len(target.values), np.uint8)) for target in work.targets]
    remaining = {}
    for client in natural_order(federation.known):
        concerned = [(t, f) for t, f in zip(work.targets, found, strict=True) if t.reaches(client)]
        if client in replies:
            remaining[client] = _add_reply(client, replies[client]["found"], concerned)
        else:
            remaining[client] = _add_known(client, rows.get(client, 0), concerned, work)
            for _, one in concerned if client in asks else ():
                one.silent.add(client)
    return Survey(found, remaining, replies)


def _locating(client: str, targets: Sequence[Target], rider: Ask | None, step: str) -> Ask:
    sizes = [len(target.values) for target in targets if target.reaches(client)]
    example = {
        "rows": torch.zeros(len(sizes), 2, dtype=torch.int64),
        "matches": torch.zeros(sum(sizes), dtype=torch.uint8),
        "remaining": torch.tensor(0),
    }
    expects = {"found": Group.like("count", example)}
    if rider is None:
        return Ask(step, expects)
    arguments = {**rider.arguments, "rider": rider.step}
    return replace(rider, step=step, expects={**rider.expects, **expects}, arguments=arguments)


def _add_reply(
    client: str, reply: Mapping[str, torch.Tensor], concerned: list[tuple[Target, Found]]
) -> int:
    matches = reply["matches"].split([len(target.values) for target, _ in concerned])
    for (_, one), counts, own in zip(concerned, reply["rows"].tolist(), matches, strict=False):
        one.samples += counts[0]
        one.on_disk += counts[1]
        one.matches = np.maximum(one.matches, own.numpy())
        if counts[0]:
            one.holders[client] = counts[0]
    return int(reply["remaining"])


def _add_known(client: str, rows: int, concerned: list[tuple[Target, Found]], work: Work) -> int:
    """A client that gave no answer. As a whole it can be forgotten without one."""
    gone = client in work.gone
    for target, one in concerned:
        if target.kind == "client":
            one.matches[target.values.index(client)] = Match.FORGOTTEN if gone else Match.PRESENT
            if not gone and rows:
                one.samples += rows
                one.on_disk += rows
                one.holders[client] = rows
            gone = True
        elif target.at == client and client in work.gone | work.leaving:
            one.matches[:] = Match.FORGOTTEN
    return 0 if gone else rows
