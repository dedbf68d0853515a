"""Asking the clients who holds the targets."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from strategies.messaging.aggregation import Replies
from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.instruction import Instruction, Instructions
from unlearning.local.locating import MISSES, NEAR_COUNTS, Match
from unlearning.local.near import LISTED
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.headers import Taken
from unlearning.protocol.steps import EXTRA_STEP, THOROUGH
from unlearning.protocol.targets import Target, natural_order
from unlearning.rows.table import STILL_IN_USE


@dataclass
class TargetMatches:
    """What the clients hold of one target, beyond what earlier targets name."""

    matches: NDArray[np.uint8]  # a `Match` for each of its values
    samples: int = 0  # rows that were trained on
    on_disk: int = 0  # those of them that are still there
    untrained: int = 0  # further rows on the disks, such as held-out ones
    holders: dict[str, int] = field(default_factory=dict)  # `samples`, by client
    silent: set[str] = field(default_factory=set)
    near: dict[str, dict[str, int]] = field(default_factory=dict)  # `NEAR_COUNTS`, by client
    first_round: int = STILL_IN_USE  # the earliest in which one of the `samples` was used
    taken: list[Taken] = field(default_factory=list)  # from each client that answered

    def total(self, name: str) -> int:
        return sum(counts[name] for counts in self.near.values())

    @property
    def unlisted(self) -> bool:
        """Whether the clients have more rows for the target to name."""
        return any(map(self.total, LISTED))

    @property
    def misses(self) -> dict[str, int]:
        """The rows that stay, although they may be meant."""
        return {name: self.total(name) for name in MISSES}

    def completed(self, target: Target) -> Target:
        """With what keeps its rows out, whatever they are called later."""
        marks = tuple(mark for one in self.taken for mark in one.marks)
        owners = tuple(owner for one in self.taken for owner in one.owners)
        shared = any(one.shared for one in self.taken)
        return target.with_findings_of(replace(target, marks=marks, owners=owners, shared=shared))


@dataclass
class LocateResult:
    """Where the data that is to be forgotten lies, as the clients have reported it."""

    found: list[TargetMatches]  # one for each target
    remaining: dict[str, int]  # by client: the trained rows that no target names
    replies: Replies  # with the groups that extra steps added
    thorough: Collection[str] = ()  # the clients that were told to read their files
    # By client that has searched all that it provides: empty, or why some of that was beyond it.
    searches: Mapping[str, str] = field(default_factory=dict)

    @property
    def holders(self) -> dict[str, int]:
        """By client, in client order: the trained rows that any target names."""
        clients = natural_order({client for found in self.found for client in found.holders})
        return {c: sum(found.holders.get(c, 0) for found in self.found) for c in clients}


def locate(
    federation: Federation,
    context: JobContext,
    rows: Mapping[str, int],
    asked: Iterable[str],
    extra_step: Callable[[str], Instruction | None] = lambda client: None,
    step: str = "locate",
) -> LocateResult:
    """Ask these clients what they hold of the targets. `rows` stands in for the others."""
    asks = {c: _locating(c, context, extra_step(c), step) for c in asked}
    replies = federation.ask(asks, context)
    survey = _gathered(federation, context, rows, asks, replies)
    hasty = {client for client, reply in replies.items() if reply["found"]["hasty"]}
    if not hasty or all(found.matches.all() for found in survey.found):
        return survey
    # Only now is it worth reading their files, for rows that are new or were purged.
    again = {c: replace(asks[c], arguments={**asks[c].arguments, THOROUGH: True}) for c in hasty}
    others = {client: reply for client, reply in replies.items() if client not in hasty}
    replies = Replies(asks, others | federation.ask(again, context))
    return replace(_gathered(federation, context, rows, asks, replies), thorough=hasty)


def _gathered(
    federation: Federation,
    context: JobContext,
    rows: Mapping[str, int],
    asks: Instructions,
    replies: Replies,
) -> LocateResult:
    found = [TargetMatches(np.zeros(len(target.values), np.uint8)) for target in context.targets]
    remaining = {}
    searches = {}
    for client in natural_order(federation.clients.known | context.leaving | context.gone):
        concerned = [(context.targets[place], found[place]) for place in context.reaching(client)]
        if client in replies:
            remaining[client] = _add_reply(client, replies[client]["found"], concerned)
            header = federation.clients.online[client].header
            for (_, one), taken in zip(concerned, header.taken, strict=False):
                one.taken.append(taken)
            if header.unsearched is not None:
                searches[client] = header.unsearched
        else:
            remaining[client] = _add_known(client, rows.get(client, 0), concerned, context)
            for _, one in concerned if client in asks else ():
                one.silent.add(client)
    return LocateResult(found, remaining, replies, searches=searches)


def _locating(
    client: str, context: JobContext, extra: Instruction | None, step: str
) -> Instruction:
    sizes = [len(target.values) for target in context.targets if target.reaches(client)]
    example = {
        "rows": torch.zeros(len(sizes), 3, dtype=torch.int64),
        "first_round": torch.zeros(len(sizes), dtype=torch.int64),
        "near": torch.zeros(len(sizes), len(NEAR_COUNTS), dtype=torch.int64),
        "matches": torch.zeros(sum(sizes), dtype=torch.uint8),
        "remaining": torch.tensor(0),
        "hasty": torch.tensor(False),
    }
    expects = {"found": TensorSpec.like("count", example)}
    if extra is None:
        return Instruction(step, expects)
    arguments = {**extra.arguments, EXTRA_STEP: extra.step}
    return replace(extra, step=step, expects={**extra.expects, **expects}, arguments=arguments)


def _add_reply(
    client: str, reply: Mapping[str, torch.Tensor], concerned: list[tuple[Target, TargetMatches]]
) -> int:
    matches = reply["matches"].split([len(target.values) for target, _ in concerned])
    for place, (_, one) in enumerate(concerned):
        samples, on_disk, untrained = reply["rows"][place].tolist()
        one.samples += samples
        one.on_disk += on_disk
        one.untrained += untrained
        one.first_round = min(one.first_round, int(reply["first_round"][place]))
        one.matches = np.maximum(one.matches, matches[place].numpy())
        one.near[client] = dict(zip(NEAR_COUNTS, reply["near"][place].tolist(), strict=True))
        if samples:
            one.holders[client] = samples
    return int(reply["remaining"])


def _add_known(
    client: str, rows: int, concerned: list[tuple[Target, TargetMatches]], context: JobContext
) -> int:
    """A client that gave no answer. As a whole it can be forgotten without one."""
    gone = client in context.gone
    for target, one in concerned:
        if target.kind == "client":
            one.matches[target.values.index(client)] = Match.FORGOTTEN if gone else Match.PRESENT
            if not gone and rows:
                one.samples += rows
                one.on_disk += rows
                one.holders[client] = rows
                one.first_round = min(one.first_round, context.first_rounds.get(client, 1))
            gone = True
        elif target.at == client and client in context.gone | context.leaving:
            one.matches[:] = Match.FORGOTTEN
    return 0 if gone else rows
