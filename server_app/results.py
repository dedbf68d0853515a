"""The result documents that `run`, `status` and `summary.json` share."""

import json
import time
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.database import Ledger
from server_app.ledger.tables import OPEN, Facts, Job, Json, Request
from server_app.state import State
from unlearning.files import write_file
from unlearning.settings import SCORES, Settings

FORMAT = 1
_DAY = 86_400
_LISTED_JOBS = 20


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def stored_settings(session: Session) -> Settings:
    return Settings.model_validate(lookup.facts(session).settings)


def is_open(request: Request) -> bool:
    """Whether its deadline still runs: until every copy is purged."""
    unpurged = request.purged_at is None or bool(request.purge_pending)
    return request.status in OPEN or (request.status == "done" and unpurged)


def undo_until(request: Request, settings: Settings) -> float | None:
    if request.done_at is None or request.purge is not None or settings.undo_hours < 0:
        return None
    return request.done_at + 3600 * settings.undo_hours


def request_document(request: Request, settings: Settings) -> Json:
    running = is_open(request)
    age = (time.time() - request.submitted_at) / _DAY
    unset = ("guarantee", "samples", "model_before", "model_after", "rounds", "seconds")
    return {
        "id": request.id,
        "target": request.shown,
        "client": request.client,
        "requester": request.requester,
        "method": request.method,
        "status": request.status,
        "error": request.error,
        **dict.fromkeys(
            (*unset, "bytes_up", "bytes_down", "flops", "metrics", "audit", "fallback", "note")
        ),
        **request.result,
        "waiting_for": request.waiting_for,
        "submitted_at": timestamp(request.submitted_at),
        "done_at": timestamp(request.done_at),
        "undo_until": timestamp(undo_until(request, settings)),
        "purged_at": timestamp(request.purged_at),
        "purge_pending": request.purge_pending,
        "deadline": timestamp(request.submitted_at + settings.deadline_days * _DAY),
        "deadline_days": settings.deadline_days,
        "age_days": round(age, 2) if running else None,
        "overdue": running and age > settings.deadline_days,
    }


def job_document(job: Job) -> Json:
    return {"id": job.id, "kind": job.kind, "status": job.status, "error": job.error} | {
        name: job.arguments[name]
        for name in ("rounds", "request", "purged", "upgraded", "cost")
        if name in job.arguments
    }


def round_in_words(event: Json) -> str:
    doing = {
        "train": "Training",
        "forget": "Forgetting",
        "compare": "Retraining to compare",
        "retrain": "Retraining",
    }
    phase = "" if event["phase"] in ("train", "replay") else f" ({event['phase']})"
    loss = "" if event["loss"] is None else f", loss {event['loss']:.3f}"
    return (
        f"{doing.get(event['work'], 'Replaying')}{phase}: round {event['round']} of "
        f"{event['rounds']}{loss}, {event['seconds']:.1f} s"
    )


def unfounded(phase: str) -> Json:
    return {
        "format": FORMAT,
        "method": None,
        "phase": phase,
        "model": None,
        "training": None,
        "requests": [],
    }


def summary(session: Session, running: bool, client: str | None = None) -> Json:
    """The whole federation or, for a client, only its own requests."""
    facts = session.get(Facts, 1)
    if facts is None:
        return unfounded("starting" if running else "stopped")
    settings = stored_settings(session)
    version = lookup.current_version(session)
    busy = session.scalar(select(Job.kind).filter_by(status="running"))
    phase = "training" if busy == "train" or not version else "forgetting" if busy else "idle"
    query = select(Request).order_by(Request.number)
    requests = session.scalars(query if client is None else query.filter_by(client=client))
    jobs = select(Job).where(Job.kind != "forget").order_by(Job.number.desc()).limit(_LISTED_JOBS)
    head = lookup.receipt_head(session)
    return {
        "format": FORMAT,
        "method": settings.method,
        "phase": phase if running else "stopped",
        "model": version and version.digest,
        "task": settings.task,
        "score": SCORES[settings.task],
        "classes": list(settings.class_names),
        "clients": facts.clients if client is None else [client],
        "training": facts.training,
        "requests": [request_document(request, settings) for request in requests],
        "jobs": [job_document(job) for job in session.scalars(jobs)] if client is None else [],
        "receipt_head": head and head["hash"],
        "catching_up": lookup.is_catching_up(session),
    }


def write_summary(state: State, ledger: Ledger, running: bool) -> Json:
    with ledger.read() as session:
        document = summary(session, running)
    write_file(state.summary, json.dumps(document, indent=2) + "\n")
    return document
