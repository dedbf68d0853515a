"""The result documents that `run`, `status` and `summary.json` share."""

import json
import time
from collections.abc import Callable, Sequence

from sqlalchemy import JSON, func, select
from sqlalchemy.orm import Session, object_session

from server_app.ledger import lookup, paging, privacy
from server_app.ledger.database import Ledger
from server_app.ledger.models import scope
from server_app.ledger.models.parts import parts_of
from server_app.ledger.paging import Page
from server_app.ledger.records import JobKind
from server_app.ledger.schemas import JobDocument, Phase, RequestDocument, Summary
from server_app.ledger.standing import (
    DAY,
    batch_due,
    days_allowed,
    deadline_runs,
    is_erased,
    is_erasure_overdue,
    is_late,
    received,
    timestamp,
)
from server_app.ledger.tables import DEPARTED, WRITTEN_OFF, Facts, Job, Request
from server_app.ledger.tree import tree_head
from server_app.state import State
from unlearning.errors import listing
from unlearning.io.files import write_file
from unlearning.protocol.advice import command, with_model, with_options
from unlearning.protocol.documents import DEFAULT_MODEL, Json, Status
from unlearning.protocol.targets import natural_order
from unlearning.settings import SCORES, Settings

FORMAT = 1
_LISTED_JOBS = 20
_INTERNAL = {
    "requests",
    "published",
    "recovered",
    "lost_head",
    "all",
    "through",
    "begun",
}  # of a job
_OF_REQUESTS = {"purged", "upgraded", "written_off"}  # a job's lists
_UNTIL_SERVED = (  # these fields of a result are null, and the others absent
    *("guarantee", "samples", "model_before", "model_after", "rounds", "seconds", "bytes_up"),
    *("bytes_down", "flops", "metrics", "audit", "fallback", "note"),
    *("near_matches", "same_content", "without_subject"),  # null also where they were not counted
)
_UNPURGED = {WRITTEN_OFF: "was written off", DEPARTED: "has left"}


def unpurged_in_words(request: Request) -> list[str]:
    """Any site in the request's scope may have had its rows, since a departed one is not asked."""
    groups: dict[tuple[str, str], list[str]] = {}
    for client, why in request.unpurged.items():
        kept = "a copy of an earlier model"
        if why == WRITTEN_OFF or request.taken.reaches(client):
            kept = f"cached rows of this data, or {kept}"
        groups.setdefault((_UNPURGED[why], kept), []).append(client)
    return [
        f"No purge was confirmed by client {listing(clients)}, which {cause}. It may keep {kept}."
        for (cause, kept), clients in groups.items()
    ]


def advice(request: Request) -> str | None:
    """What would bring a request closer to its end, apart from time."""
    lines = []
    if request.outstanding:
        counts = "It counts as not erased until a request for the same is served."
        lines.append(f"{counts} If it was a slip, withdraw it: {command('cancel', request.id)}")
    if request.status == Status.DONE and request.result.guarantee != "exact":
        lines.append(f"It is not erased. To erase it: {command('retrain')}")
    if request.unfollowed and not request.purge_pending:
        lines.append(request.unfollowed)
    for client in request.purge_pending[:_LISTED_JOBS] if request.purged_at else ():
        never = f"If client {client} will never purge, write it off: {command('write-off', client)}"
        lines.append(never)
    return "\n".join(lines) or None


def undo_until(request: Request, settings: Settings) -> float | None:
    if request.done_at is None or request.purge is not None or settings.undo_hours < 0:
        return None
    return request.done_at + 3600 * settings.undo_hours


def request_document(request: Request, settings: Settings) -> Json:
    """With several models, the session that it has decides whether it stands for all its parts."""
    session = object_session(request)
    if session is None or not scope.has_several(session):
        return part_document(request, settings)
    parts = {one.model_name: part_document(one, settings) for one in parts_of(request)}
    document = parts[request.model_name]
    return document if scope.model_of(session) else document | {"models": parts}


def part_document(request: Request, settings: Settings) -> Json:
    session = object_session(request)
    if session is None or not scope.has_several(session):
        return _part_document(request, settings)
    document = _part_document(request, lookup.settings(session, request.model_name))
    return _naming_model(document, request.model_name)


def _naming_model(document: Json, model: str) -> Json:
    advised = (name for name in ("error", "advice") if document.get(name))
    return document | {name: with_model(document[name], model) for name in advised}


def _part_document(request: Request, settings: Settings) -> Json:
    running = deadline_runs(request)
    age = max(time.time() - received(request), 0) / DAY
    document = RequestDocument(
        id=request.id,
        case=request.case_id,
        model_name=request.model_name or DEFAULT_MODEL,
        reference=request.reference,
        target=request.shown,
        client=request.client,
        requester=request.requester,
        method=request.method,
        status=request.status,
        error=request.error,
        nothing_held=request.status == Status.NOTHING_HELD,
        waiting_for=request.waiting_for,
        purge_pending=request.purge_pending,
        received_at=timestamp(received(request)),
        submitted_at=timestamp(request.submitted_at),
        done_at=timestamp(request.done_at),
        undo_until=timestamp(undo_until(request, settings)),
        purged_at=timestamp(request.purged_at),
        deadline=timestamp(request.due_at),
        deadline_days=days_allowed(request),
        age_days=round(age, 2) if running else None,
        overdue=running and is_late(request),
        erased=is_erased(request),
        erasure_overdue=is_erasure_overdue(request),
        unconfirmed=[*request.result.unconfirmed, *unpurged_in_words(request)],
        advice=advice(request),
        score=SCORES[settings.task],
    ).stored()
    if request.status == Status.QUEUED and settings.batch_seconds and not request.is_lookup:
        document["batch_due"] = timestamp(batch_due(request, settings))
    # The first operand puts the id first, and the last one gives `unconfirmed` in full.
    return document | dict.fromkeys(_UNTIL_SERVED) | request.result.stored() | document


def job_document(job: Job) -> Json:
    """Its lists of requests are those of all its parts."""
    shown = {name: value for name, value in job.arguments.items() if name not in _INTERNAL}
    parts = parts_of(job)
    for name in shown.keys() & _OF_REQUESTS:
        shown[name] = [*dict.fromkeys(r for one in parts for r in one.arguments.get(name) or ())]
    stated: Json = {"id": job.id, "kind": job.kind, "status": job.status, "error": job.error}
    document = JobDocument(**stated, model_name=job.model_name, **shown).stored()
    is_first = job.model_name == DEFAULT_MODEL
    return document if is_first else _naming_model(document, job.model_name)


def round_in_words(event: Json) -> str:
    doing = {
        "train": "Training",
        "forget": "Forgetting",
        "compare": "Retraining to compare",
        "retrain": "Retraining",
    }
    phase = "" if event["phase"] in ("train", "replay") else f" ({event['phase']})"
    loss = "" if event["loss"] is None else f", loss {event['loss']:.3f}"
    model = f" the model {event['model_name']}" if "model_name" in event else ""
    model = f" in{model}" if model and event["work"] == "forget" else model
    return (
        f"{doing.get(event['work'], 'Replaying')}{model}{phase}: round {event['round']} of "
        f"{event['rounds']}{loss}, {event['seconds']:.1f} s"
    )


def uninitialised(phase: Phase) -> Json:
    empty = Summary(format=FORMAT, method=None, phase=phase, model=None, training=None, requests=[])
    return empty.stored()


def summary(
    session: Session,
    running: bool,
    client: str | None = None,
    page: Page | None = None,
    secret: bytes = b"",
) -> Json:
    """The whole federation or, for a client, only its own requests. `secret` finds subjects."""
    document = outline(session, running, client, brief=page is not None)
    if not document["method"]:
        return document
    settings = lookup.settings(session)
    visible = paging.of_client(client)
    requests, total, more = _requests(session, client, page, secret)
    return document | {
        "requests": [request_document(request, settings) for request in requests],
        "total": total,
        "next": more,
        "not_erased": paging.count(session, *visible, paging.matching("not-erased")),
        "erasure_overdue": paging.count(session, *visible, paging.matching("overdue")),
    }


def outline(session: Session, running: bool, client: str | None, brief: bool = True) -> Json:
    """The federation, without its requests and their counts."""
    if session.get(Facts, 1) is None:
        return uninitialised("starting" if running else "stopped")
    settings = lookup.settings(session)
    version = lookup.current_version(session)
    model = lookup.model(session)
    busy = session.scalar(select(Job.kind).filter_by(status=Status.RUNNING))
    is_new = not (version or model.retired_at)
    working: Phase = "forgetting" if busy else "idle"
    phase: Phase = "training" if busy == JobKind.TRAIN or is_new else working
    every = lookup.models(session)
    seen = [model] if scope.model_of(session) else every
    head = lookup.receipt_head(session)
    evaluation = lookup.evaluation(session)
    return Summary(
        format=FORMAT,
        method=settings.method,
        phase=phase if running else "stopped",
        model=version.digest if version else None,
        task=settings.task,
        score=SCORES[settings.task],
        classes=list(settings.class_names),
        forgotten_classes=[
            c for c in lookup.forgotten_classes(session) if c in settings.class_names
        ],
        test_score=version.score if version else None,
        evaluation=evaluation and {name: evaluation[name] for name in ("figures", "notes")},
        reading={
            "version": settings.reading,
            "settings": settings.stated(),
            "features": list(settings.features),
        },
        clients=natural_order({c for one in seen for c in one.clients}) if not client else [client],
        training=model.training,
        requests=[],
        written_off=sorted({c for one in seen for c in one.written_off}) if not client else [],
        model_name=model.name,
        models=[one.name for one in every if not one.retired_at],
        jobs=_latest_jobs(session, brief) if client is None else [],
        receipt_head=head["hash"] if head else None,
        tree_head=tree_head(session, head["number"]) if head else None,
        catching_up=lookup.is_catching_up(session),
        privacy=privacy.of_federation(session, settings, version, client),
        server_sees=privacy.seen_by_server(settings),
    ).stored()


def _latest_jobs(session: Session, brief: bool) -> list[Json]:
    """If `brief`, without their lists of requests, which may be as long as the history."""
    lists = ("$.purged", "$.upgraded", "$.written_off", "$.recovered") if brief else ()
    arguments = func.json_remove(Job.arguments, *lists, type_=JSON).label("arguments")
    query = select(Job.id, Job.model_name, Job.kind, Job.status, Job.error, arguments)
    query = query.where(lookup.IS_LISTED_JOB)
    rows = session.execute(query.order_by(Job.number.desc()).limit(_LISTED_JOBS))
    return [job_document(Job(**row._asdict())) for row in rows]


def _requests(
    session: Session, client: str | None, page: Page | None, secret: bytes
) -> tuple[Sequence[Request], int, str | None]:
    """Oldest first; with how many match in all, and the `before` of the next page."""
    visible = paging.of_client(client)
    if page is None:
        found = session.scalars(select(Request).where(*visible).order_by(Request.number)).all()
        return found, len(found), None
    conditions = [*visible, *page.conditions(secret)]
    found, more = paging.one_page(session, page, conditions)
    return found, paging.count(session, *conditions), more


def write_summary(
    state: State, ledger: Ledger, running: bool, interrupted: Callable[[], bool] = bool
) -> Json | None:
    """It reads the requests page by page, and gives up as soon as it is `interrupted`."""
    options = ["--state", str(state.directory)]
    lines = list[str]()
    with ledger.read() as session:
        document = summary(session, running, page=Page(1))
        requests = list[Json]()
        if document["method"]:
            document["jobs"] = _latest_jobs(session, brief=False)
        settings = lookup.settings(session) if document["method"] else Settings.model_construct()
        query = select(Request).order_by(Request.number).execution_options(yield_per=100)
        for stored in session.scalars(query):
            if interrupted():
                return None
            requests.append(request := request_document(stored, settings))
            advised = {name: request[name] for name in ("error", "advice") if request[name]}
            request |= {name: with_options(text, options) for name, text in advised.items()}
            lines.append(json.dumps(request))
    document = {name: value for name, value in document.items() if name != "requests"}
    document |= {"next": None} if "next" in document else {}
    start = json.dumps(document, indent=2).removesuffix("\n}")
    listed = ",\n    ".join(lines)
    write_file(state.summary, f'{start},\n  "requests": [\n    {listed}\n  ]\n}}\n')
    return document | {"requests": requests}
