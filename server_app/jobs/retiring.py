"""Retiring a model: one purge of all of it, which serves every request that it still owes."""

import shutil
import time

from sqlalchemy import delete, select
from sqlalchemy.orm import Session, undefer

from server_app.forgetting.claims import untested
from server_app.jobs import finalising, following
from server_app.ledger import lookup
from server_app.ledger.records import JobKind, Result
from server_app.ledger.requests import set_status
from server_app.ledger.standing import Standing
from server_app.ledger.tables import Job, Request, Version
from server_app.receipts.issuing import guarantee_fields
from server_app.server import Server
from unlearning.protocol.documents import RETIRE, Status
from unlearning.protocol.targets import DELETED

_LEARNT = ("class-names", "added-classes", "features")  # of a recipe
_GONE = "The model was retired."


def is_due(session: Session) -> bool:
    owed = select(Request.id).where(lookup.IS_DUE).filter_by(standing=Standing.UNSERVED)
    return session.scalar(owed.limit(1)) is not None


def begin(server: Server, job: Job) -> None:
    """Its point of no return. It can be repeated, for the requests that have come since."""
    server.federation.configure(retired=True)
    server.model.form = None
    with server.ledger.write() as session:
        _drop_model(server, session, job)
        unerased = select(Request).where(lookup.IS_DUE).options(undefer(Request.target))
        owed = [one for one in session.scalars(unerased).all() if _serve(server, session, one)]
        for request in lookup.requests_with(session, Status.NOTHING_HELD):
            request.result = request.result.but(retired=True)
        if owed:
            finalising.begin_purge(server, session, owed)
    for directory in (server.state.base, server.state.models):
        if directory.exists():
            shutil.rmtree(directory)


def _drop_model(server: Server, session: Session, job: Job) -> None:
    for other in lookup.open_jobs(session):
        if other.kind not in (JobKind.PURGE, JobKind.WRITE_OFF, JobKind.LOOKUP):
            other.status = Status.FAILED
            other.error = _GONE
    session.execute(delete(Version))
    server.model.drop_checkpoints(session, references=True)
    model = lookup.model(session)
    following.remove_classes(session, {*model.recipe.get("class-names", ())})
    model.recipe = {key: value for key, value in model.recipe.items() if key not in _LEARNT}
    model.training = model.evaluation = None
    model.curve = []
    model.manifests = {}
    lookup.update_job(session, job, Status.RUNNING, begun=True)
    emptied = {name.replace("-", "_"): () for name in _LEARNT}
    server.federation.configure(settings=server.settings.model_copy(update=emptied))


def _serve(server: Server, session: Session, request: Request) -> bool:
    """Returns whether it needs a new purge."""
    if request.result.retired:
        return False
    request.exact_from = request.unfollowed = None
    if request.status == Status.DONE:
        fallback = request.result.fallback and "done"
        request.result = request.result.but(guarantee="exact", retired=True, fallback=fallback)
        request.result = request.result.but(audit=untested(request.result, _GONE))
        set_status(request, Status.DONE)
        finalising.remove_scores(request)
        server.receipts.add(session, request, "retired", **guarantee_fields("exact", True))
    elif request.target["kind"] == DELETED:
        set_status(request, Status.CANCELLED, _GONE)
        return False
    else:
        set_status(request, Status.DONE)
        request.matched = request.target
        request.done_at = time.time()
        result = Result(guarantee="exact", served_by=RETIRE, retired=True, uncounted=True)
        request.result = result.but(audit=untested(result, _GONE))
        server.receipts.add_forgotten(session, request, "retired")
    return True
