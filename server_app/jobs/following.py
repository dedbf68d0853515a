"""Making the recipe follow the retained rows, so that nothing of purged ones stays in it.

A purge marks its exact requests as `unfollowed`, and they are not erased until this has cleared
them. It mostly takes one question to the sites, whose rows still account for the whole recipe.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from server_app.forgetting.upgrades import upgrade
from server_app.jobs import finalising
from server_app.jobs.recipe_change import RecipeChange
from server_app.jobs.redoing import Redoing
from server_app.ledger import lookup
from server_app.ledger.records import FollowJob, JobKind
from server_app.ledger.tables import Job, Request, Version
from server_app.server import Server
from server_app.sites import purge_confirmation
from strategies.messaging.instruction import Instruction
from unlearning.errors import FedforgetError, Unavailable, listing
from unlearning.protocol.advice import command
from unlearning.protocol.documents import Status, is_final
from unlearning.protocol.targets import natural_order
from unlearning.recipes.following import changes_in_words, following
from unlearning.settings import Settings

_LEAD = "The model's classes, columns or image size may have come from the purged rows alone."
_CHECKED = "The retained rows account for the model's classes, columns and image size."


def run(server: Server, job: Job) -> None:
    """The job that tries again after a purge could not finish this."""
    try:
        _follow(server, job)
    except FedforgetError as error:
        _postpone(server, error)
        raise
    with server.ledger.write() as session:
        lookup.update_job(session, job, Status.DONE)


def follow_or_postpone(server: Server, job: Job) -> None:
    try:
        _follow(server, job)
    except FedforgetError as error:
        _postpone(server, error)


def follow_exclusions(server: Server) -> None:
    """Before the first training: what `exclude` names was never to count."""
    with server.ledger.read() as session:
        if not lookup.model(session).excluded:
            return
    if (new := _followed(server)) != server.settings:
        change = RecipeChange(server, new)
        with change.tried(), server.ledger.write() as session:
            change.record(session)


def queue(session: Session) -> None:
    if not any(job.kind == JobKind.FOLLOW for job in lookup.open_jobs(session)):
        lookup.add_job(session, "server", FollowJob())


def _follow(server: Server, job: Job) -> None:
    with server.ledger.read() as session:
        if not _unfollowed(session):
            return
        if lookup.is_catching_up(session):
            raise Unavailable(f"{_LEAD} That is checked once the restored server has caught up.")
    new = _followed(server)
    if new != server.settings and (final := _final_requests(server)):
        finalising.finalise(server, final)  # they cannot be served again, and lose no undo
        new = _followed(server)
    if new != server.settings:
        with _advising_a_purge(server):
            _change(server, job, new)
        return
    with server.ledger.write() as session:
        for request in _unfollowed(session):
            request.unfollowed = None
            if request.purged_at is not None:
                fields = purge_confirmation.purge_fields(session, request)
                server.receipts.add(session, request, "recipe-checked", reason=_CHECKED, **fields)


def _followed(server: Server) -> Settings:
    """Any site can speak for a part of the recipe, but only all together against one."""
    federation = server.federation
    context = server.model.context()
    with server.ledger.read() as session:
        staying = server.clients.known - lookup.departed_clients(session).keys()
    replies = federation.ask(dict.fromkeys(staying, Instruction("describe")), context)
    headers = {client: server.clients.online[client].header for client in replies}
    new = following(server.settings, [one.described for one in headers.values() if one.described])
    sure = {
        c for c, one in headers.items() if one.data and one.data.readable and one.data.reconciled
    }
    needed = staying & context.last_rounds.keys() if context.history else staying
    if new != server.settings and (unsure := needed - sure):
        if not (awaited := unsure - context.gone):
            raise Unavailable(
                f"{_LEAD} Client {listing(natural_order(unsure))} cannot answer, and an undo could "
                f"still bring its rows back. To make its departure final: {command('purge')}"
            )
        raise federation.waiting_for(awaited, _LEAD)
    return new


@contextmanager
def _advising_a_purge(server: Server) -> Iterator[None]:
    """A site may lack rows that a later request has taken. Only the earlier versions need those."""
    try:
        yield
    except Unavailable as error:
        with server.ledger.read() as session:
            can_undo = lookup.can_undo(session)
        if not (can_undo and server.clients.available & {*error.clients}):
            raise
        raise Unavailable(
            f"{_LEAD} The versions that are kept for an undo cannot be trained again just now. "
            f"Wait until they are purged, or make their requests final: {command('purge')}"
        ) from None


def _final_requests(server: Server) -> set[str]:
    with server.ledger.read() as session:
        recovered = {r for one in lookup.versions(session) if one.retrained for r in one.requests}
        undoable = lookup.undoable(session)
        return recovered | {one.id for one in undoable if is_final(one.result.stored())}


def _change(server: Server, job: Job, new: Settings) -> None:
    """The earliest version is converted, and the requests that can still be undone are redone."""
    with server.ledger.read() as session:
        redoing = Redoing(server, job, session, lookup.versions(session))
    start = redoing.expanded_start()
    change = RecipeChange(server, new)
    reason = f"The model's {changes_in_words(server.settings, new)} now follow the retained rows."
    dropped = {*server.settings.class_names} - {*new.class_names}
    with change.tried():
        root = change.converted(start, redoing.context_at(start), job.id)
        root.number = start.number
        server.model.hold(f"{job.id}/version-{root.number}", root)
        redoing.redo(root)
        with server.ledger.write() as session:
            change.record(session)
            _replace_root(server, session, root, redoing)
            redoing.record(session)
            remove_classes(session, dropped)
            current = lookup.required_version(session).digest
            unfollowed = _unfollowed(session)
            finalising.begin_purge(server, session, unfollowed)  # the sites have the earlier models
            for request in unfollowed:
                request.unfollowed = None
                server.receipts.add(session, request, "narrowed", reason=reason, model=current)


def _replace_root(server: Server, session: Session, root: Version, redoing: Redoing) -> None:
    stored = session.get_one(Version, root.number)
    model = lookup.model(session)
    if model.training and model.training["model"] == stored.digest:
        model.training = model.training | {"model": root.digest}
    stored.digest = root.digest
    stored.model = root.model
    stored.rows = root.rows
    if root.retrained:
        purged = [
            request for request in lookup.inexact(session) if request.id not in redoing.served
        ]
        upgrade(server, session, purged, stored, "server")


def remove_classes(session: Session, names: set[str]) -> None:
    """From what was measured for each class when any request was served."""

    def without(document: Any) -> Any:
        if isinstance(document, dict):
            return {key: without(value) for key, value in document.items() if key not in names}
        if isinstance(document, list):
            return [without(one) for one in document if not (isinstance(one, str) and one in names)]
        return None if isinstance(document, str) and document in names else document

    query = select(Request).options(undefer(Request.evidence))
    for request in session.scalars(query) if names else ():
        if by_class := request.evidence.get("by_class"):
            kept = {name: scores for name, scores in by_class.items() if name not in names}
            request.evidence = request.evidence | {"by_class": kept}
        if findings := request.result.findings:
            kept = {name: without(value) for name, value in findings.items()}
            request.result = request.result.but(findings=kept)


def _postpone(server: Server, error: FedforgetError) -> None:
    why = str(error) if str(error).startswith(_LEAD) else f"{_LEAD}\n{error}"
    with server.ledger.write() as session:
        for request in _unfollowed(session):
            request.unfollowed = why
        queue(session)


def _unfollowed(session: Session) -> list[Request]:
    query = select(Request).where(Request.unfollowed.is_not(None)).order_by(Request.number)
    return list(session.scalars(query))
