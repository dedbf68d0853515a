"""Questions that several parts of the server ask of the ledger."""

import itertools
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session, undefer

from server_app.ledger.records import JOBS, JobData
from server_app.ledger.tables import Checkpoint, Facts, Job, ReceiptEntry, Request, Version
from unlearning.documents import Json, Status
from unlearning.errors import InputError
from unlearning.targets import DELETED

IS_INEXACT = func.json_extract(Request.result, "$.guarantee") != "exact"


def facts(session: Session) -> Facts:
    return session.get_one(Facts, 1)


def versions(session: Session) -> list[Version]:
    return list(session.scalars(select(Version).order_by(Version.number)))


def current_version(session: Session) -> Version | None:
    return session.scalar(select(Version).order_by(Version.number.desc()).limit(1))


def version_before(session: Session, ids: Sequence[str]) -> Version | None:
    """The last one that had the data of all these requests, unless a purge has taken it."""
    steps = itertools.pairwise(versions(session))
    return next((before for before, after in steps if set(after.requests) & set(ids)), None)


def checkpointed_rounds(session: Session) -> list[list[str]]:
    return list(itertools.chain(*session.scalars(select(Checkpoint.answered))))


def request(session: Session, request_id: str) -> Request:
    found = session.scalar(select(Request).filter_by(id=request_id))
    if found is None:
        raise unknown_request(request_id)
    return found


def unknown_request(request_id: str) -> InputError:
    return InputError(f"There is no request {request_id[:40]!r}. `fedforget status` lists them.")


def requests(session: Session, ids: Sequence[str]) -> list[Request]:
    query = select(Request).where(Request.id.in_(ids)).order_by(Request.number)
    return list(session.scalars(query.options(undefer(Request.target))))


def requests_with(session: Session, *statuses: Status) -> list[Request]:
    query = select(Request).where(Request.status.in_(statuses)).order_by(Request.number)
    return list(session.scalars(query))


def inexact(session: Session) -> list[Request]:
    query = select(Request).filter_by(status=Status.DONE).order_by(Request.number)
    return list(session.scalars(query.where(IS_INEXACT)))


def deletions(session: Session) -> list[Request]:
    """The requests for rows that a site has deleted."""
    return list(session.scalars(select(Request).where(Request.shown.startswith(f"{DELETED}:"))))


def purged_clients(session: Session) -> dict[str, int]:
    """The clients that were forgotten whole and for good, each with the number of its purge."""
    query = select(Request.matched, Request.purge).where(
        Request.purge.is_not(None), Request.shown.startswith("client:")
    )
    excluded = [(target, 0) for target in facts(session).excluded if target["kind"] == "client"]
    purged = [*session.execute(query.order_by(Request.purge.desc())), *excluded]
    return {client: number for target, number in purged for client in target["values"]}


def last_request_number(session: Session) -> int:
    return session.scalar(select(func.max(Request.number))) or 0


def receipt_head(session: Session) -> Json | None:
    return session.scalar(select(ReceiptEntry.entry).order_by(ReceiptEntry.number.desc()).limit(1))


def job(session: Session, job_id: str) -> Job | None:
    return session.scalar(select(Job).filter_by(id=job_id))


def open_jobs(session: Session) -> list[Job]:
    query = select(Job).where(Job.status.in_((Status.RUNNING, Status.QUEUED)))
    return list(session.scalars(query.order_by(Job.number)))


def is_catching_up(session: Session) -> bool:
    """Whether the model still holds data that was forgotten before a restore from a backup."""
    return any(job.recovers for job in open_jobs(session))


def add_job(session: Session, requester: str, data: JobData) -> Job:
    last = last_request_number(session)
    job = Job(kind=data.kind, requester=requester, arguments=data.stored(), after_request=last)
    session.add(job)
    session.flush()
    return job


def update_job(session: Session, job: Job, status: Status, **fields: Any) -> None:
    """Store its status, and further fields of its kind's `JobData`."""
    stored = session.get_one(Job, job.number)
    stored.arguments = stored.read(JOBS[job.kind]).but(**fields).stored()
    stored.status, stored.error = status, None if status == Status.DONE else stored.error
