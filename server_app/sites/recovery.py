"""Catching up with the clients, after the state was restored from an old backup.

Each deployed client keeps the recovery list: the head of the receipt chain, and all that has been
forgotten, sealed. A list whose head is not in the chain comes from a past that this ledger lost.
"""

import base64
import json
import time
import zlib
from contextlib import suppress

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.models import lifetime
from server_app.ledger.models.scope import EVERY_MODEL, as_model
from server_app.ledger.records import JobKind, PurgeJob, RetrainJob
from server_app.ledger.standing import deadline
from server_app.ledger.tables import Job, ModelFacts, ReceiptEntry, Request
from server_app.server import Models, Server
from strategies.messaging.context import JobContext
from strategies.messaging.instruction import Instruction
from unlearning.protocol.documents import DEFAULT_MODEL, RETIRE, Json, Status
from unlearning.protocol.headers import Hello
from unlearning.protocol.targets import Target, natural_order

REQUESTER = "recovery"
OF_A_RESULT = {"guarantee", "samples", "misses"}


def synchronise(models: Models) -> None:
    """Learn from the records of clients that have arrived, then give all of them the newest."""
    members = (member for server in models for member in server.clients.online.values())
    unread = [member for member in members if not member.record_is_read]
    records = filter(None, (_unsealed(models, one.hello) for one in unread if one.remembers))
    for content in sorted(records, key=lambda content: -content["number"]):
        _catch_up(models, content)
    for member in unread:
        member.record_is_read = True
        member.hello.recovery_list.clear()  # it may be large
    with models.ledger.read() as session:
        confirmed = lookup.facts(session).confirmed
        models.recovery.refresh(session)
        has_news = lookup.last_request_number(session) or lookup.receipt_head(session)
        # While it catches up, the clients' lists still know more.
        ready = has_news and not lookup.is_catching_up(session)
        models.lead.clients.nodes.recovery_list = models.recovery.shared if ready else None
    if confirmed is None and _heard_from_quorum(models.lead):
        with models.ledger.write() as session:
            facts = lookup.facts(session)
            facts.confirmed = facts.identity = models.state.new_identity()


def send_records(models: Models) -> None:
    """A record travels with other work where it can. This sends it to those that had none."""
    awaited = {client for server in models for client in server.federation.transport.awaited}
    for server in (*models.live, *models):
        if behind := list(filter(server.clients.lacks_record, server.clients.available - awaited)):
            context = JobContext() if server.is_retired else server.model.context()
            server.federation.post(dict.fromkeys(behind, Instruction("remember")), context)
            awaited.update(behind)


def _heard_from_quorum(server: Server) -> bool:
    remaining = server.clients.known - server.model.context().gone
    return len(remaining & server.clients.online.keys()) >= server.settings.quorum * len(remaining)


def _unsealed(models: Models, hello: Hello) -> Json | None:
    server = models.lead
    content = models.recovery.unsealed(hello.recovery_list) if hello.recovery_list else None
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


def suspect_all(models: Models, session: Session) -> None:
    """A ledger from a backup does not know who has been given a model since."""
    for model in lookup.models(session):
        model.recipients = natural_order({*model.recipients, *models.provisioned})


def _ask_again(session: Session, remembered: list[Json]) -> None:
    """Queue those that the ledger has lost. That nothing was held is signed anew."""
    stored = select(Request.id, Request.model_name)
    known = {*session.execute(stored, execution_options=EVERY_MODEL)} if remembered else set()
    for request in (one for one in remembered if (one["id"], _model_of(one)) not in known):
        fields = {name: request[name] for name in request.keys() - OF_A_RESULT}
        stated = {"target": request["matched"], "model_name": DEFAULT_MODEL}
        session.add(Request(**stated | fields))


def _model_of(remembered: Json) -> str:
    name: str = remembered.get("model_name", DEFAULT_MODEL)
    return name


def _catch_up(models: Models, record: Json) -> None:
    with models.ledger.write() as session:
        facts = lookup.facts(session)
        entry = session.get(ReceiptEntry, record["number"])
        is_known = record["head"] in ("", *facts.lost_heads, entry and entry.entry["hash"])
        retired = _retire_lost(models, session, record.get("models", {}))
        requests = [one for one in record["requests"] if one["method"] != RETIRE or _is_of_all(one)]
        # No model's part may be taken for the whole request while another's is missing.
        is_whole = not is_known and "models" in record
        owed = [r for r in requests if not r["guarantee"] or (is_whole and _is_of_all(r))]
        _ask_again(session, owed)
        lost = []
        if not is_known:
            suspect_all(models, session)
            facts.lost_heads = [*facts.lost_heads, *record["lost_heads"], record["head"]]
            for model in lookup.live_models(session):
                with as_model(session, model.name):
                    lost += _catch_up_model(models[model.name], session, record)
    for name in (name for name in retired if name in models):
        models[name].is_retired = True
    if not is_known:
        models.events.emit("catching-up", head=record["head"], requests=[*dict.fromkeys(lost)])


def _is_of_all(remembered: Json) -> bool:
    return Target.from_json(remembered["matched"] or remembered["target"]).concerns_all_models


def _retire_lost(models: Models, session: Session, remembered: Json) -> list[str]:
    """Those that had been retired since the backup, and those that it does not have at all."""
    known = {model.name: model for model in lookup.models(session)}
    ending = []
    for name, one in remembered.items():
        if name not in known:
            models.ledger.expect_several(session)
            sites = natural_order(models.provisioned)
            known[name] = ModelFacts(name=name, recipe={}, base="", added_at=time.time())
            known[name].recipients = sites
            session.add(known[name])
        elif known[name].retired_at or not one["retired"]:
            continue
        lifetime.retire(session, known[name], REQUESTER)
        ending.append(name)
    return ending


def _catch_up_model(server: Server, session: Session, record: Json) -> list[str]:
    """Returns the served requests that it had lost."""
    model = lookup.model(session)
    query = select(Request.id, Request.result).filter_by(status=Status.DONE)
    known = {row.id: row.result.guarantee for row in session.execute(query)}
    served = [
        one for one in record["requests"] if one["guarantee"] and _model_of(one) == model.name
    ]
    lost = [request for request in served if request["id"] not in known]
    weakened = any(
        request["guarantee"] == "exact" != known.get(request["id"], "exact") for request in served
    )
    purges = record.get("models", {DEFAULT_MODEL: record}).get(model.name, {}).get("purges", 0)
    model.excluded = [*model.excluded, *(request["matched"] for request in lost)]
    if lost or weakened:
        # A training that was under way must begin again, from the retrained model.
        training = update(Job).filter_by(kind=JobKind.TRAIN, status=Status.RUNNING)
        session.execute(training.values(status=Status.QUEUED))
        server.model.drop_checkpoints(session)
        lookup.add_job(session, REQUESTER, RetrainJob(recovered=lost, lost_head=record["head"]))
    elif purges > model.purges:
        lookup.add_job(session, REQUESTER, PurgeJob(all=True))
    model.purges = max(model.purges, purges)
    return [request["id"] for request in lost]
