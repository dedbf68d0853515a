"""The server's record of a purge at the sites: who must confirm it, and who has.

Each purge has a random id. A site has confirmed a purge only if it repeats that id, which it does
once it has deleted all that the purge covers. A purge also covers all earlier ones.
"""

import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.documents import unpurged_in_words
from server_app.ledger.models.parts import is_erased_everywhere, parts_of
from server_app.ledger.standing import is_erased
from server_app.ledger.tables import DEPARTED, UNCHECKED, WRITTEN_OFF, Request, Version
from server_app.server import Server
from server_app.sites.data_watch import record_manifests
from server_app.superlink_database import scrub_superlink_database
from strategies.messaging import gathering
from strategies.messaging.context import JobContext
from strategies.messaging.instruction import Instruction
from strategies.queries.purging import purge_instruction
from unlearning.errors import FedforgetError
from unlearning.protocol.documents import Json, Status
from unlearning.protocol.targets import natural_order

_UNCONFIRMED = lookup.IS_UNCONFIRMED, Request.purged_at.is_not(None)
_REPEATED = "The earlier purge was confirmed by a count, which is no proof. Each site purges again."


def new_purge_id() -> str:
    return secrets.token_hex(16)


def confirmed(server: Server, session: Session) -> set[str]:
    """The sites that have confirmed the latest purge."""
    latest = lookup.model(session).purge_id
    online = server.clients.online
    return {client for client in server.clients.available if online[client].header.purge == latest}


def holders(server: Server, session: Session) -> list[str]:
    """The sites that were ever sent work or a model, unless they left and purged all of it."""
    owing = set()
    for request in session.scalars(select(Request).where(lookup.IS_UNCONFIRMED)):
        owing |= _unconfirmed_sites(request)
    gone = lookup.departed_clients(session)
    recipients = set(lookup.model(session).recipients)
    # A restored server excludes a site that had left, but has no confirmation of its purge.
    only_excluded = {client for client in recipients if gone.get(client) == lookup.NO_PURGE}
    cleared = gone.keys() - owing - only_excluded
    worked = server.clients.known - server.clients.untouched
    return natural_order((worked | recipients) - cleared)


def _unconfirmed_sites(request: Request) -> set[str]:
    """The sites that have not confirmed its purge, whether or not it still waits for them."""
    return {*request.purge_pending, *request.unpurged}


def unconfirmed(session: Session) -> Sequence[Request]:
    """The purged requests that some site has not confirmed."""
    return session.scalars(select(Request).where(*_UNCONFIRMED)).all()


def repeat_unproven(server: Server, session: Session) -> None:
    """Take back every confirmation of a purge that had no id, until the site gives a new one."""
    facts = lookup.model(session)
    facts.purge_id = new_purge_id()
    gone = lookup.departed_clients(session)
    everyone = natural_order({*server.clients.known, *facts.recipients})
    query = select(Request).filter_by(status=Status.DONE).where(Request.purge.is_not(None))
    for request in session.scalars(query.order_by(Request.number)).all():
        request.purge_pending = everyone
        if request.result.guarantee == "exact":
            request.unfollowed = UNCHECKED
        if request.purged_at is not None:
            apply_confirmations(session, request, set(), gone)
            fields = purge_fields(session, request)
            server.receipts.add(session, request, "purge-repeated", reason=_REPEATED, **fields)


def purge_returned(server: Server) -> None:
    """Purge the sites that were offline, or were restored from a backup."""
    with server.ledger.read() as session:
        if lookup.is_catching_up(session):  # the models that it would keep hold forgotten data
            return
    if purge_clients(server, probe=True):  # before that, it may have sent a late reply
        scrub_superlink(server)
    with server.ledger.read() as session:
        returned = confirmed(server, session)
        written_off = lookup.model(session).written_off
        awaited = select(Request.id, Request.purge_pending, Request.unpurged)
        ids = [
            request_id
            for request_id, pending, unpurged in session.execute(awaited.where(*_UNCONFIRMED))
            if not returned.isdisjoint([*pending, *unpurged])
        ]
    if not ids and returned.isdisjoint(written_off):
        return
    scrub_superlink(server)  # again, in case a crash came between
    with server.ledger.write() as session:
        facts = lookup.model(session)
        facts.written_off = [client for client in facts.written_off if client not in returned]
        record_changes(server, session, lookup.requests(session, ids), "server")


def purge_clients(server: Server, probe: bool = False) -> bool:
    """Tell each site that is behind and can be reached. Returns whether any has purged."""
    with server.ledger.read() as session:
        purge = str(lookup.model(session).purge_id)
        behind = server.clients.available - confirmed(server, session)
        if not behind:
            return False
        gone = lookup.departed_clients(session)
        digests = list(session.scalars(select(Version.digest)))
    federation = server.federation
    live = server.live_names()
    federation.configure(retired=server.is_retired)
    context = JobContext() if server.is_retired else server.model.context()
    stored = context.stored()
    trainer = server.model.strategy(server.settings.method, context) if stored else None

    def instruction(client: str) -> Instruction:
        if client in gone or trainer is None:
            return purge_instruction(purge, [], [], [], live)
        handles = [handle for model in stored for handle in trainer.kept_by(model, client)]
        return purge_instruction(purge, stored, handles, digests, live)

    server.clients.probe(behind if probe else ())
    try:
        replies = federation.ask({client: instruction(client) for client in behind}, context)
    except FedforgetError as error:  # that site stays pending, and is asked again
        server.events.emit("purge-pending", error=str(error))
        return False
    record_manifests(server, {client: server.clients.online[client].header for client in replies})
    silent = behind - replies.keys()
    if unable := silent & server.clients.available:
        server.events.emit("purge-pending", error=str(federation.waiting_for(unable)))
    return bool(replies)


def scrub_superlink(server: Server) -> None:
    """Delete the messages that Flower still keeps."""
    if server.settings.superlink_database:  # first, since pulling half a reply would block
        gathering.once(scrub_superlink_database, Path(server.settings.superlink_database))
    server.federation.transport.discard_late_replies()


def apply_confirmations(
    session: Session, request: Request, done: set[str], gone: dict[str, int]
) -> list[str]:
    """Keep waiting only for sites that may yet purge something of this request.

    `done` have confirmed the latest purge, and those of them that it waited for are returned.
    `gone` has, for each site that was forgotten whole, the number of that purge.
    """
    written_off = lookup.model(session).written_off
    awaited = natural_order(_unconfirmed_sites(request))
    pending = []
    unpurged = {}
    for client in awaited:
        if client in done:
            continue
        if client in gone and not _may_have_rows(client, request, gone[client]):
            unpurged[client] = DEPARTED
        elif client in written_off:
            unpurged[client] = WRITTEN_OFF
        else:
            pending.append(client)
    request.purge_pending = pending
    request.unpurged = unpurged
    return [client for client in awaited if client in done]


def _may_have_rows(client: str, request: Request, its_purge: int) -> bool:
    """Whether a site that has left may still have cached rows which this request names."""
    target = request.taken
    if not target.reaches(client):
        return False
    is_named = target.kind == "client" or target.at == client
    # Rows at a site that had gone before are a matter of the request that forgot it.
    had_gone_before = its_purge < (request.purge or 0)
    return is_named or not had_gone_before


def record_changes(server: Server, session: Session, requests: Iterable[Request], by: str) -> None:
    """Add a receipt to each purged request that no longer waits for the same sites."""
    done = confirmed(server, session)
    gone = lookup.departed_clients(session)
    for request in requests:
        earlier = request.unpurged
        events = {"purge-confirmed": apply_confirmations(session, request, done, gone)}
        for client, why in request.unpurged.items():
            if why != earlier.get(client):
                events.setdefault(why, []).append(client)
        for event, clients in events.items():
            if clients:
                fields = purge_fields(session, request)
                server.receipts.add(session, request, event, by=by, clients=clients, **fields)


def purge_fields(session: Session, request: Request) -> Json:
    """What a receipt's entry says of a purge."""
    is_one_of_several = len(parts_of(request)) > 1
    return {
        "purge": lookup.model(session).purge_id,
        "clients_pending": request.purge_pending,
        "unconfirmed": unpurged_in_words(request),
        "erased": is_erased_everywhere(request),
        **({"model_erased": is_erased(request)} if is_one_of_several else {}),
    }
