"""Applying a kit's list of parties, also when it is replaced under a running server."""

from contextlib import closing, suppress
from dataclasses import replace

import httpx

from fedforget.deploy.kits import Kit, Parties
from fedforget.flower.control import Control
from fedforget.launcher.progress import tell
from server_app.kit_status import KitStatus, write_kit_status
from server_app.ledger.database import DISK_ERRORS, Ledger
from server_app.ledger.tables import Token
from server_app.state import State
from unlearning.errors import InputError
from unlearning.privacy.roster import Roster


class Admission:
    def __init__(self, kit: Kit, state: State, control: Control) -> None:
        self.kit = kit
        self.state = state
        self.control = control
        self.status = KitStatus()
        self._applied: Parties | None = None
        self._written: KitStatus | None = None

    def follow_kit(self) -> None:
        """The first list must work. After that, a fault is reported and the server goes on."""
        try:
            status = self._apply(Parties.read(self.kit.directory))
        except (InputError, httpx.HTTPError, *DISK_ERRORS) as error:
            if self._applied is None:
                raise
            why = f"The list of parties is not applied, so a revoked key may still work. {error}"
            status = replace(self.status, problem=why)
        if status.problem != self.status.problem:
            tell(status.problem or "The list of parties is applied again.")
        self.status = status
        if status != self._written:
            with suppress(OSError):  # a full disk; the next look tries again
                write_kit_status(self.state, status)
                self._written = status

    def _apply(self, parties: Parties) -> KitStatus:
        if (roster := Roster.read(self.kit.directory)) != Roster.read(self.state.directory):
            roster.write(self.state.directory)
        if parties != self._applied:
            try:
                self.control.admit_only(parties.nodes)
                self._apply_tokens(parties)
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"{self.kit.directory / 'parties.json'} has a damaged key or token. "
                    "Copy it again."
                ) from None
            self._applied = parties
        return KitStatus(revoked=parties.revoked_clients, admitted=sorted(parties.nodes))

    def _apply_tokens(self, parties: Parties) -> None:
        """A token that `fedforget token revoke` has revoked stays so, until it is rotated."""
        with closing(Ledger(self.state.ledger)) as ledger, ledger.write() as session:
            for name, token in parties.tokens.items():
                stored = session.get(Token, name)
                if stored is None or stored.hash != token["hash"]:
                    session.merge(Token(name=name, revoked=False, **token))
            for name in parties.revoked:
                if stored := session.get(Token, name):
                    stored.revoked = True
