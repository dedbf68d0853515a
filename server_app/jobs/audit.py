"""Auditing a request again: on the current model, and against retrained ones."""

from server_app.forgetting.assessment import assess, record
from server_app.ledger import lookup
from server_app.ledger.records import AuditJob
from server_app.ledger.tables import Job, Request
from server_app.server import Server
from unlearning.errors import InputError
from unlearning.protocol.documents import Status


def require_auditable(request: Request) -> None:
    if request.status != Status.DONE:
        raise InputError(
            f"Request {request.id} is {request.status}. Only one that is done can be audited."
        )


def run(server: Server, job: Job) -> None:
    ids = [job.read(AuditJob).request]
    found = []
    with server.ledger.read() as session:
        require_auditable(request := lookup.request(session, ids[0]))
        before = lookup.version_before(session, ids)
        after = lookup.current_version(session)
    # A purge has taken the original model and the rows, so the stored verdict stands.
    if before and after and request.purge is None:
        found = assess(server, ids, before, after, True)
    with server.ledger.write() as session:
        if found:
            record(server, session, ids, found)
        lookup.update_job(session, job, Status.DONE)
