"""The server's side of secure aggregation: attempts, until one has every member's reply.

1. The server names the members of an attempt, each with a random number that it has sent before. A
   site accepts its number once, and keeps it only in memory. So no mask is used twice, even by a
   site that was killed or restored from a backup.

2. Each two members agree on a secret by X25519, derive keys for the attempt by HKDF, and expand
   them by AES-CTR into a mask, which one adds and the other subtracts modulo 2⁶⁴. Floats are in
   fixed point with 24 binary places, and a value that could overflow the total is refused.

3. Each member also adds a mask from a fresh seed of its own, and seals that seed for every member.

4. Once all members have answered, the server has one of them open the seeds, and takes those masks
   off the total. Otherwise it begins a new attempt without the missing. The first attempt's seeds
   stay sealed, so a late reply tells it nothing.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from strategies.messaging.aggregation import Replies
from strategies.messaging.client_manager import ClientManager
from strategies.messaging.instruction import Instruction, Instructions
from unlearning.errors import InputError, Unavailable, WorkError, listing
from unlearning.privacy import fixed_point, masks
from unlearning.privacy.masks import FEWEST_MEMBERS, MOST_MEMBERS
from unlearning.privacy.roster import Roster
from unlearning.protocol.declarations import MASKED, TensorSpec, updates_among
from unlearning.protocol.headers import Attempt, not_on_roster
from unlearning.protocol.steps import OPEN_SEEDS, READY
from unlearning.protocol.targets import natural_order

Require = Callable[[Collection[str]], None]  # it raises unless these clients are enough


@dataclass
class SecureSum:
    """One exchange. It takes no total that `require` would throw away, since a later one with more
    clients would show their updates."""

    asks: Instructions
    require: Require
    clients: ClientManager
    roster: Roster
    exchange: Callable[[Instructions], Replies]
    waiting_for: Callable[[Iterable[str], str], Unavailable]

    def attempt(self, candidates: Collection[str]) -> Instructions:
        """For those of them that are ready. It uses up their nonces; each reply brings another."""
        if len(self.asks) < FEWEST_MEMBERS:
            raise InputError(
                f"Secure aggregation needs {FEWEST_MEMBERS} sites, and this work has only client "
                f"{listing(natural_order(self.asks))}. Add a site, and train."
            )
        self.require(members := self._ready(candidates))
        if len(members) < FEWEST_MEMBERS:
            lead = f"Secure aggregation needs {FEWEST_MEMBERS} sites, and {len(members)} are ready."
            raise self.waiting_for(self.asks.keys() - {*members}, lead)
        if len(members) > MOST_MEMBERS:
            raise InputError(
                f"Secure aggregation takes up to {MOST_MEMBERS} clients in a round, and this one "
                f"has {len(members)}. Use fewer clients, or a lower fraction."
            )
        online = self.clients.online
        attempt = Attempt(roster=self.roster, nonces={c: online[c].nonce for c in members})
        for client in members:
            online[client].nonce = ""
        return {client: replace(self.asks[client], attempt=attempt) for client in members}

    def completed(self, sent: Instructions, replies: Replies) -> Replies:
        """From the replies to the first attempt.

        Masks cancel only if every member has answered, so the others try again without one that
        has not. The seeds of that attempt are never opened.
        """
        forgiven = set[str]()
        while replies.keys() != sent.keys():
            # One that had only lost its nonce has sent another, and gets one more chance.
            stale = {c for c in sent.keys() - replies.keys() if self.clients.online[c].nonce}
            candidates = {*replies, *(stale - forgiven)}
            forgiven = forgiven | stale
            replies.clear()  # or the next exchange would double the memory
            replies = self.exchange(sent := self.attempt(candidates))
        attempt = next(iter(sent.values())).attempt
        assert attempt is not None
        return self._totalled(replies, self._seeds(attempt))

    def _ready(self, candidates: Collection[str]) -> list[str]:
        """A client that missed its last attempt is asked first, so that it cannot spoil this."""
        clients = self.clients
        asks = self.asks
        reasons = unlisted(clients, self.roster)
        clients.decline_reasons |= {c: why for c, why in reasons.items() if c in asks}
        able = natural_order((clients.available & {*candidates}) - reasons.keys())
        if unknown := [client for client in able if not clients.online[client].nonce]:
            ready = Instruction(READY)
            self.exchange(
                {c: replace(ready, round=asks[c].round, rows=asks[c].rows) for c in unknown}
            )
        return [client for client in able if clients.online[client].nonce]

    def _seeds(self, attempt: Attempt) -> Mapping[str, str]:
        """Any one member can open them, so a dropout now needs no further attempt."""
        members = {client: self.clients.online[client] for client in attempt.nonces}
        for client, member in members.items():
            sealed = {other: one.header.seeds.get(client, "") for other, one in members.items()}
            opening = Instruction(OPEN_SEEDS, arguments={"sealed": sealed}, attempt=attempt)
            header = member.header
            opened = self.exchange({client: opening})
            # The round has yet to read the client's manifest from the earlier header.
            seeds = member.header.seeds
            member.header = header
            if opened and seeds.keys() == members.keys():
                return seeds
        raise self.waiting_for(members, "")

    def _totalled(self, replies: Replies, seeds: Mapping[str, str]) -> Replies:
        """Each client's reply without its masked groups, and the totals of those."""
        updates = updates_of(self.asks)
        totals = {}
        for name, spec in updates.items():
            words = np.zeros(fixed_point.length(spec.fields), np.uint64)
            for reply in replies.values():
                words += reply[name][MASKED].numpy().view(np.uint64)
            words = masks.unmasked(name, words, seeds.values())
            mean = spec.reduce == "mean"
            if group := fixed_point.decoded(words, spec.fields, mean, len(replies)):
                totals[name] = group
        plain = {c: {n: one[n] for n in one if n not in updates} for c, one in replies.items()}
        return Replies(self.asks, plain, totals)


def updates_of(asks: Instructions) -> dict[str, TensorSpec]:
    """The groups that are masked. Masks cancel only if all clients send the same ones."""
    first, *others = [updates_among(one.expects) for one in asks.values()] or [{}]
    if any(other != first for other in others) or any(s.reduce == "each" for s in first.values()):
        raise WorkError(
            "This method asks for single clients' own updates, which secure aggregation hides. "
            "It must not declare only_totals."
        )
    return first


def current_roster(clients: ClientManager, state: str) -> Roster:
    """A simulation has no authority, and takes the clients' word for their keys."""
    if not clients.simulated:
        return Roster.read(Path(state))
    return Roster(keys={c: key for c, m in clients.online.items() if (key := m.hello.public_key)})


def unlisted(clients: ClientManager, roster: Roster) -> dict[str, str]:
    """By client: why it cannot be a member. One that had no key may have made it since."""
    return {
        client: member.hello.problem or not_on_roster(client)
        for client, member in clients.online.items()
        if client not in roster.keys or member.hello.public_key not in (None, roster.keys[client])
    }
