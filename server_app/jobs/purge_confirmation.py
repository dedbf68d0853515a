"""The clients' side of a purge: telling them, and recording who has confirmed it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.jobs.data_watch import record_manifests
from server_app.ledger import lookup
from server_app.ledger.documents import unpurged_in_words
from server_app.ledger.standing import is_erased
from server_app.ledger.tables import DEPARTED, WRITTEN_OFF, Request, Version
from server_app.server import Server
from server_app.superlink_database import scrub_superlink_database
from strategies.messaging.instruction import Instruction
from unlearning.errors import FedforgetError
from unlearning.targets import natural_order


def purge_returned(server: Server) -> None:
    """Purge the clients that were offline, or were restored from a backup."""
    if purge_clients(server, probe=True):  # before that, it may have sent a late reply
        scrub_superlink(server)
    with server.ledger.read() as session:
        facts = lookup.facts(session)
        returned = confirmed(server, facts.purges)
        written_off = [client for client in facts.written_off if client not in returned]
        ids = [r.id for r in unconfirmed(session) if returned & {*r.purge_pending, *r.unpurged}]
    if not ids and written_off == facts.written_off:
        return
    scrub_superlink(server)  # again, in case a crash came between
    with server.ledger.write() as session:
        lookup.facts(session).written_off = written_off
        record_changes(server, session, lookup.requests(session, ids), "server")


def purge_clients(server: Server, probe: bool = False) -> bool:
    """Tell each client that is behind and can be reached. Returns whether any has purged."""
    with server.ledger.read() as session:
        number = lookup.facts(session).purges
    federation = server.federation
    if not (behind := server.clients.available - confirmed(server, number)):
        return False
    context = server.context()
    trainer, stored = server.strategy(server.settings.method, context), context.stored()
    with server.ledger.read() as session:
        gone = lookup.purged_clients(session)
        digests = list(session.scalars(select(Version.digest)))

    def instruction(client: str) -> Instruction:
        models = [] if client in gone else stored
        parts = [part.digest for model in models for part in model.parts.values()]
        handles = [handle for model in models for handle in trainer.kept_by(model, client)]
        arguments = {"number": number, "parts": parts, "handles": handles}
        arguments["models"] = [] if client in gone else digests
        return Instruction("purge", arguments=arguments)

    server.clients.probe(behind if probe else ())
    try:
        replies = federation.ask({client: instruction(client) for client in behind}, context)
    except FedforgetError as error:  # that client stays pending, and is asked again
        server.events.emit("purge-pending", error=str(error))
        return False
    record_manifests(server, {client: server.clients.online[client].header for client in replies})
    if unable := behind - replies.keys() & server.clients.available:
        server.events.emit("purge-pending", error=str(federation.waiting_for(unable)))
    return bool(replies)


def scrub_superlink(server: Server) -> None:
    if server.settings.superlink_database:  # first, since pulling half a reply would block
        scrub_superlink_database(Path(server.settings.superlink_database))
    server.federation.transport.discard_late_replies()


def confirmed(server: Server, number: int) -> set[str]:
    online = server.clients.online
    return {c for c in server.clients.available if online[c].header.purges >= number}


def unconfirmed(session: Session) -> Sequence[Request]:
    """The purged requests that some client has not confirmed."""
    query = select(Request).where(lookup.IS_UNCONFIRMED, Request.purged_at.is_not(None))
    return session.scalars(query).all()


def sort_pending(server: Server, session: Session, request: Request, gone: dict[str, int]) -> None:
    """Keep waiting only for clients that may yet purge something of this request.

    `gone` has, for each client that was forgotten whole, the number of that purge.
    """
    target, number = request.taken, request.purge or 0
    done, written_off = confirmed(server, number), lookup.facts(session).written_off
    pending, unpurged = [], {}
    for client in natural_order({*request.purge_pending, *request.unpurged} - done):
        # Rows at a client that had gone before are a matter of the request that forgot it.
        meant = target.kind == "client" or target.at == client or gone.get(client, number) >= number
        has_rows = meant and target.reaches(client)
        if not has_rows and client in gone:
            unpurged[client] = DEPARTED
        elif client in written_off:
            unpurged[client] = WRITTEN_OFF
        else:
            pending.append(client)
    request.purge_pending, request.unpurged = pending, unpurged


def record_changes(server: Server, session: Session, requests: Iterable[Request], by: str) -> None:
    """Add a receipt to each purged request that no longer waits for the same clients."""
    gone = lookup.purged_clients(session)
    for request in requests:
        pending, unpurged = request.purge_pending, request.unpurged
        sort_pending(server, session, request, gone)
        left = {*request.purge_pending, *request.unpurged}
        changes = {
            "purge-confirmed": [client for client in (*pending, *unpurged) if client not in left],
            **{
                event: [c for c, why in request.unpurged.items() if why == event != unpurged.get(c)]
                for event in (WRITTEN_OFF, DEPARTED)
            },
        }
        for event, clients in changes.items():
            if clients:
                fields = purge_fields(request)
                server.receipts.add(session, request, event, by=by, clients=clients, **fields)


def purge_fields(request: Request) -> dict[str, object]:
    return {
        "clients_pending": request.purge_pending,
        "unconfirmed": unpurged_in_words(request),
        "erased": is_erased(request),
    }
