"""Purging the clients after each request, where there is no ledger and no undo."""

import secrets
from dataclasses import replace
from logging import WARNING

from flwr.common import log

from strategies.base.method import ServerMethod
from strategies.messaging.model import Model
from strategies.queries.purging import purge_instruction
from unlearning.errors import FedforgetError
from unlearning.protocol.targets import natural_order


class Purges:
    def __init__(self) -> None:
        self._id = ""  # of the latest
        self._pending: set[str] = set()  # the clients that have not confirmed it
        self._cleared: set[str] = set()  # those that have left, and purged all that they had

    @property
    def pending(self) -> list[str]:
        return natural_order(self._pending)

    def begin(self, strategy: ServerMethod) -> None:
        clients = strategy.federation.clients
        self._id = secrets.token_hex(16)
        self._pending = clients.known - clients.untouched - self._cleared

    def tell(self, strategy: ServerMethod, model: Model) -> None:
        """Have the pending clients keep nothing but `model`. One that cannot stays pending."""
        if not self._pending:
            return
        federation = strategy.federation
        gone = strategy.context.gone
        digest = model.digest(federation.base)
        everything = purge_instruction(self._id, [], [], [])
        asks = {
            client: everything
            if client in gone
            else purge_instruction(self._id, [model], strategy.kept_by(model, client), [digest])
            for client in self._pending
        }
        try:
            federation.refresh()
            federation.ask(asks, strategy.context)
        except FedforgetError as error:  # the others may have purged all the same
            log(WARNING, "A purge is pending. %s", error)
        online = federation.clients.online
        confirmed = {c for c in self._pending if c in online and online[c].header.purge == self._id}
        self._pending -= confirmed
        self._cleared |= confirmed & gone
        _learn_manifests(strategy, confirmed)


def _learn_manifests(strategy: ServerMethod, clients: set[str]) -> None:
    """A purge changes a manifest's digest, but never its stamp."""
    known = dict(strategy.context.manifests)
    online = strategy.federation.clients.online
    for client in clients & known.keys():
        if (reported := online[client].header.manifest) and reported.stamp == known[client].stamp:
            known[client] = reported
    strategy.context = replace(strategy.context, manifests=known)
