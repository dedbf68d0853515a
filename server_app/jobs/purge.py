"""Purge: delete every model version, checkpoint and cache that forgotten data lives on in."""

import time
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.database import scrub_database
from server_app.ledger.tables import Job, Json, Request, Version
from server_app.receipts import guarantee_fields
from server_app.results import undo_until
from server_app.server import Server
from strategies.federation import Ask
from unlearning.errors import FedforgetError
from unlearning.targets import natural_order


def run(server: Server, job: Job) -> None:
    if not job.arguments.get("begun"):
        _begin(server, job)
    server.remove_unused_parts()
    server.state.remove_partial_files()
    purge_clients(server)
    scrub_superlink(server)
    server.ledger.scrub()
    with server.ledger.write() as session:
        begun = session.scalars(
            select(Request).where(Request.purge.is_not(None), Request.purged_at.is_(None))
        )
        purged = list(begun)
        for request in purged:
            request.purged_at = time.time()
            request.purge_pending = _unconfirmed(server, request)
            server.receipts.add(
                session,
                request,
                "purged",
                by=job.requester,
                clients_pending=request.purge_pending,
                **guarantee_fields(request.result["guarantee"]),
            )
        stored = session.get_one(Job, job.number)
        stored.status = "done"
        stored.arguments = stored.arguments | {"purged": [request.id for request in purged]}


def is_due(server: Server, session: Session) -> bool:
    """Whether the time for undoing has run out on a request, or a purge was left unfinished."""
    query = select(Request).filter_by(status="done", purged_at=None).order_by(Request.done_at)
    oldest = session.scalar(query.limit(1))
    return oldest is not None and (oldest.purge is not None or _expired(server, oldest))


def catch_up(server: Server) -> None:
    """Purge the clients that were offline, or were restored from a backup."""
    purge_clients(server)
    with server.ledger.read() as session:
        query = select(Request).where(Request.purged_at.is_not(None), Request.purge_pending != [])
        changed = [
            r.id for r in session.scalars(query) if _unconfirmed(server, r) != r.purge_pending
        ]
    if not changed:
        return
    scrub_superlink(server)
    with server.ledger.write() as session:
        for request in lookup.requests(session, changed):
            pending = _unconfirmed(server, request)
            confirmed = [client for client in request.purge_pending if client not in pending]
            request.purge_pending = pending
            server.receipts.add(
                session, request, "purge-confirmed", clients=confirmed, clients_pending=pending
            )


def purge_clients(server: Server) -> None:
    """Tell each online client that is behind."""
    with server.ledger.read() as session:
        number = lookup.facts(session).purges
    online = server.federation.online
    behind = [client for client, member in online.items() if member.envelope.purges < number]
    if behind:
        work = server.work()
        trainer = server.strategy(server.settings.method, work)
        gone = replace(work, standing=()).gone

        def ask(client: str) -> Ask:
            models = [] if client in gone else work.stored
            parts = [part.digest for model in models for part in model.parts.values()]
            handles = [handle for model in models for handle in trainer.kept_by(model, client)]
            return Ask("purge", arguments={"number": number, "parts": parts, "handles": handles})

        try:
            server.federation.ask({client: ask(client) for client in behind}, work)
        except FedforgetError as error:  # that client stays pending, and is asked again
            server.events.emit("purge-pending", error=str(error))


def scrub_superlink(server: Server) -> None:
    server.federation.discard_late_replies()
    if server.settings.superlink_database:
        scrub_database(Path(server.settings.superlink_database))


def _expired(server: Server, request: Request) -> bool:
    until = undo_until(request, server.settings)
    return until is not None and until <= time.time()


def _unconfirmed(server: Server, request: Request) -> list[str]:
    online, number = server.federation.online, request.purge or 0
    return [
        c for c in request.purge_pending if c not in online or online[c].envelope.purges < number
    ]


def _begin(server: Server, job: Job) -> None:
    """The point of no return: one transaction drops the earlier versions from the ledger."""
    gone = replace(server.work(), standing=()).gone
    with server.ledger.read() as session:
        versions = lookup.versions(session)
        standing = [r for r in lookup.requests_with(session, "done") if r.purge is None]
    due = {r.id for r in standing if job.arguments["all"] or _expired(server, r)}
    # What stays is the version before the first request that can still be undone, and all later.
    last_due = max(
        (i for i, version in enumerate(versions) if due & set(version.requests)), default=0
    )
    kept = (i for i, version in enumerate(versions) if i > last_due and version.requests)
    root = next(kept, len(versions)) - 1
    models = _merged(server, versions[root:])

    with server.ledger.write() as session:
        facts = lookup.facts(session)
        facts.purges += 1
        for request in lookup.requests(
            session, [r for v in versions[: root + 1] for r in v.requests]
        ):
            request.purge = facts.purges
            request.purge_pending = natural_order(server.federation.known - gone)
            if request.result["guarantee"] == "reversible":
                request.result = request.result | {"guarantee": "approximate"}
        for place, version in enumerate(lookup.versions(session)):
            if place < root:
                session.delete(version)
            else:
                version.model = models[place - root]
                version.requests = version.requests if place > root else []
        server.drop_checkpoints(session, references=True)
        stored = session.get_one(Job, job.number)
        stored.arguments = stored.arguments | {"begun": True}


def _merged(server: Server, versions: list[Version]) -> list[Json]:
    """Merge the first version's adapters, also where later versions are stacked on them."""
    models = [server.store.load(version.model) for version in versions]
    stack = list(models[0].parts.items())
    merged = server.strategy(server.settings.method, server.work()).merged(models[0])
    stored = []
    for model in models:
        parts = list(model.parts.items())
        if parts[: len(stack)] == stack:
            model = replace(model, parts={**merged, **dict(parts[len(stack) :])})
        stored.append(server.store.save(model))
    return stored
