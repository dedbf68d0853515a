"""The documents of cases, which every interface shares."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from server_app.ledger import documents, lookup
from server_app.ledger.cases.holding import DUE, Attempt, Holding, holding_of, holdings
from server_app.ledger.cases.listing import CasePage, Selection
from server_app.ledger.cases.steps import next_step, outcome
from server_app.ledger.schemas import CaseDocument
from server_app.ledger.standing import batch_due, is_erased, timestamp
from server_app.ledger.tables import Case, CaseChange, ReceiptEntry, Request, Subject
from unlearning.io.csv_out import csv_text
from unlearning.protocol.documents import LOOKUP, CaseState, Json, Status
from unlearning.settings import Settings

COLUMNS = (
    *("id", "reference", "target", "client", "requester", "received_at", "deadline", "extension"),
    *("state", "outcome", "overdue", "samples", "untrained", "near_matches", "without_subject"),
    *("removed_at", "erased_at", "letter", "sent_at", "first_case", "sheet_row", "lookup"),
)
_AT_ONCE = 500
_LISTED_ALIKE = 20
_OF_ONE_MODEL = ("model_name", "retired", "holders", "earlier")


@dataclass
class Dates:
    """Since when a request's signed entries have said each of these, without a break.

    Entries of the first format do not say that it is erased.
    """

    served: str | None = None
    exact: str | None = None
    erased: str | None = None


DatesOf = dict[tuple[str, str], Dates]  # by request and model


class CaseDocuments:
    def __init__(self, selection: Selection, settings: Settings) -> None:
        self._selection = selection
        self._session = selection.session
        self._settings = settings

    def listed(self, page: CasePage) -> Json:
        selection = self._selection
        cases, total, more = selection.page(page)
        found = {"cases": self.of(cases), "total": total, "next": more}
        return {"format": 1, **found, "counts": selection.counts(), "held_up": selection.held_up()}

    def of(self, cases: Sequence[Case]) -> list[Json]:
        if not cases:
            return []
        held = holdings(self._session, cases)
        dates = _dates(self._session, held.values())
        first = dict(reversed(self._of_the_same_person(cases, only_earlier=True)))
        return [self._one(case, held[case.id], dates, first.get(case.id)) for case in cases]

    def whole(self, case: Case) -> Json:
        """With its attempts and its changes."""
        session = self._session
        holding = holding_of(session, case)
        requests = [
            documents.request_document(_speaker(one), self._settings)
            | {"mistaken": one in holding.mistaken, "can_be_taken_back": one.can_be_taken_back}
            for one in holding.every_attempt
            if self._may_see(one.request)
        ]
        query = select(CaseChange).filter_by(case_id=case.id).order_by(CaseChange.number)
        changes = [
            {"time": timestamp(one.time), "by": one.by, "change": one.change, **one.details}
            for one in session.scalars(query)
        ]
        alike = self._selection.with_reference(case.reference, _LISTED_ALIKE)
        others = [one.id for one in alike if one is not case]
        same = [other for _, other in self._of_the_same_person([case])]
        names = session.execute(select(Case.id, Case.reference).where(Case.id.in_(same)))
        return self.of([case])[0] | {
            "requests": requests,
            "changes": changes,
            "same_reference": others,
            "same_person": same,
            "references": dict(names.all()),
        }

    def register(self, page: CasePage) -> Json:
        """All that match, whatever the page's limit, as CSV."""
        query = self._selection.query(page).execution_options(yield_per=_AT_ONCE)
        count = 0

        def lines() -> Iterator[Sequence[object]]:
            nonlocal count
            yield COLUMNS
            for part in self._session.scalars(query).partitions():
                count += len(part)
                yield from ([one[name] for name in COLUMNS] for one in self.of(part))

        text = "\ufeff" + csv_text(lines())  # without the mark, Excel takes another encoding
        return {"format": 1, "csv": text, "cases": count}

    def _one(self, case: Case, holding: Holding, dates: DatesOf, first: str | None) -> Json:
        current = holding.current.request
        is_late = case.state in DUE and case.due_at < time.time()
        decisive = (holding.basis or holding.current).request
        is_seen = self._may_see(decisive)
        settings = lookup.settings(self._session, holding.model)
        is_batched = current.status == Status.QUEUED and settings.batch_seconds
        is_batched = is_batched and not (holding.basis or current.is_lookup)
        each = [self._in_model(one, dates) for one in holding.models]
        own = each[holding.models.index(holding)]
        texts = documents.part_document(decisive, settings) if is_seen else {}
        joined: Json = _joined(own, each) | holding.misses
        joined["outcome"] = outcome(holding.state, holding.misses)
        return CaseDocument(
            **joined,
            id=case.id,
            reference=case.reference,
            target=current.shown,
            client=current.client,
            person=holding.current.person,
            near=holding.current.asked.near,
            lookup=current.is_lookup,
            requester=case.requester,
            sheet=case.sheet,
            sheet_row=case.sheet_row,
            request=current.id,
            basis=case.basis if is_seen else None,
            first_case=first,
            received_at=timestamp(case.received_at or case.opened_at),
            opened_at=timestamp(case.opened_at),
            deadline=timestamp(case.due_at),
            extension=case.extension,
            overdue=is_late,
            batch_due=timestamp(batch_due(current, settings)) if is_batched else None,
            obstacle=case.obstacle or None,
            held_by=case.held_by,
            step=next_step(case, holding, settings, is_late),
            error=texts.get("error") if case.state != CaseState.NOTHING_HELD else None,
            advice=texts.get("advice") if case.state in DUE else None,
            letter=case.letter or None,
            sent_at=timestamp(case.sent["time"]) if case.sent else None,
            models=each,
        ).stored()

    def _in_model(self, holding: Holding, all_dates: DatesOf) -> Json:
        request = (holding.basis or holding.current).request
        served = request if holding.takers else None
        dates = all_dates[request.id, holding.model]
        samples, untrained = (served and holding.records) or (None, None)
        is_exact = served is not None and served.result.guarantee == "exact"
        found = {
            "model_name": holding.model,
            "retired": request.result.retired,
            "state": holding.state,
            "outcome": outcome(holding.state, holding.own_misses),
            "guarantee": served.result.guarantee if served else None,
            "samples": samples,
            "untrained": untrained,
            **holding.own_misses,
            "unconfirmed": served.unpurged if served else {},
            "served_at": dates.served if holding.basis else None,
            "removed_at": (dates.exact or timestamp(request.done_at)) if is_exact else None,
            "undo_until": timestamp(documents.undo_until(request, self._settings))
            if served
            else None,
            "purged": served is not None and served.purge is not None,
            "erased_at": (dates.erased or timestamp(served.purged_at))
            if served and is_erased(served)
            else None,
        }
        if holding.state != CaseState.ANSWERED:
            return found
        answer = request.result.model_dump(include={"samples", "untrained", "holders", "earlier"})
        return found | answer | {"served_at": dates.served}

    def _may_see(self, request: Request) -> bool:
        return self._selection.client in (None, request.client)

    def _of_the_same_person(
        self, cases: Sequence[Case], only_earlier: bool = False
    ) -> list[tuple[str, str]]:
        """Pairs of ids: a case's, and another's that stands and names its person at its site."""
        other = aliased(Case)
        is_in_scope = (other.client == Case.client) | (other.client == "") | (Case.client == "")
        client = self._selection.client
        query = (
            select(Case.id, other.id)
            .join(Subject, Subject.pseudonym == Case.person)
            .join(Request, Request.number == Subject.request)
            .join(other, other.request == Request.id)
            .where(Case.number.in_(case.number for case in cases), is_in_scope)
            .where(other.number < Case.number if only_earlier else other.number != Case.number)
            .where(other.state.concat("") != CaseState.WITHDRAWN, Request.method != LOOKUP)
            .where(*([] if client is None else [other.client == client]))
        )
        return [
            (one, another) for one, another in self._session.execute(query.order_by(other.number))
        ]


def _speaker(attempt: Attempt) -> Request:
    return next(part for part in attempt.parts if part.speaks)


def _joined(own: Json, each: Sequence[Json]) -> Json:
    """The deciding model's fields. A day is the last of all models', and a count one they share."""
    reached = [one for one in each if one["state"] != CaseState.NOTHING_HELD] or each
    found = {name: value for name, value in own.items() if name not in _OF_ONE_MODEL}
    for name in ("served_at", "removed_at", "erased_at"):
        found[name] = own[name] and max(one[name] or "" for one in each)
    if len({(one["samples"], one["untrained"]) for one in reached}) > 1:
        found |= {"samples": None, "untrained": None}
    found["unconfirmed"] = {site: why for one in each for site, why in one["unconfirmed"].items()}
    return found


def _dates(session: Session, held: Iterable[Holding]) -> DatesOf:
    requests = {(h.basis or h.current).request.id for one in held for h in one.models}
    content = partial(func.json_extract, ReceiptEntry.entry)
    erased = func.coalesce(content("$.content.model_erased"), content("$.content.erased"))
    fields = content("$.content.time"), content("$.content.guarantee"), erased
    query = select(ReceiptEntry.request, lookup.MODEL_OF_ENTRY, *fields)
    query = query.where(ReceiptEntry.request.in_(requests)).order_by(ReceiptEntry.number)
    found: DatesOf = defaultdict(Dates)
    for request, model, moment, guarantee, is_gone in session.execute(query):
        dates = found[request, model]
        dates.served = dates.served or moment
        if guarantee is not None:
            dates.exact = (dates.exact or moment) if guarantee == "exact" else None
        if is_gone is not None:
            dates.erased = (dates.erased or moment) if is_gone else None
    return found
