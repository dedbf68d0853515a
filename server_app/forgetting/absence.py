"""When the server may sign that nothing is held under ids that have matched nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import func, or_, select
from sqlalchemy.orm import undefer

from server_app.ledger import lookup
from server_app.ledger.documents import advice, unpurged_in_words
from server_app.ledger.standing import DUE
from server_app.ledger.tables import Request
from server_app.server import Server
from strategies.messaging.context import JobContext
from strategies.queries.locating import LocateResult
from strategies.queries.preconditions import NoMatch
from unlearning.errors import Unavailable, from_client, listing
from unlearning.protocol.advice import command
from unlearning.protocol.documents import Status
from unlearning.protocol.targets import Target, natural_order

_LEAD = "It has matched nothing so far, but that is not yet an answer."


class NothingHeld(NoMatch):
    """Every site in scope has searched all that it provides, and has no such row."""

    def __init__(self, message: str, clients: Sequence[str], unconfirmed: Sequence[str]) -> None:
        super().__init__(message, {})
        self.clients = clients
        self.unconfirmed = unconfirmed


@dataclass
class Absence:
    """For the requests of one batch."""

    server: Server
    context: JobContext
    survey: LocateResult

    def answer(self, request: str, target: Target, text: str) -> NothingHeld | Unavailable:
        """The statement with its evidence, or what it must wait for."""
        in_scope = {client for client in self.server.provisioned if target.reaches(client)}
        departed = in_scope & self.context.gone
        if leaving := in_scope & self.context.leaving:
            return Unavailable(f"{_LEAD} Client {listing(leaving)} is being forgotten first.")
        if wait := self._for_searches(request, in_scope - departed):
            return wait
        task = self.server.settings.task
        hiding = [r for r in self._hiding if r.taken.may_overlap(target, in_scope, task)]
        if earlier := next((one for one in hiding if one.standing in DUE), None):
            way_out = advice(earlier) or f"To make it final now: {command('purge')}"
            return Unavailable(
                f"{_LEAD} Request {earlier.id} took rows that can no longer be searched, and is "
                f"not erased yet.\n{way_out}"
            )
        unconfirmed = [sentence for one in hiding for sentence in unpurged_in_words(one)]
        if departed:
            names = listing(natural_order(departed))
            unconfirmed.append(f"Client {names} has left the federation, and was not searched.")
        return NothingHeld(text, natural_order(in_scope - departed), [*dict.fromkeys(unconfirmed)])

    def for_newcomers(self, target: Target) -> Unavailable | None:
        """A site that has never connected may have the person, and would then train on them."""
        server = self.server
        context = self.context
        unseen = server.provisioned - server.clients.known - context.gone - context.leaving
        awaited = {client for client in unseen if target.reaches(client)}
        return server.federation.waiting_for(awaited, _LEAD) if awaited else None

    def _for_searches(self, request: str, clients: Collection[str]) -> Unavailable | None:
        searches = self.survey.searches
        if silent := {*clients} - searches.keys():
            return self.server.federation.waiting_for(silent, _LEAD)
        if not (unable := [client for client in natural_order(clients) if searches[client]]):
            return None
        lines = [from_client(client, searches[client]) for client in unable]
        way_out = f"It goes on once that is mended. Or withdraw it: {command('cancel', request)}"
        return Unavailable("\n".join([_LEAD, *lines, way_out]), unable)

    @cached_property
    def _hiding(self) -> Sequence[Request]:
        """Requests whose rows a site can no longer name, while some party may still hold them."""
        unnamed = or_(
            Request.purge.is_not(None),
            Request.shown.startswith("client:"),
            func.json_extract(Request.result, "$.rebuilt").is_not(None),
            func.json_extract(Request.result, "$.findings.lambda").is_not(None),  # `was_tuned`
        )
        query = select(Request).filter_by(status=Status.DONE).options(undefer(Request.matched))
        with self.server.ledger.read() as session:
            found = (
                session.scalars(query.where(unnamed, condition)).all()
                for condition in (lookup.IS_DUE, lookup.IS_UNCONFIRMED)
            )
            return list(dict.fromkeys(request for some in found for request in some))
