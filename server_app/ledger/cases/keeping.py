"""Keeping the cases in step with the requests, in the transaction that changes those."""

from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from typing import TypeVar

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from server_app.ledger.cases.holding import DUE, Holding, holdings
from server_app.ledger.tables import Case, Facts, Request, Subject, new_id
from unlearning.protocol.documents import CaseState, Status

T = TypeVar("T")
_AT_ONCE = 1000
_FINAL = (CaseState.ERASED, CaseState.NOTHING_HELD, CaseState.WRITTEN_OFF, CaseState.ANSWERED)
# A letter that says so cannot turn false.
_PROMISE_NOTHING = (CaseState.WAITING, CaseState.FAILED, CaseState.ASKING)
_CONCERN_OTHERS = (Status.DONE, Status.NOTHING_HELD, Status.UNDONE)


class Letter(StrEnum):
    NONE = ""
    TO_SEND = "to-send"
    SENT = "sent"


def in_parts(things: Collection[T]) -> Iterator[list[T]]:
    listed = list(things)
    return (listed[start : start + _AT_ONCE] for start in range(0, len(listed), _AT_ONCE))


def opened_by(request: Request) -> Case:
    """A new case, of which this is the first attempt."""
    request.id = request.id or new_id()
    request.case_id = request.case_id or request.id
    return Case(
        id=request.case_id,
        requester=request.requester,
        opened_at=request.submitted_at,
        reference=request.reference,
        received_at=request.received_at,
        due_at=request.due_at,
    )


def attach(request: Request, case: Case) -> None:
    """Make it an attempt of the case, under that one's reference and dates."""
    request.case_id = case.id
    request.reference = case.reference
    is_first = request.id == case.id
    request.received_at = case.received_at or (None if is_first else case.opened_at)
    request.due_at = case.due_at


def open_cases(session: Session, new: Sequence[Request]) -> None:
    """Before they are flushed. A request that a restore had lost may name a lost case too."""
    cases = {one.id: one for one in session.new if isinstance(one, Case)}
    for part in in_parts({request.case_id for request in new} - {None, *cases}):
        cases |= {one.id: one for one in session.scalars(select(Case).where(Case.id.in_(part)))}
    for request in new:
        request.id = request.id or new_id()
        if request.case_id not in cases:
            session.add(case := opened_by(request))
            cases[case.id] = case


def follow(session: Session, requests: Collection[Request], cases: Collection[Case]) -> None:
    """Restate these changed cases, and all on which these changed requests bear."""
    ids = {str(request.case_id) for request in requests} | {case.id for case in cases}
    for part in in_parts([one for one in requests if one.status in _CONCERN_OTHERS]):
        people = select(Subject.pseudonym).where(Subject.request.in_(one.number for one in part))
        by_person = select(Case.id).where(Case.person.in_(people))
        by_basis = select(Case.id).where(Case.basis.in_(one.id for one in part))
        ids.update(session.scalars(union(by_person, by_basis)))
    restate(session, ids)


def restate(session: Session, ids: Collection[str]) -> None:
    for part in in_parts(ids):
        facts = session.get(Facts, 1)
        purges_by_itself = facts is None or facts.settings.get("undo-hours", 0) >= 0
        cases = session.scalars(select(Case).where(Case.id.in_(part))).all()
        found = holdings(session, cases)
        for case in cases:
            _restate(case, found[case.id], purges_by_itself)
        session.flush()


def restate_where(session: Session, *states: str) -> None:
    restate(session, session.scalars(select(Case.id).where(Case.state.in_(states))).all())


def _restate(case: Case, holding: Holding, purges_by_itself: bool) -> None:
    current = holding.current
    case.request = current.request.id
    case.basis = holding.basis.request.id if holding.basis else None
    case.person = None if current.request.is_lookup else current.person
    case.client = current.request.client or ""
    case.state = holding.state
    case.obstacle, case.held_by = holding.obstacle(purges_by_itself)
    case.urgent_at = case.due_at if case.state in DUE or case.obstacle else 0
    is_partial = bool(holding.takers) and any(holding.misses.values())
    held = holding.basis.state if holding.basis and not holding.standing else ""
    gist = case.state, held, "partly" * is_partial, current.request.shown, case.client
    case.answer = " ".join(gist)
    case.letter = _letter(case, is_personal=current.asked.has_ids)


def _letter(case: Case, is_personal: bool) -> Letter:
    """A person is owed the final answer, word of an extension, and a correction of any letter."""
    sent = case.sent or {}
    is_untold = bool(case.extension) and case.state in DUE and sent.get("due_at") != case.due_at
    if sent.get("answer") == case.answer and not is_untold:
        return Letter.SENT
    is_outdated = bool(sent) and not sent["answer"].startswith(_PROMISE_NOTHING)
    is_owed = case.state in _FINAL or is_untold or is_outdated
    return Letter.TO_SEND if is_personal and is_owed else Letter.NONE
