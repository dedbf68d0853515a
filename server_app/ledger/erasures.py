"""Whether data has left the model since it was exported."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.tables import ReceiptEntry, Request
from unlearning.documents import Json, Status


def erasures_since(session: Session, model: str, head: str) -> Json:
    """For an export with this digest, made when the chain of receipts had this head, if any."""
    version = lookup.required_version(session)
    is_known = not lookup.is_catching_up(session)
    number = lookup.entry_number(session, head) if head else 0
    is_current = is_known and model == version.digest
    can_count = model and is_known and not is_current and number is not None
    erasures = _served_after(session, number or 0) if can_count else None
    return {
        "format": 1,
        "model": version.digest,
        "current": is_current,
        "erasures": 0 if is_current else erasures,
        "outdated": not is_current and erasures != 0,
    }


def _served_after(session: Session, number: int) -> int:
    """The requests that have changed the model since that entry, and were not undone."""
    before, after, event = (
        func.json_extract(ReceiptEntry.entry, f"$.content.{name}")
        for name in ("model_before", "model_after", "event")
    )
    changed = (event == "upgraded") | (event == "recovered") | (before != after)
    served = select(ReceiptEntry.request).where(ReceiptEntry.number > number, changed)
    query = select(func.count()).select_from(Request).where(Request.id.in_(served))
    return session.scalar(query.where(Request.status == Status.DONE)) or 0
