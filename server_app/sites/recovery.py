"""Catching up with the clients, after the state was restored from an old backup.

Each deployed client keeps the recovery list: the head of the receipt chain, and all that has been
forgotten, sealed. A list whose head is not in the chain comes from a past that this ledger lost.
"""

import base64
import json
import zlib
from contextlib import suppress

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.records import JobKind, PurgeJob, RetrainJob
from server_app.ledger.standing import deadline
from server_app.ledger.tables import Facts, Job, ReceiptEntry, Request
from server_app.server import Server
from strategies.messaging.instruction import Instruction
from unlearning.protocol.documents import Json, Status
from unlearning.protocol.headers import Hello
from unlearning.protocol.targets import natural_order

REQUESTER = "recovery"
OF_A_RESULT = {"guarantee", "samples", "misses"}


def synchronise(server: Server) -> None:
    """Learn from the records of clients that have arrived, then give all of them the newest."""
    clients = server.clients
    unread = [member for member in clients.online.values() if not member.record_is_read]
    records = filter(None, (_unsealed(server, one.hello) for one in unread if one.remembers))
    for content in sorted(records, key=lambda content: -content["number"]):
        _catch_up(server, content)
    for member in unread:
        member.record_is_read = True
        member.hello.recovery_list.clear()  # it may be large
    with server.ledger.read() as session:
        confirmed = lookup.facts(session).confirmed
        server.lists.refresh(session)
        # While it catches up, the clients' lists still know more.
        ready = lookup.last_request_number(session) and not lookup.is_catching_up(session)
        clients.recovery_list = server.lists.recovery if ready else None
    if confirmed is None and _heard_from_quorum(server):
        with server.ledger.write() as session:
            facts = lookup.facts(session)
            facts.confirmed = facts.identity = server.state.new_identity()


def send_records(server: Server) -> None:
    """A record travels with other work where it can. This sends it to those that had none."""
    idle = server.clients.available - server.federation.transport.awaited
    if behind := list(filter(server.clients.lacks_record, idle)):
        server.federation.post(
            dict.fromkeys(behind, Instruction("remember")), server.model.context()
        )


def _heard_from_quorum(server: Server) -> bool:
    remaining = server.clients.known - server.model.context().gone
    return len(remaining & server.clients.online.keys()) >= server.settings.quorum * len(remaining)


def _unsealed(server: Server, hello: Hello) -> Json | None:
    content = server.lists.unsealed(hello.recovery_list) if hello.recovery_list else None
    if hello.recovery_record and not hello.recovery_list:
        cipher = Fernet(base64.urlsafe_b64encode(server.receipts.derived_key(b"memo")))
        with suppress(InvalidToken):
            content = json.loads(zlib.decompress(cipher.decrypt(hello.recovery_record.sealed)))
    if content is None:
        server.events.emit("memo-refused", error="A client's record was not sealed by this server.")
        return None
    for request in content["requests"]:  # a site's list may be from before deadlines
        received = request.get("received_at") or request["submitted_at"]
        request.setdefault("due_at", deadline(received, server.settings.deadline_days))
    return content


def suspect_all(server: Server, facts: Facts) -> None:
    """A ledger from a backup does not know who has been given a model since."""
    facts.recipients = natural_order({*facts.recipients, *server.provisioned})


def _ask_again(session: Session, remembered: list[Json]) -> None:
    """Queue the lost requests that were not served. That nothing was held is signed anew."""
    known = set(session.scalars(select(Request.id))) if remembered else set()
    for request in (one for one in remembered if one["id"] not in known):
        session.add(Request(**{name: request[name] for name in request.keys() - OF_A_RESULT}))


def _catch_up(server: Server, record: Json) -> None:
    with server.ledger.write() as session:
        _ask_again(session, [request for request in record["requests"] if not request["guarantee"]])
        facts = lookup.facts(session)
        entry = session.get(ReceiptEntry, record["number"])
        if record["head"] in ("", *facts.lost_heads, entry and entry.entry["hash"]):
            return
        query = select(Request.id, Request.result).filter_by(status=Status.DONE)
        known = {row.id: row.result.guarantee for row in session.execute(query)}
        served = [request for request in record["requests"] if request["guarantee"]]
        lost = [request for request in served if request["id"] not in known]
        weakened = any(
            request["guarantee"] == "exact" != known.get(request["id"], "exact")
            for request in served
        )
        suspect_all(server, facts)
        facts.lost_heads = [*facts.lost_heads, *record["lost_heads"], record["head"]]
        facts.excluded = [*facts.excluded, *(request["matched"] for request in lost)]
        if lost or weakened:
            # A training that was under way must begin again, from the retrained model.
            training = update(Job).filter_by(kind=JobKind.TRAIN, status=Status.RUNNING)
            session.execute(training.values(status=Status.QUEUED))
            server.model.drop_checkpoints(session)
            lookup.add_job(session, REQUESTER, RetrainJob(recovered=lost, lost_head=record["head"]))
        elif record["purges"] > facts.purges:
            lookup.add_job(session, REQUESTER, PurgeJob(all=True))
        facts.purges = max(facts.purges, record["purges"])
    server.events.emit("catching-up", head=record["head"], requests=[r["id"] for r in lost])
