"""What needs attention: the requests that are due, and the sites that hold some up."""

import time
from collections import defaultdict

from sqlalchemy import func, select, true
from sqlalchemy.orm import Session

from server_app.ledger import documents, lookup, paging
from server_app.ledger.standing import DAY
from server_app.ledger.tables import Request
from unlearning.protocol.documents import Json, Status
from unlearning.settings import Settings

SOON_DAYS = 7
_LISTED = 10


def due(session: Session, settings: Settings, client: str | None) -> Json:
    visible = paging.of_client(client)
    count = paging.count
    soon = Request.due_at < time.time() + SOON_DAYS * DAY
    counts = {o: count(session, *visible, paging.matching(o)) for o in ("open", "fault")}
    query = select(Request).where(*visible, lookup.IS_DUE).order_by(Request.due_at).limit(_LISTED)
    return {
        "counts": counts | {"soon_or_late": count(session, *visible, lookup.IS_DUE, soon)},
        "due": [documents.request_document(one, settings) for one in session.scalars(query)],
    }


def blocked(session: Session, client: str | None) -> Json:
    """By site: the requests that wait for its answer, and for its purge."""
    kinds = {
        "answer": (Request.waiting_for, Request.status == Status.WAITING),
        "purge": (Request.purge_pending, lookup.IS_UNCONFIRMED & Request.purged_at.is_not(None)),
    }
    # With the bare column, SQLite would go through all of that client's requests.
    visible = [] if client is None else [func.coalesce(Request.client, "") == client]
    found: dict[str, Json] = defaultdict(dict)
    for kind, (sites, condition) in kinds.items():
        site = func.json_each(sites).table_valued("value")
        pairs = select(site.c.value).select_from(Request).join(site, true())
        pairs = pairs.where(condition, *visible)
        for name, count in session.execute(pairs.add_columns(func.count()).group_by(site.c.value)):
            first = pairs.where(site.c.value == name).order_by(Request.number).limit(_LISTED)
            listed = session.execute(first.with_only_columns(Request.id, Request.reference))
            found[name][kind] = {"count": count, "requests": [row._asdict() for row in listed]}
    return dict(found)
