"""Selecting and counting cases. A list and its count have one condition, so they agree."""

import time
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, exists, func, select, true, tuple_, union
from sqlalchemy.orm import InstrumentedAttribute, Session

from server_app.ledger import lookup
from server_app.ledger.cases.holding import DUE, UNERASED
from server_app.ledger.cases.keeping import Letter
from server_app.ledger.paging import by_subject
from server_app.ledger.standing import deadline
from server_app.ledger.tables import Case, CaseCount, Request
from unlearning.errors import InputError, listing
from unlearning.protocol.documents import CASE_FILTERS, MAX_PAGE, PAGE
from unlearning.spelling import composed

SOON_DAYS = 7
_BY_URGENCY = ("to-do", "under-way", "overdue", "due-soon", *DUE)
Counted = type[Case] | type[CaseCount]
Conditions = list[ColumnElement[bool]]


@dataclass(frozen=True)
class CasePage:
    """Cases that are still due come by their deadlines, and others newest first."""

    limit: int = PAGE
    after: str = ""  # a case's id
    only: str = ""
    client: str = ""  # with the cases that are for all sites
    held_by: str = ""  # a site
    sheet: str = ""
    search: str = ""  # a reference or a part of one, a person's id, or a case's or request's

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= MAX_PAGE:
            raise InputError(f"Give a limit from 1 to {MAX_PAGE:,}.")
        if self.only not in ("", *CASE_FILTERS):
            known = listing(CASE_FILTERS)
            raise InputError(f"Unknown filter {self.only[:40]!r}. They are: {known}.")


@dataclass
class Selection:
    """The cases as one caller sees them, at one moment."""

    session: Session
    client: str | None = None  # a site's token sees only that site's
    secret: bytes | None = None  # without it, a search finds no person

    def __post_init__(self) -> None:
        self._now = time.time()

    def counts(self) -> dict[str, int]:
        """By filter, and `all`."""
        sums = (
            func.coalesce(func.sum(CaseCount.cases).filter(self._matching(CaseCount, only)), 0)
            for only in ("", *CASE_FILTERS)
        )
        row = self.session.execute(select(*sums).where(*self._visible(CaseCount))).one()
        return dict(zip(("all", *CASE_FILTERS), row, strict=True))

    def held_up(self) -> dict[str, dict[str, int]]:
        """By site: the cases that wait for its `answer` or its `purge`, and the `visible` ones.

        A site also learns how many cases of others it holds up.
        """
        columns = CaseCount.held_by, CaseCount.obstacle, CaseCount.client
        query = select(*columns, func.sum(CaseCount.cases)).where(CaseCount.obstacle != "")
        found: dict[str, Counter[str]] = {}
        for sites, obstacle, client, count in self.session.execute(query.group_by(*columns)):
            for site in (site for site in sites if self.client in (None, site)):
                own = found.setdefault(site, Counter(answer=0, purge=0, visible=0))
                own[obstacle] += count
                own["visible"] += count if self.client in (None, client) else 0
        return {site: dict(own) for site, own in found.items()}

    def with_reference(self, reference: str | None, limit: int) -> list[Case]:
        query = select(Case).where(*_has_reference(reference or ""), *self._visible(Case))
        return list(self.session.scalars(query.order_by(Case.number).limit(limit)))

    def query(self, page: CasePage) -> Select[Case]:
        """All that match, in their order."""
        return self._ordered(page, self._conditions(Case, page) + self._named(page))

    def page(self, page: CasePage) -> tuple[list[Case], int, str | None]:
        """With how many match in all, and the `after` of the next page."""
        session = self.session
        conditions = self._conditions(Case, page) + (named := self._named(page))
        if named:
            counting = select(func.count()).select_from(Case).where(*conditions)
        else:
            counting = select(func.sum(CaseCount.cases)).where(*self._conditions(CaseCount, page))
        total = session.scalar(counting) or 0
        if page.after:
            conditions.append(self._after(page))
        # No more are looked for than there are, and an index alone gives their numbers.
        numbers = self._ordered(page, conditions).with_only_columns(Case.number)
        numbers = numbers.limit(min(total, page.limit + 1)).correlate(None)
        found = list(session.scalars(self._ordered(page, [Case.number.in_(numbers)])))
        listed = found[: page.limit]
        return listed, total, listed[-1].id if len(found) > page.limit else None

    def _after(self, page: CasePage) -> ColumnElement[bool]:
        last = lookup.case(self.session, page.after)
        if _is_by_urgency(page):
            return tuple_(Case.urgent_at, Case.number) > (last.due_at, last.number)
        return Case.number < last.number

    def _ordered(self, page: CasePage, conditions: Conditions) -> Select[Case]:
        order = (Case.urgent_at, Case.number) if _is_by_urgency(page) else (Case.number.desc(),)
        return select(Case).where(*conditions).order_by(*order)

    def _visible(self, table: Counted) -> Conditions:
        return [] if self.client is None else [_unindexed(table.client) == self.client]

    def _conditions(self, table: Counted, page: CasePage) -> Conditions:
        found = [*self._visible(table), self._matching(table, page.only)]
        if page.client:
            found.append(_unindexed(table.client).in_((page.client, "")))
        if page.held_by:
            sites = func.json_each(table.held_by).table_valued("value")
            found += [table.obstacle != "", exists().where(sites.c.value == page.held_by)]
        return found + [table.urgent_at > 0] * _is_by_urgency(page)

    def _matching(self, table: Counted, only: str) -> ColumnElement[bool]:
        now = self._now
        state = _unindexed(table.state)
        is_due = (table.urgent_at > 0) & state.in_(DUE)
        match only:
            case "":
                return true()
            case "overdue":
                return is_due & (table.urgent_at < now)
            case "due-soon":
                return is_due & table.urgent_at.between(now, deadline(now, SOON_DAYS))
            case "to-do":
                return (table.urgent_at > 0) & ((table.obstacle != "") | (table.urgent_at < now))
            case "under-way":
                return (table.obstacle == "") & (table.urgent_at >= now)
            case "not-erased":
                return state.in_(UNERASED)
            case "to-send":
                return table.letter == Letter.TO_SEND
        return (state if only in DUE else table.state) == only

    def _named(self, page: CasePage) -> Conditions:
        """The conditions that no count is kept for."""
        found = [Case.sheet == page.sheet] if page.sheet else []
        if not (text := composed(" ".join(page.search.split()))):
            return found
        exact = [
            select(Case.id).where(*_has_reference(text)),
            select(Request.case_id).filter_by(id=text.lower()),
        ]
        if self.secret is not None:
            named = Request.number.in_(by_subject(page.search, self.secret))
            exact.append(select(Request.case_id).where(named))
        is_exact = Case.id.in_(union(*exact))
        if self.session.scalar(select(Case.id).where(is_exact, *self._visible(Case)).limit(1)):
            return [*found, is_exact]
        has_part = Case.reference.contains(text, autoescape=True)
        partly = select(Case.number).where(Case.reference.is_not(None), has_part)
        return [*found, Case.number.in_(partly.correlate(None))]


def _has_reference(text: str) -> Conditions:
    return [Case.reference.is_not(None), Case.reference.collate("NOCASE") == text]


def _is_by_urgency(page: CasePage) -> bool:
    return page.only in _BY_URGENCY or bool(page.held_by)


def _unindexed(column: InstrumentedAttribute[str]) -> ColumnElement[str]:
    """So that SQLite walks the index that gives the order, and stops after a page."""
    return column.concat("")
