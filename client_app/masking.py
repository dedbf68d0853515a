"""A site's side of secure aggregation: checking an attempt, masking, and opening the seeds."""

import secrets
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap
from flwr.app import ConfigRecord, RecordDict

from client_app.state.database import SiteDatabase
from unlearning.errors import InputError, Unavailable, WorkError
from unlearning.privacy import fixed_point, masks
from unlearning.privacy.roster import Roster, new_key, read_key
from unlearning.protocol.declarations import MASKED, check, updates_among
from unlearning.protocol.headers import Attempt, ServerHeader, not_on_roster
from unlearning.protocol.places import of_model
from unlearning.tensors import Reply

_RECORD = "masking"


class StaleNonce(Exception):
    """The attempt names a nonce that this site has used, or has lost in a restart."""


class Masker:
    """Each attempt's label holds a nonce of every member, which that member accepts only once.

    The nonce is in Flower's memory of the node and on no disk, so no restore can bring it back.
    """

    def __init__(
        self, client: str, database: SiteDatabase, kit: Path | None, memory: RecordDict
    ) -> None:
        """A simulated client's `kit` is its state directory."""
        self._client = client
        self._database = database
        self._kit = kit
        if (name := of_model(_RECORD, database.model)) not in memory:
            memory[name] = ConfigRecord({"nonce": secrets.token_hex(16), "latest": ""})
        self._memory = memory.config_records[name]
        self.seeds: dict[str, str] = {}  # for the reply's header: sealed, or opened

    @property
    def nonce(self) -> str:
        return str(self._memory["nonce"])

    @property
    def public_key(self) -> str:
        return masks.public_text(self._key)

    def answer(self, header: ServerHeader, step: Callable[[], Reply]) -> Reply:
        """The step's reply, with masks on its updates."""
        attempt = header.attempt
        updates = updates_among(header.expects)
        if not updates:
            return step()  # which the codec refuses if it has any
        if attempt is None:
            raise WorkError("It sends no update without a mask.")
        member = self._member(attempt)
        if attempt.nonces[self._client] != self.nonce:
            raise StaleNonce
        check(reply := step(), header.expects)
        self._memory["nonce"] = secrets.token_hex(16)
        self._memory["latest"] = attempt.label.hex()
        for name, spec in updates.items():
            mean = spec.reduce == "mean"
            count = len(attempt.nonces)
            values = fixed_point.encoded(reply.get(name), spec.fields, mean, count)
            words = member.masked(name, values).view(np.int64)
            reply[name] = {MASKED: torch.from_numpy(words)}
        self.seeds = member.sealed_seeds()
        return reply

    def open_seeds(self, attempt: Attempt, sealed: Mapping[str, str]) -> None:
        if self._memory["latest"] != attempt.label.hex():
            raise Unavailable("It opens the seeds of its latest attempt alone.")
        try:
            self.seeds = self._member(attempt).opened_seeds(sealed)
        except (InvalidUnwrap, KeyError, ValueError):
            raise WorkError("It was not shown every member's sealed seed.") from None

    @property
    def _is_simulated(self) -> bool:
        return self._kit == self._database.path.parent

    @property
    def _key(self) -> X25519PrivateKey:
        if self._kit is None:
            raise InputError("Secure aggregation needs a kit. Start the site with: fedforget start")
        if key := read_key(self._kit):
            return key
        if not self._is_simulated:
            raise InputError(
                "It has no key for secure aggregation. At the site, run: fedforget make-key KIT"
            )
        return new_key(self._kit)

    def _member(self, attempt: Attempt) -> masks.Member:
        return masks.Member(self._client, self._key, self._members(attempt), attempt.label)

    def _members(self, attempt: Attempt) -> dict[str, str]:
        """Their keys. The server must not be able to add a member whose key it has."""
        roster = attempt.roster
        names = attempt.nonces.keys()
        try:
            public_key = self.public_key
            if not self._is_simulated:
                self._require_current(roster)
        except InputError as error:
            raise Unavailable(str(error)) from None
        if self._client not in names or roster.keys.get(self._client) != public_key:
            raise Unavailable(not_on_roster(self._client))
        if not names <= roster.keys.keys():
            raise Unavailable("It was to be summed with a client that is not on the roster.")
        if len({roster.keys[name] for name in names}) < max(masks.FEWEST_MEMBERS, len(names)):
            raise Unavailable(f"It takes part only among {masks.FEWEST_MEMBERS} sites or more.")
        return {name: roster.keys[name] for name in names}

    def _require_current(self, roster: Roster) -> None:
        assert self._kit is not None
        seen = self._database.facts.roster
        if roster == seen:
            return
        fix = "Give the server the kit that `fedforget provision` wrote last."
        if not roster.is_signed_by((self._kit / "ca.crt").read_bytes()):
            raise InputError(f"The server's roster is not signed by this kit's authority. {fix}")
        if roster.number < seen.number:
            raise InputError(f"The server's roster is older than one that it sent before. {fix}")
        self._database.update(roster=roster)
