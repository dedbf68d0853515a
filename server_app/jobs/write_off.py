"""Writing a client off: no purge waits for it any more, and each receipt says so."""

from server_app.ledger import lookup
from server_app.ledger.records import WriteOffJob
from server_app.ledger.tables import Job
from server_app.server import Server
from server_app.sites import purge_confirmation
from unlearning.errors import InputError
from unlearning.protocol.documents import Status


def may_be_owed(server: Server, client: str) -> bool:
    """Whether a purge of this model waits for the client, or would have to."""
    with server.ledger.read() as session:
        if any(client in one.purge_pending for one in purge_confirmation.unconfirmed(session)):
            return True
    now = server.clients.snapshot
    return not server.is_retired and client not in now.online - now.unresponsive


def run(server: Server, job: Job) -> None:
    client = job.read(WriteOffJob).client
    purge_confirmation.purge_returned(server)
    with server.ledger.write() as session:
        facts = lookup.model(session)
        if client in purge_confirmation.confirmed(server, session):
            raise InputError(f"Client {client} is connected and has purged. It needs no write-off.")
        facts.written_off = sorted({*facts.written_off, client})
        pending = [r for r in purge_confirmation.unconfirmed(session) if client in r.purge_pending]
        purge_confirmation.record_changes(server, session, pending, job.requester)
        lookup.update_job(session, job, Status.DONE, written_off=[one.id for one in pending])
