"""The register of requests, as CSV."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.ledger import documents, lookup, paging
from server_app.ledger.paging import Page
from server_app.ledger.tables import Request
from unlearning.io.csv_out import csv_text
from unlearning.protocol.documents import Json

COLUMNS = (
    *("id", "reference", "target", "client", "requester", "received_at", "deadline", "status"),
    *("nothing_held", "erased", "erasure_overdue", "guarantee", "method", "samples", "unmatched"),
    *("near_matches", "without_subject", "submitted_at", "done_at", "purged_at", "case"),
    "model_name",
)


def register(session: Session, page: Page, client: str | None, secret: bytes) -> Json:
    """All that match, whatever the page's limit."""
    settings = lookup.settings(session)
    query = select(Request).where(*paging.of_client(client), *page.conditions(secret))
    count = 0

    def lines() -> Iterator[list[object]]:
        nonlocal count
        yield list(COLUMNS)
        for request in session.scalars(
            query.order_by(Request.number).execution_options(yield_per=500)
        ):
            count += 1
            document = documents.part_document(request, settings)
            yield [document.get(name) for name in COLUMNS]

    text = "\ufeff" + csv_text(lines())  # without the mark, Excel takes another encoding
    return {"format": 1, "csv": text, "requests": count}
