"""Selecting and counting requests through the ledger's indexes, without reading them all."""

import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, union
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.standing import WITH_COPIES
from server_app.ledger.tables import Request, Subject
from unlearning.errors import InputError, listing
from unlearning.protocol.documents import FILTERS, MAX_PAGE, OPEN, PAGE, Status
from unlearning.protocol.targets import pseudonym
from unlearning.spelling import composed

RECEIVED = func.coalesce(Request.received_at, Request.submitted_at)


@dataclass(frozen=True)
class Page:
    """The latest requests that match."""

    limit: int = PAGE
    before: str = ""  # a request's id
    only: str = ""
    client: str = ""
    reference: str = ""
    subject: str = ""  # a person's id
    search: str = ""  # a reference, a person's id or a request's
    finds_people: bool = True  # whether that search does

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= MAX_PAGE:
            raise InputError(f"Give a limit from 1 to {MAX_PAGE:,}.")
        if self.only not in ("", *FILTERS):
            raise InputError(f"Unknown filter {self.only[:40]!r}. They are: {listing(FILTERS)}.")

    def conditions(self, secret: bytes) -> list[ColumnElement[bool]]:
        """All but `before` and `limit`."""
        found = [Request.client == self.client] if self.client else []
        found += [matching(self.only)] if self.only else []
        found += [Request.number.in_(_by_reference(self.reference))] if self.reference else []
        found += [Request.number.in_(by_subject(self.subject, secret))] if self.subject else []
        if text := self.search.strip():
            by_id = select(Request.number).filter_by(id=text.lower())
            by_person = [by_subject(text, secret)] if self.finds_people else []
            found += [Request.number.in_(union(by_id, _by_reference(text), *by_person))]
        return found


def _by_reference(text: str) -> Select[int]:
    same = Request.reference.collate("NOCASE") == composed(text.strip())
    return select(Request.number).where(same, Request.reference.is_not(None))


def by_subject(text: str, secret: bytes) -> Select[int]:
    return select(Subject.request).filter_by(pseudonym=pseudonym(secret, "subject", text.strip()))


def unpurged() -> ColumnElement[bool]:
    """Those whose deadline still runs."""
    return lookup.IS_DUE & Request.standing.in_(WITH_COPIES)


def late() -> ColumnElement[bool]:
    return Request.due_at < time.time()


def matching(only: str) -> ColumnElement[bool]:
    match only:
        case "not-erased":
            return lookup.IS_UNERASED
        case "overdue":
            return lookup.IS_DUE & late()
        case "fault":
            return (Request.status == Status.FAILED) & Request.outstanding
    return Request.status.in_(OPEN if only == "open" else [only])


def count(session: Session, *conditions: ColumnElement[bool]) -> int:
    return session.scalar(select(func.count()).select_from(Request).where(*conditions)) or 0


def latest(query: Select[Any], limit: int) -> Select[Any]:
    return query.order_by(Request.number.desc()).limit(limit)


def of_client(client: str | None) -> list[ColumnElement[bool]]:
    """What a client's token may see."""
    return [] if client is None else [Request.client == client]


def one_page(
    session: Session, page: Page, conditions: list[ColumnElement[bool]]
) -> tuple[list[Request], str | None]:
    """Oldest first, with the `before` of the next page."""
    if page.before:
        conditions = [*conditions, Request.number < lookup.request(session, page.before).number]
    # An index alone gives the numbers, so that no other row than the page's is read.
    order = Request.number + 0 if page.only == "open" else Request.number  # few, among many
    numbers = select(Request.number).where(*conditions).order_by(order.desc()).correlate(None)
    numbers = numbers.limit(page.limit + 1)
    query = select(Request).where(Request.number.in_(numbers))
    found = session.scalars(latest(query, page.limit + 1)).all()
    listed = list(found[: page.limit][::-1])
    return listed, listed[0].id if len(found) > page.limit else None
