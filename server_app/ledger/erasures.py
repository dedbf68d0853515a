"""Whether an exported copy has learnt from data that was forgotten after it was taken."""

from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.records import Result
from server_app.ledger.tables import Publication, ReceiptEntry, Request, Version
from unlearning.protocol.documents import Json, Status

_EVENT = func.json_extract(ReceiptEntry.entry, "$.content.event")


def note_publication(session: Session, version: Version) -> None:
    """At the end of the transaction that made it the current model."""
    head = lookup.receipt_head(session)
    entry = head["number"] if head else 0
    session.merge(Publication(digest=version.digest, entry=entry, rounds=version.rounds))


def erasures_since(session: Session, model: str, head: str) -> Json:
    """For an export with this digest, made when the chain of receipts had this head, if any."""
    if lookup.model(session).retired_at:
        outdated = {"model": None, "current": False, "erasures": None, "outdated": True}
        return {"format": 1, **outdated, "retired": True}
    version = lookup.required_version(session)
    is_known = not lookup.is_catching_up(session)
    number = lookup.entry_number(session, head) if head else 0
    is_current = is_known and model == version.digest
    can_count = model and is_known and not is_current and number is not None
    erasures = _held_by_copy(session, model, number or 0) if can_count else None
    return {
        "format": 1,
        "model": version.digest,
        "current": is_current,
        "erasures": 0 if is_current else erasures,
        "outdated": not is_current and erasures != 0,
    }


def _held_by_copy(session: Session, model: str, entry: int) -> int | None:
    """The requests served since that entry whose rows the copy had. None if that is not known."""
    earlier = select(Publication.rounds).where(Publication.digest == model)
    earlier = earlier.where(Publication.entry <= entry).order_by(Publication.entry.desc())
    rounds = session.scalar(earlier.limit(1))
    is_own = lookup.MODEL_OF_ENTRY.is_(lookup.model_name(session))
    results = session.scalars(_served_since(entry, is_own)).all()
    count = sum(_was_learnt(result, rounds) for result in results)
    narrowed = select(ReceiptEntry.number).where(ReceiptEntry.number > entry, _EVENT == "narrowed")
    if not count and session.scalar(narrowed.where(is_own).limit(1)):
        count = 1  # its recipe has something of their rows
    # A copy from a past that a restore has cut off may have rows that this model never had.
    return None if rounds is None and results and not count else count


def _served_since(entry: int, is_own: ColumnElement[bool]) -> Select[Result]:
    """Of the requests that stand, and that were not exact at that entry."""
    guarantee = func.json_extract(ReceiptEntry.entry, "$.content.guarantee")
    events = ("forgotten", "replayed", "upgraded", "recovered", "nothing-held")
    is_serving = _EVENT.in_(events) & is_own
    changed = select(ReceiptEntry.request).where(ReceiptEntry.number > entry, is_serving)
    then = select(guarantee).where(ReceiptEntry.request == Request.id, is_serving)
    then = then.where(ReceiptEntry.number <= entry).order_by(ReceiptEntry.number.desc()).limit(1)
    return select(Request.result).where(
        Request.id.in_(changed),
        Request.status.in_((Status.DONE, Status.NOTHING_HELD)),
        then.scalar_subquery().is_distinct_from("exact"),
    )


def _was_learnt(result: Result, rounds: int | None) -> bool:
    """Whether a model that was trained for so many rounds had rows of this request."""
    if result.samples:
        return rounds is None or result.first_round <= rounds
    # Its rows may have been uncounted, or counted for an earlier request that left them in.
    was_inexact = result.guarantee not in (None, "exact") or bool(result.upgraded_from)
    return result.uncounted or result.rebuilt or was_inexact
