"""Auditing a request again: on the current model, and against retrained ones."""

from server_app.jobs.assessment import assess, record
from server_app.ledger import lookup
from server_app.ledger.tables import Job, Request
from server_app.server import Server
from unlearning.errors import InputError


def require_auditable(request: Request) -> None:
    if request.status != "done":
        raise InputError(
            f"Request {request.id} is {request.status}. Only one that is done can be audited."
        )


def run(server: Server, job: Job) -> None:
    ids = [job.arguments["request"]]
    with server.ledger.read() as session:
        require_auditable(request := lookup.request(session, ids[0]))
        before = lookup.version_before(session, ids)
    after = server.current()
    # A purge has taken the original model and the rows, so the stored verdict stands.
    found = (
        assess(server, ids, before, after, True)
        if before and after and request.purge is None
        else None
    )
    with server.ledger.write() as session:
        if found:
            record(server, session, ids, found)
        session.get_one(Job, job.number).status = "done"
