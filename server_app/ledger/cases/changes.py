"""What an officer changes in a case. Each change is recorded with who made it."""

import time
from collections.abc import Iterable, Sequence

from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.cases.holding import DUE, Attempt, holding_of
from server_app.ledger.cases.keeping import attach
from server_app.ledger.records import UndoJob
from server_app.ledger.requests import hand_over, set_status
from server_app.ledger.standing import deadline, timestamp
from server_app.ledger.tables import Case, CaseChange, Job, Request, new_id
from unlearning.errors import InputError, Unavailable
from unlearning.protocol.documents import RETIRE, CaseState, Status, day_in_words
from unlearning.protocol.targets import Target
from unlearning.settings import Settings


class Changes:
    """Of one case, by one person, in one transaction. Repeating a change adds nothing."""

    def __init__(self, session: Session, case: Case, by: str) -> None:
        self._session = session
        self._case = case
        self._by = by
        self.holding = holding_of(session, case)
        self.jobs: list[Job] = []  # the undoing that these changes need

    def record(self, change: str, **details: object) -> None:
        row = CaseChange(case_id=self._case.id, by=self._by, change=change, details=details)
        self._session.add(row)

    def retry(self, draft: Request) -> None:
        asked = Target.from_json(draft.target)
        current = self.holding.current
        is_alive = self.holding.standing and current.request.status != Status.FAILED
        parts = [part for part in current.parts if part.method != RETIRE]
        is_alike = not draft.keeps_method or all(part.method == draft.method for part in parts)
        if is_alive and current.asked.covers(asked) and is_alike:
            return
        self._add_attempt(draft)
        self.record("retried", request=draft.id, near=asked.near and not current.asked.near)

    def retarget(self, draft: Request) -> None:
        """Ask for another id or site, and take back whatever that does not cover."""
        asked = Target.from_json(draft.target)
        was = self.holding.current.asked
        if (was.values, was.at) == (asked.values, asked.at):
            return
        self.take_back(one for one in self.holding.every_attempt if not one.lies_within(asked))
        self._add_attempt(draft)
        if was.values != asked.values:
            self.record("corrected", field="subject", request=draft.id)
        if was.at != asked.at:
            self.record("corrected", field="site", was=was.at, now=asked.at, request=draft.id)

    def redate(self, received_at: float | None, settings: Settings) -> None:
        case = self._case
        was = case.received_at or case.opened_at
        if received_at is None or received_at == was:
            return
        due_at = deadline(received_at, settings.deadline_days)
        case.received_at = received_at
        if not case.extension or due_at >= case.due_at:
            case.due_at = due_at
            case.extension = None
        self._copy_to_attempts()
        self.record("corrected", field="received", was=timestamp(was), now=timestamp(received_at))

    def rename(self, reference: str | None) -> None:
        """The earlier one is not kept, since it may have named the person."""
        if reference != self._case.reference:
            self._case.reference = reference
            self._copy_to_attempts()
            self.record("corrected", field="reference")

    def extend(self, due_at: float, reason: str) -> None:
        case = self._case
        if (due_at, reason) == (case.due_at, case.extension):
            return
        if case.state not in DUE:
            raise InputError(f"Case {case.id} has ended, so its deadline needs no extension.")
        if due_at <= case.due_at:
            raise InputError(
                f"The deadline is {day_in_words(str(timestamp(case.due_at)))}. Give a later day."
            )
        self.record("extended", was=timestamp(case.due_at), now=timestamp(due_at), reason=reason)
        case.due_at = due_at
        case.extension = reason
        self._copy_to_attempts()

    def withdraw(self) -> None:
        holding = self.holding
        if not all(one.can_be_taken_back for one in holding.standing):
            raise InputError(
                f"Case {self._case.id} has been carried out for good, so it cannot be withdrawn."
            )
        if self.take_back(holding.every_attempt) and holding.standing:
            self.record("withdrawn")

    def take_back(self, attempts: Iterable[Attempt]) -> bool:
        """Those that still can be, latest first. Returns whether any was not under way already."""
        listed = [one for one in attempts if one.can_be_taken_back][::-1]
        is_new = False
        for attempt in listed:
            job, has_changed = take_back(self._session, attempt.parts, self._by)
            self.jobs += [job] if job else []
            is_new |= has_changed
        return is_new

    def mark_sent(self, state: str = "") -> None:
        """`state` is that of the letter which was sent, if the sender knows it."""
        case = self._case
        if state and state != case.state:
            raise InputError(
                f"Case {case.reference or case.id} has moved on since that letter was written. "
                "Send the new one."
            )
        said = {"answer": case.answer, "due_at": case.due_at}
        if not (case.sent and case.sent.items() >= said.items()):
            case.sent = said | {"time": time.time()}
            self.record("sent", state=CaseState(case.state))

    def _add_attempt(self, draft: Request) -> None:
        draft.id = new_id()
        attach(draft, self._case)
        for part in self._parts:
            # The job loop may yet change the result of any but a failed one.
            if part.status == Status.FAILED and part.outstanding:
                hand_over(part, draft.id)
        self._session.add(draft)

    def _copy_to_attempts(self) -> None:
        for part in self._parts:
            attach(part, self._case)

    @property
    def _parts(self) -> list[Request]:
        return [part for one in self.holding.every_attempt for part in one.parts]


def take_back(session: Session, parts: Sequence[Request], by: str) -> tuple[Job | None, bool]:
    """Cancel a request where it is not served, and undo it elsewhere.

    Returns the job that undoes it, and whether any of this was not under way already.
    """
    if any(part.status == Status.RUNNING for part in parts):
        raise Unavailable("It is being carried out just now. Try again once that has ended.")
    unserved = [p for p in parts if p.status in (Status.QUEUED, Status.WAITING, Status.FAILED)]
    for part in unserved:
        set_status(part, Status.CANCELLED)
    served = [part for part in parts if part.status in (Status.DONE, Status.NOTHING_HELD)]
    models = [p.model_name for p in served if not lookup.model(session, p.model_name).retired_at]
    if (job := lookup.open_undo(session, parts[0].id)) or not models:
        return job, bool(unserved)
    return lookup.add_job(session, by, UndoJob(request=parts[0].id), models), True
