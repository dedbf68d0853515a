"""Catching up with the clients, after the state was restored from an old backup.

Each deployed client keeps a recovery record: the head of the receipt chain, and a sealed list of
all that has been forgotten. A record whose head is not in the chain comes from a past that this
ledger has lost.
"""

import json
import zlib

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import select, update
from sqlalchemy.orm import Session, undefer

from server_app.ledger import lookup
from server_app.ledger.records import JobKind, PurgeJob, RetrainJob
from server_app.ledger.tables import Job, ReceiptEntry, Request
from server_app.server import Server
from strategies.messaging.codec import RecoveryRecord
from strategies.messaging.instruction import Instruction
from unlearning.documents import Json, Status

REQUESTER = "recovery"
_REMEMBERED = ("id", "matched", "shown", "client", "requester", "method", "submitted_at")


def synchronise(server: Server) -> None:
    """Learn from the records of clients that have arrived, then give all of them the newest."""
    clients = server.clients
    unread = [member for member in clients.online.values() if not member.record_is_read]
    records = [content for m in unread if (content := _unsealed(server, m.hello.recovery_record))]
    for content in sorted(records, key=lambda content: -content["number"]):
        _catch_up(server, content)
    for member in unread:
        member.record_is_read = True
    with server.ledger.read() as session:
        confirmed = lookup.facts(session).confirmed
        head = lookup.receipt_head(session)
        if lookup.is_catching_up(session):  # the clients' records still know more
            clients.recovery_record = None
        elif head and not ((own := clients.recovery_record) and own.head["hash"] == head["hash"]):
            clients.recovery_record = _sealed(server, session, head)
    if confirmed is None and _heard_from_quorum(server):
        with server.ledger.write() as session:
            lookup.facts(session).confirmed = server.state.new_identity()


def send_records(server: Server) -> None:
    """A record travels with other work where it can. This sends it to those that had none."""
    idle = server.clients.available - server.federation.transport.awaited
    if behind := list(filter(server.clients.lacks_record, idle)):
        server.federation.post(dict.fromkeys(behind, Instruction("remember")), server.context())


def _heard_from_quorum(server: Server) -> bool:
    remaining = server.clients.known - server.context().gone
    return len(remaining & server.clients.online.keys()) >= server.settings.quorum * len(remaining)


def _sealed(server: Server, session: Session, head: Json) -> RecoveryRecord:
    facts = lookup.facts(session)
    done = select(Request).filter_by(status=Status.DONE).options(undefer(Request.matched))
    requests = [
        {name: getattr(request, name) for name in _REMEMBERED}
        | {"guarantee": request.result.guarantee, "samples": request.result.samples}
        for request in session.scalars(done.order_by(Request.number))
    ]
    content = {"format": 1, "number": head["number"], "head": head["hash"], "requests": requests}
    content |= {"lost_heads": facts.lost_heads, "purges": facts.purges}
    token = Fernet(server.receipts.sealing_key).encrypt(zlib.compress(json.dumps(content).encode()))
    link = {name: value for name, value in head.items() if name != "content"}
    return RecoveryRecord(head=link, sealed=token.decode())


def _unsealed(server: Server, record: RecoveryRecord | None) -> Json | None:
    if record is None:
        return None
    try:
        packed = Fernet(server.receipts.sealing_key).decrypt(record.sealed.encode())
    except InvalidToken:
        server.events.emit("memo-refused", error="A client's record was not sealed by this server.")
        return None
    return dict(json.loads(zlib.decompress(packed)))


def _catch_up(server: Server, record: Json) -> None:
    with server.ledger.write() as session:
        facts, entry = lookup.facts(session), session.get(ReceiptEntry, record["number"])
        if record["head"] in facts.lost_heads or (entry and entry.entry["hash"] == record["head"]):
            return
        query = select(Request.id, Request.result).filter_by(status=Status.DONE)
        known = {row.id: row.result.guarantee for row in session.execute(query)}
        lost = [request for request in record["requests"] if request["id"] not in known]
        weakened = any(
            request["guarantee"] == "exact" != known.get(request["id"], "exact")
            for request in record["requests"]
        )
        facts.lost_heads = [*facts.lost_heads, *record["lost_heads"], record["head"]]
        facts.excluded = [*facts.excluded, *(request["matched"] for request in lost)]
        if lost or weakened:
            # A training that was under way must begin again, from the retrained model.
            training = update(Job).filter_by(kind=JobKind.TRAIN, status=Status.RUNNING)
            session.execute(training.values(status=Status.QUEUED))
            server.drop_checkpoints(session)
            lookup.add_job(session, REQUESTER, RetrainJob(recovered=lost, lost_head=record["head"]))
        elif record["purges"] > facts.purges:
            lookup.add_job(session, REQUESTER, PurgeJob(all=True))
        facts.purges = max(facts.purges, record["purges"])
    server.events.emit("catching-up", head=record["head"], requests=[r["id"] for r in lost])
