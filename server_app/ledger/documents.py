"""The result documents that `run`, `status` and `summary.json` share."""

import json
import time
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.database import Ledger
from server_app.ledger.records import JobKind
from server_app.ledger.schemas import JobDocument, Phase, RequestDocument, Summary
from server_app.ledger.tables import Facts, Job, Request
from server_app.state import State
from unlearning.advice import command, with_options
from unlearning.documents import OPEN, Json, Status
from unlearning.errors import listing
from unlearning.io.files import write_file
from unlearning.settings import SCORES, Settings

FORMAT = 1
_DAY = 86_400
_LISTED_JOBS = 20
_INTERNAL = {"requests", "published", "recovered", "lost_head", "all", "begun"}  # of a job
_UNTIL_SERVED = (  # these fields of a result are null, and the others absent
    *("guarantee", "samples", "model_before", "model_after", "rounds", "seconds", "bytes_up"),
    *("bytes_down", "flops", "metrics", "audit", "fallback", "note"),
)
# Why no purge is awaited from a client, which may still hold something.
WRITTEN_OFF, DEPARTED = "written-off", "departed"
_UNPURGED = {
    WRITTEN_OFF: "No purge was confirmed by client {}, which was written off. It may keep cached "
    "rows of this data, or a copy of an earlier model.",
    DEPARTED: "No purge was confirmed by client {}, which has left. It may keep a copy of an "
    "earlier model.",
}


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def stored_settings(session: Session) -> Settings:
    return Settings.model_validate(lookup.facts(session).settings)


def is_open(request: Request) -> bool:
    """Whether its deadline still runs: until every copy is purged."""
    unpurged = request.purged_at is None or bool(request.purge_pending)
    return request.status in OPEN or (request.status == Status.DONE and unpurged)


def is_erased(request: Request) -> bool:
    """Whether the result is exact, and no earlier model or cache with its data is left."""
    return (
        request.status == Status.DONE
        and request.result.guarantee == "exact"
        and not is_open(request)
        and request.exact_from is None
        and WRITTEN_OFF not in request.unpurged.values()
    )


def is_unerased(request: Request) -> bool:
    return request.status in (*OPEN, Status.DONE) and not is_erased(request)


def is_erasure_overdue(request: Request, settings: Settings) -> bool:
    """A write-off ends the wait, since nothing more can be done."""
    exact = request.result.guarantee == "exact" and request.exact_from is None
    late = time.time() - request.submitted_at > settings.deadline_days * _DAY
    return late and is_unerased(request) and (is_open(request) or not exact)


def unpurged_in_words(request: Request) -> list[str]:
    by_cause = {why: [c for c, own in request.unpurged.items() if own == why] for why in _UNPURGED}
    return [_UNPURGED[why].format(listing(clients)) for why, clients in by_cause.items() if clients]


def _advice(request: Request) -> str | None:
    """What would bring a served request closer to being erased, apart from time."""
    lines = []
    if request.status == Status.DONE and request.result.guarantee != "exact":
        lines.append(f"It is not erased. To erase it: {command('retrain')}")
    for client in request.purge_pending[:_LISTED_JOBS] if request.purged_at else ():
        never = f"If client {client} will never purge, write it off: {command('write-off', client)}"
        lines.append(never)
    return "\n".join(lines) or None


def undo_until(request: Request, settings: Settings) -> float | None:
    if request.done_at is None or request.purge is not None or settings.undo_hours < 0:
        return None
    return request.done_at + 3600 * settings.undo_hours


def request_document(request: Request, settings: Settings) -> Json:
    running, age = is_open(request), (time.time() - request.submitted_at) / _DAY
    document = RequestDocument(
        id=request.id,
        target=request.shown,
        client=request.client,
        requester=request.requester,
        method=request.method,
        status=request.status,
        error=request.error,
        waiting_for=request.waiting_for,
        purge_pending=request.purge_pending,
        submitted_at=timestamp(request.submitted_at),
        done_at=timestamp(request.done_at),
        undo_until=timestamp(undo_until(request, settings)),
        purged_at=timestamp(request.purged_at),
        deadline=timestamp(request.submitted_at + settings.deadline_days * _DAY),
        deadline_days=settings.deadline_days,
        age_days=round(age, 2) if running else None,
        overdue=running and age > settings.deadline_days,
        erased=is_erased(request),
        erasure_overdue=is_erasure_overdue(request, settings),
        unconfirmed=[*request.result.unconfirmed, *unpurged_in_words(request)],
        advice=_advice(request),
    ).stored()
    # The first operand puts the id first, and the last one gives `unconfirmed` in full.
    return document | dict.fromkeys(_UNTIL_SERVED) | request.result.stored() | document


def job_document(job: Job) -> Json:
    shown = {name: value for name, value in job.arguments.items() if name not in _INTERNAL}
    document = JobDocument(id=job.id, kind=job.kind, status=job.status, error=job.error, **shown)
    return document.stored()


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


def uninitialised(phase: Phase) -> Json:
    empty = Summary(format=FORMAT, method=None, phase=phase, model=None, training=None, requests=[])
    return empty.stored()


def summary(session: Session, running: bool, client: str | None = None) -> Json:
    """The whole federation or, for a client, only its own requests."""
    facts = session.get(Facts, 1)
    if facts is None:
        return uninitialised("starting" if running else "stopped")
    settings = stored_settings(session)
    version = lookup.current_version(session)
    busy = session.scalar(select(Job.kind).filter_by(status=Status.RUNNING))
    working: Phase = "forgetting" if busy else "idle"
    phase: Phase = "training" if busy == JobKind.TRAIN or not version else working
    query = select(Request).order_by(Request.number)
    requests = session.scalars(query if client is None else query.filter_by(client=client)).all()
    jobs = select(Job).where(Job.kind != JobKind.FORGET)
    jobs = jobs.order_by(Job.number.desc()).limit(_LISTED_JOBS)
    head = lookup.receipt_head(session)
    return Summary(
        format=FORMAT,
        method=settings.method,
        phase=phase if running else "stopped",
        model=version.digest if version else None,
        task=settings.task,
        score=SCORES[settings.task],
        classes=list(settings.class_names),
        clients=facts.clients if client is None else [client],
        training=facts.training,
        requests=[request_document(request, settings) for request in requests],
        not_erased=sum(map(is_unerased, requests)),
        erasure_overdue=sum(is_erasure_overdue(request, settings) for request in requests),
        written_off=facts.written_off if client is None else [],
        jobs=[job_document(job) for job in session.scalars(jobs)] if client is None else [],
        receipt_head=head["hash"] if head else None,
        catching_up=lookup.is_catching_up(session),
    ).stored()


def write_summary(state: State, ledger: Ledger, running: bool) -> Json:
    with ledger.read() as session:
        document = summary(session, running)
    options = ["--state", str(state.directory)]
    for request in document["requests"]:
        advised = {name: request[name] for name in ("error", "advice") if request[name]}
        request |= {name: with_options(text, options) for name, text in advised.items()}
    write_file(state.summary, json.dumps(document, indent=2) + "\n")
    return document
