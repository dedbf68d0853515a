"""Keeping up with the clients' data: regular checks, and requests for the rows they deleted."""

import time
from collections.abc import Mapping
from contextlib import suppress

from server_app.keys import PSEUDONYMS, record_fingerprint
from server_app.ledger import lookup
from server_app.ledger.requests import DELETED_ROWS, is_due, new_request
from server_app.server import Server
from strategies.messaging.context import JobContext
from strategies.queries.data_checks import DATA_CHECK, check_data
from unlearning.errors import FedforgetError
from unlearning.protocol.documents import OPEN, Status
from unlearning.protocol.headers import ClientHeader, DataStatus
from unlearning.protocol.targets import DELETED, DELETED_WITHIN_SHARE, Target
from unlearning.registry import erasing_method

CHECK_SECONDS = 30
_IDLE_SHARE = 10  # a site whose check is slow rests this many times as long
_SECONDS_AFTER_FAILURE = 3600


def watch(server: Server, acting: bool = True) -> None:
    """Take the answers that have come, ask the clients that are due, and act on deletions."""
    federation = server.federation
    settings = server.settings
    record_manifests(server, federation.transport.collect())
    if server.is_retired:
        return
    in_background = settings.serve and not server.clients.simulated
    regular = in_background or settings.deleted_rows == "forget"
    due = [
        client
        for client, member in server.clients.online.items()
        if member.next_check is None
        or ((regular or member.problem) and is_due(member.next_check, _interval(member.data)))
    ]
    if due and server.model.current() is not None:
        context = server.model.context()
        online = server.clients.online
        # A state of format 1 must learn these clients' stamps before any other work.
        unstamped = [c for c, record in context.manifests.items() if not record.stamp]
        first = [c for c in due if c in unstamped and online[c].next_check is None]
        wanted = [c for c in due if (regular or online[c].problem) and c not in first]
        for client in due:
            online[client].next_check = time.time() + _interval(online[client].data)
        _check_now(server, context, first if in_background else first + wanted)
        if in_background:
            # A probe behind another model's check would be late, though the site is well.
            others = (one.federation.transport for one in server.models if one is not server)
            server.clients.probe(set(wanted).difference(*(one.awaited for one in others)))
            federation.post({c: DATA_CHECK for c in wanted if c not in context.gone}, context)
            record_manifests(server, federation.transport.collect())
    if acting and settings.deleted_rows == "forget":
        _request_deletions(server)


def check_again(server: Server) -> None:
    """A job may have ended what these clients reported."""
    for member in server.clients.online.values():
        if member.problem:
            member.next_check = 0


def record_manifests(server: Server, headers: Mapping[str, ClientHeader]) -> None:
    """Keep a recorded manifest's digest current. Only training and rebuilding replace a stamp."""
    reported = {client: one.manifest for client, one in headers.items() if one.manifest}
    if not reported or server.is_retired:
        return
    with server.ledger.read() as session:
        facts = lookup.model(session)
        known = facts.manifests
        trained = {c for present in facts.history for c in present}
    changed = {
        client: record.model_dump()
        for client, record in reported.items()
        if client in trained
        and known.get(client, {"stamp": record.stamp})["stamp"] == record.stamp
        and record.digest not in (None, known.get(client, {}).get("digest"))
    }
    if changed:
        with server.ledger.write() as session:
            facts = lookup.model(session)
            if changed.keys() - known.keys():  # a client of format 1 has accepted this key
                record_fingerprint(server.state, lookup.facts(session), PSEUDONYMS)
            facts.manifests = facts.manifests | changed


def _interval(data: DataStatus | None) -> float:
    return max(CHECK_SECONDS, _IDLE_SHARE * data.seconds if data else 0)


def _check_now(server: Server, context: JobContext, clients: list[str]) -> dict[str, DataStatus]:
    federation = server.federation
    checked = {}
    if clients := [client for client in clients if client not in context.gone]:
        server.clients.probe(clients)
        with suppress(FedforgetError):  # it is asked again, and work that needs it says why
            checked = check_data(federation, context, clients)
    record_manifests(server, {client: server.clients.online[client].header for client in checked})
    return checked


def _request_deletions(server: Server) -> None:
    online = server.clients.online
    settings = server.settings

    def may_go(data: DataStatus | None) -> bool:
        most = settings.max_deleted_share * data.trained if data and data.readable else 0
        return data is not None and 0 < data.missing <= most

    if not (clients := [c for c in server.clients.available if may_go(online[c].data)]):
        return
    with server.ledger.read() as session:
        earlier = lookup.deletions(session)
    busy = {
        request.client
        for request in earlier
        if request.status in OPEN
        or (
            (request.status, request.requester) == (Status.FAILED, DELETED_ROWS)
            and not is_due(request.submitted_at + _SECONDS_AFTER_FAILURE, _SECONDS_AFTER_FAILURE)
        )
    }
    if not (clients := sorted(set(clients) - busy)):
        return
    for client in clients:  # what it reported may be from before the last job
        online[client].data = DataStatus()
    for client, data in _check_now(server, server.model.context(), clients).items():
        if may_go(data):
            target = Target(DELETED, (DELETED_WITHIN_SHARE,), client)
            method = erasing_method(target, settings) or settings.method
            with server.ledger.write() as session:
                request = new_request(target, str(target), method, DELETED_ROWS, settings)
                session.add(request)
            server.events.emit("submitted", id=request.id, kind=DELETED, by=DELETED_ROWS)
