"""Questions that several parts of the server ask of the ledger."""

import itertools
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    String,
    cast,
    func,
    literal_column,
    select,
    true,
    tuple_,
)
from sqlalchemy.orm import Session, aliased, undefer

from server_app.ledger.models import scope
from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.records import JOBS, JobData, JobKind, UndoJob
from server_app.ledger.standing import DUE, UNERASED, Standing
from server_app.ledger.tables import (
    Case,
    Checkpoint,
    Facts,
    Job,
    ModelFacts,
    ReceiptEntry,
    Request,
    Version,
    new_id,
)
from unlearning.errors import InputError, NotFound, listing
from unlearning.protocol.documents import DEFAULT_MODEL, MAX_MODELS, Json, Status
from unlearning.protocol.evaluations import for_site
from unlearning.protocol.targets import DELETED, natural_order
from unlearning.settings import Recipe, Settings


def condition(sql: str) -> ColumnElement[bool]:
    """SQLite uses a partial index only for a condition that is written just as the index has it."""
    return literal_column(f"({sql})")


def _stands(standings: Sequence[Standing]) -> ColumnElement[bool]:
    """Without CASE, SQLite would take the list apart and pass the index by."""
    listed = ", ".join(f"'{one}'" for one in standings)
    return condition(f"CASE WHEN standing IN ({listed}) THEN 1 ELSE 0 END = 1")


IS_INEXACT = condition("json_extract(result, '$.guarantee') != 'exact'")
# Joined, the two are `[]{}` if both are empty. A partial index has this very expression.
IS_UNCONFIRMED = condition("purge_pending || unpurged != '[]{}'")
IS_DUE = _stands(DUE)
IS_UNERASED = _stands(UNERASED)
IS_LISTED_JOB = condition("kind != 'forget'")
MODEL_OF_ENTRY = func.coalesce(
    func.json_extract(ReceiptEntry.entry, "$.content.model_name"), DEFAULT_MODEL
)
NO_PURGE = 0  # in place of a purge's number, for a client that only a site's memory says has left


def facts(session: Session) -> Facts:
    found = session.info["facts"] = session.get_one(Facts, 1)  # unheld, it would be read each time
    return found


def models(session: Session) -> list[ModelFacts]:
    """In the order of their adding, with the retired ones."""
    return list(session.scalars(select(ModelFacts).order_by(ModelFacts.added_at, ModelFacts.name)))


def live_models(session: Session) -> list[ModelFacts]:
    return [one for one in models(session) if not one.retired_at]


def model_name(session: Session) -> str:
    """That of the session's model. For the register it is the first that is not retired."""
    if (name := scope.model_of(session)) or not scope.has_several(session):
        return name or DEFAULT_MODEL
    return next((one.name for one in live_models(session)), DEFAULT_MODEL)


def model(session: Session, name: str = "") -> ModelFacts:
    return session.get_one(ModelFacts, name or model_name(session))


def chosen_model(session: Session, name: str, may_be_retired: bool = False) -> str:
    """The one that a caller means. No name means the first model, or else the only one."""
    known = {one.name: one for one in models(session)} if name or scope.has_several(session) else {}
    live = [one.name for one in known.values() if not one.retired_at]
    if not name and (not known or DEFAULT_MODEL in live):
        return DEFAULT_MODEL
    if not name and len(live) == 1:
        return live[0]
    choice = f"The models are: {listing(live, MAX_MODELS) or 'none'}."
    if not name:
        raise InputError(f"Say which model is meant, with --model NAME. {choice}")
    if name not in known:
        raise NotFound(f"There is no model {name[:40]!r}. {choice}")
    if name not in live and not may_be_retired:
        raise InputError(f"The model {name} is retired. {choice}")
    return name


def clients(session: Session) -> list[str]:
    """Those that have joined any model."""
    return natural_order({client for one in models(session) for client in one.clients})


def stored_settings(session: Session, name: str = "") -> Json:
    """The federation's, with the model's own."""
    return facts(session).settings | model(session, name).recipe


def settings(session: Session, name: str = "") -> Settings:
    """A session checks them once for each model."""
    key = "settings", name or model_name(session)
    if key not in session.info:
        session.info[key] = Settings.model_validate(stored_settings(session, name))
    found: Settings = session.info[key]
    return found


def store_settings(session: Session, stored: Json) -> None:
    """An added model keeps the settings that it was given, and changes none of the others."""
    own = model(session)
    its_own = {field.alias for field in Recipe.model_fields.values()} | own.recipe.keys()
    own.recipe = {key: stored[key] for key in stored if key in its_own}
    if own.name == DEFAULT_MODEL:
        facts(session).settings = {key: stored[key] for key in stored if key not in its_own}
    for key in [key for key in session.info if key[0] == "settings"]:
        del session.info[key]


def _versions(session: Session) -> Select[Version]:
    return select(Version).filter_by(model_name=model_name(session))


def versions(session: Session) -> list[Version]:
    return list(session.scalars(_versions(session).order_by(Version.number)))


def current_version(session: Session) -> Version | None:
    return session.scalar(_versions(session).order_by(Version.number.desc()).limit(1))


def required_version(session: Session) -> Version:
    if (version := current_version(session)) is None:
        raise InputError("There is no model yet. Wait for the first training to end.")
    return version


def last_versions(session: Session, count: int) -> list[Version]:
    latest = _versions(session).order_by(Version.number.desc()).limit(count)
    return list(session.scalars(latest))[::-1]


def version_before(session: Session, ids: Sequence[str]) -> Version | None:
    """The last one that had the data of all these requests, unless a purge has taken it."""
    steps = itertools.pairwise(versions(session))
    return next((before for before, after in steps if set(after.requests) & set(ids)), None)


def checkpointed_rounds(session: Session) -> list[list[str]]:
    return list(itertools.chain(*session.scalars(select(Checkpoint.answered))))


def request(session: Session, request_id: str) -> Request:
    found = session.scalar(select(Request).filter_by(id=request_id))
    if found is None:
        raise NotFound(f"There is no request {request_id[:40]!r}. `fedforget status` lists them.")
    return found


def case(session: Session, name: str) -> Case:
    """By its own id, or by that of any of its requests."""
    of_request = select(Request.case_id).filter_by(id=name).scalar_subquery()
    found = session.scalar(select(Case).where(Case.id == func.coalesce(of_request, name)))
    if found is None:
        raise NotFound(f"There is no case {name[:40]!r}. `fedforget case list` lists them.")
    return found


def requests(session: Session, ids: Sequence[str]) -> list[Request]:
    query = select(Request).where(Request.id.in_(ids)).order_by(Request.number)
    return list(session.scalars(query.options(undefer(Request.target))))


def requests_with(session: Session, *statuses: Status) -> list[Request]:
    query = select(Request).where(Request.status.in_(statuses)).order_by(Request.number)
    return list(session.scalars(query))


def targets_with(session: Session, value: str) -> list[Json]:
    query = select(Request.target).where(cast(Request.target, String).contains(value))
    return list(session.scalars(query.order_by(Request.number.desc())))


def inexact(session: Session) -> list[Request]:
    query = select(Request).filter_by(status=Status.DONE).order_by(Request.number)
    return list(session.scalars(query.where(IS_INEXACT)))


def undoable(session: Session) -> list[Request]:
    query = select(Request).filter_by(status=Status.DONE, purged_at=None, purge=None)
    return list(session.scalars(query.order_by(Request.done_at)))


def undoable_through(session: Session, request_id: str) -> Select[Request]:
    """Those that its purge would take along: its own batch and the earlier ones. Or all."""
    query = select(Request).filter_by(status=Status.DONE, purged_at=None, purge=None)
    if not request_id:
        return query
    own = aliased(Version)
    of_own, served = (func.json_each(one.requests).table_valued("value") for one in (own, Version))
    earlier = select(served.c.value, Version.model_name).select_from(own).join(of_own, true())
    earlier = earlier.join(Version, Version.model_name == own.model_name).join(served, true())
    earlier = earlier.where(of_own.c.value == request_id, Version.number <= own.number)
    return query.where(tuple_(Request.id, Request.model_name).in_(earlier))


def can_undo(session: Session) -> bool:
    query = select(Request.id).filter_by(status=Status.DONE, purged_at=None, purge=None)
    return session.scalar(query.limit(1)) is not None


def of_kind(kind: str) -> ColumnElement[bool]:
    return Request.shown.between(f"{kind}:", f"{kind};")  # LIKE would not use the index


def deletions(session: Session) -> list[Request]:
    """The requests for rows that a site has deleted."""
    return list(session.scalars(select(Request).where(of_kind(DELETED))))


def forgotten_classes(session: Session) -> list[str]:
    """Those that were forgotten at every site."""
    query = select(Request.matched, Request.status, Request.client).where(of_kind("class"))
    served = [t for t, status, at in session.execute(query) if status == Status.DONE and not at]
    return sorted({name for target in filter(None, served) for name in target["values"]})


def departed_clients(session: Session) -> dict[str, int]:
    """The clients that were forgotten whole and for good, each with the number of its purge."""
    query = select(Request.matched, Request.purge).where(
        Request.purge.is_not(None), of_kind("client")
    )
    excluded = [(one, NO_PURGE) for one in model(session).excluded if one["kind"] == "client"]
    purged = [*session.execute(query.order_by(Request.purge.desc())), *excluded]
    return {client: number for target, number in purged for client in target["values"]}


def staying_clients(session: Session) -> set[str]:
    """Those that have trained, and have not been forgotten whole."""
    query = select(Request.matched).filter_by(status=Status.DONE).where(of_kind("client"))
    targets = [*filter(None, session.scalars(query)), *model(session).excluded]
    gone = {client for one in targets if one["kind"] == "client" for client in one["values"]}
    return {client for present in model(session).history for client in present} - gone


def last_request_number(session: Session) -> int:
    return session.scalar(select(func.max(Request.number)), execution_options=EVERY_MODEL) or 0


def receipt_head(session: Session) -> Json | None:
    return session.scalar(select(ReceiptEntry.entry).order_by(ReceiptEntry.number.desc()).limit(1))


def first_entry(session: Session, request: Request) -> Json:
    """What the first entry of its receipt says of its model."""
    query = select(ReceiptEntry.entry).filter_by(request=request.id).order_by(ReceiptEntry.number)
    query = query.where(MODEL_OF_ENTRY.is_(request.model_name))
    content: Json = session.scalars(query.limit(1)).one()["content"]
    return content


def entry_number(session: Session, entry_hash: str) -> int | None:
    hashes = literal_column("json_extract(entry, '$.hash')", String)
    return session.scalar(select(ReceiptEntry.number).where(hashes == entry_hash))


def job(session: Session, job_id: str) -> Job | None:
    return session.scalar(select(Job).filter_by(id=job_id))


def open_jobs(session: Session) -> list[Job]:
    query = select(Job).where(Job.status.in_((Status.RUNNING, Status.QUEUED)))
    return list(session.scalars(query.order_by(Job.number)))


def open_undo(session: Session, request_id: str) -> Job | None:
    undoing = (job for job in open_jobs(session) if job.kind == JobKind.UNDO)
    return next((job for job in undoing if job.read(UndoJob).request == request_id), None)


def is_catching_up(session: Session) -> bool:
    """Whether the model still holds data that was forgotten before a restore from a backup."""
    return any(job.recovers for job in open_jobs(session))


def add_job(session: Session, requester: str, data: JobData, models: Sequence[str] = ()) -> Job:
    """For these models, or else for the session's. Returns the first part."""
    shared = {"id": new_id(), "kind": data.kind, "requester": requester}
    last = last_request_number(session)
    parts = [
        Job(**shared, arguments=data.stored(), after_request=last, model_name=name)
        for name in models or [model_name(session)]
    ]
    session.add_all(parts)
    session.flush()
    return parts[0]


def update_job(session: Session, job: Job, status: Status, **fields: Any) -> None:
    """Store its status, and further fields of its kind's `JobData`."""
    stored = session.get_one(Job, job.number)
    stored.arguments = stored.read(JOBS[job.kind]).but(**fields).stored()
    stored.status = status
    stored.error = None if status == Status.DONE else stored.error


def evaluation(session: Session, client: str | None = None) -> Json | None:
    """That of the current model, if it has one."""
    version = current_version(session)
    found = model(session).evaluation if version else None
    return (
        for_site(found, client) if version and found and found["model"] == version.digest else None
    )
