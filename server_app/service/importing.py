"""Recording a sheet's rows as cases, each only once, whoever sends the sheet again."""

import hmac
import json
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from server_app.ledger.cases.changes import Changes
from server_app.ledger.cases.holding import DUE
from server_app.ledger.cases.keeping import opened_by
from server_app.ledger.standing import timestamp
from server_app.ledger.tables import Case, Request, Subject
from server_app.service.access import may_withdraw
from server_app.service.drafting import Drafts
from server_app.service.tokens import Caller
from unlearning.errors import InputError
from unlearning.protocol.documents import LOOKUP, MAX_SHEET_ROWS, CaseState, Json, SheetRow
from unlearning.protocol.targets import Target
from unlearning.registry import load_method
from unlearning.spelling import plain

Identity = tuple[str, str | None, str | float | None]
Search = Callable[[Sequence[Target]], list[Json]]
OUTCOMES = ("new", "known", "bad")
_UNFOUND = (CaseState.NOTHING_HELD, CaseState.FAILED)


@dataclass
class Line:
    """A row of the sheet, and what becomes of it."""

    row: SheetRow
    draft: Request | None = None
    outcome: str = "bad"
    note: str | None = None
    case: Case | None = None
    dated: bool = False  # whether it gives its case the date of receipt which that lacked
    first_case: str | None = None

    def document(self, is_recorded: bool) -> Json:
        case = self.case
        stated: Json = {"row": self.row.number, "outcome": self.outcome, "note": self.note}
        if case is None:
            return stated | {"id": None}
        is_due = case.state in ("", *DUE)
        return stated | {
            "id": case.id if is_recorded or case.number else None,
            "client": self.draft.client if self.draft else None,
            "deadline": timestamp(case.due_at),
            "overdue": is_due and case.due_at < time.time(),
            "dated": self.dated,
            "first_case": self.first_case,
        }


class Import:
    def __init__(self, drafts: Drafts, caller: Caller, rows: Sequence[SheetRow], method: str):
        caller.require("operator", "client")
        if not 1 <= len(rows) <= MAX_SHEET_ROWS:
            raise InputError(f"Give from 1 to {MAX_SHEET_ROWS:,} rows.")
        self._models = drafts.models
        self._caller = caller
        load_method(method or self._models.lead.settings.method)
        self._sheet = sheet_id(drafts.secret, rows)
        self.lines = [_drafted(drafts, caller, row, method) for row in rows]

    def preview(self, search: Search) -> Json:
        with self._models.ledger.read() as session:
            self.match(session)
        document = self._document(is_recorded=False)
        pairs = zip(self.lines, document["rows"], strict=True)
        new = [(line.draft, row) for line, row in pairs if line.draft and line.outcome == "new"]
        targets = [Target.from_json(draft.target) for draft, _ in new]
        for (_, row), finding in zip(new, search(targets) if new else (), strict=True):
            row.update(finding)
        return document

    def record(self) -> Json:
        with self._models.ledger.write() as session:
            self.match(session)
            for line in self.lines:
                if line.draft and line.case and line.outcome == "new":
                    session.add_all([line.draft, line.case])
            for line in self.lines:
                if line.draft and line.case and line.dated:
                    changes = Changes(session, line.case, self._caller.name)
                    changes.redate(line.draft.received_at, self._models.lead.settings)
        return self._document(is_recorded=True)

    def match(self, session: Session) -> None:
        """Find each row's case, or make one that is not recorded yet."""
        drafted = [(line, line.draft) for line in self.lines if line.draft]
        earlier = _recorded(session, {draft.target["values"][0] for _, draft in drafted})
        known = {_identity(request): case for request, case in reversed(earlier)}
        claimed = {_identity(draft) for _, draft in drafted}
        firsts = {
            (case.person, case.client): case.id
            for _, case in reversed(earlier)
            if case.state != CaseState.WITHDRAWN and self._caller.client in (None, case.client)
        }
        mistyped = self._unfound_cases(session, [draft for _, draft in drafted], known, claimed)
        first_rows: dict[Identity, int] = {}
        for line, draft in drafted:
            identity = person, client, _ = _identity(draft)
            undated = person, client, None
            if not draft.reference and undated in known and undated not in claimed:
                known.setdefault(identity, known[undated])
                claimed.add(undated)
            if case := known.get(identity):
                self._note_known(line, draft, case, first_rows.get(identity))
            elif other := mistyped.get((draft.reference or "").casefold()):
                line.note = (
                    f"Its reference is that of case {other}, where nothing was found under another "
                    "id or site. If that was a slip, correct that case. If this is someone else, "
                    "give the row a reference of its own."
                )
            else:
                line.outcome = "new"
                line.case = known[identity] = opened_by(draft)
                line.case.state = ""
                line.case.sheet = self._sheet
                line.case.sheet_row = line.row.number
                line.first_case = firsts.get((person, client or "")) or firsts.get((person, ""))
            if line.case:
                first_rows.setdefault(identity, line.row.number)

    def _note_known(self, line: Line, draft: Request, case: Case, first_row: int | None) -> None:
        line.outcome = "known"
        line.case = case
        is_other_day = draft.received_at not in (None, case.received_at)
        may_date = not first_row and may_withdraw(self._caller, case.requester)
        line.dated = is_other_day and case.received_at is None and may_date
        if first_row:
            notes = [f"It repeats row {first_row}."]
        elif (case.person, case.client) != (draft.target["values"][0], draft.client or ""):
            notes = ["It was recorded before, and its case has been corrected since."]
        else:
            notes = ["It was recorded before."]
        if line.dated:
            notes.append("Its case had no date of receipt, and gets this one.")
        elif is_other_day:
            notes.append("The first date of receipt stands, unless you correct the case.")
        line.note = " ".join(notes)

    def _unfound_cases(
        self,
        session: Session,
        drafts: Sequence[Request],
        known: dict[Identity, Case],
        claimed: Collection[Identity],
    ) -> dict[str, str]:
        """By reference: the cases that matched nothing, and whose id is no longer in the sheet."""
        references = {draft.reference for draft in drafts if draft.reference}
        named = Case.reference.is_not(None), Case.reference.collate("NOCASE").in_(references)
        query = select(Case).where(*named, Case.state.concat("").in_(_UNFOUND))
        in_sheet = {known[identity].id for identity in claimed if identity in known}
        return {
            str(case.reference).casefold(): case.id
            for case in session.scalars(query)
            if case.person
            and case.id not in in_sheet
            and self._caller.client in (None, case.client)
        }

    def _document(self, is_recorded: bool) -> Json:
        counts = Counter(line.outcome for line in self.lines)
        return {
            "format": 1,
            "dry_run": not is_recorded,
            "sheet": self._sheet,
            **{outcome: counts[outcome] for outcome in OUTCOMES},
            "dated": sum(line.dated for line in self.lines),
            "rows": [line.document(is_recorded) for line in self.lines],
        }


def sheet_id(secret: bytes, rows: Sequence[SheetRow]) -> str:
    return hmac.digest(secret, json.dumps(rows).encode(), "sha256")[:6].hex()


def _drafted(drafts: Drafts, caller: Caller, row: SheetRow, method: str) -> Line:
    if row.problem:
        return Line(row, note=row.problem)
    known = drafts.models.provisioned
    alike = [client for client in known if plain(client) == plain(row.at)]
    at = alike[0] if len(alike) == 1 else row.at
    try:
        target = Target("subject", (row.subject.strip(),), at or None)
        return Line(row, drafts.draft(caller, target, method, row.reference, row.received))
    except InputError as error:
        return Line(row, note=str(error))


def _identity(request: Request) -> Identity:
    """A person may ask twice, and then has another reference or, without one, another date."""
    occasion = request.reference.casefold() if request.reference else request.received_at
    return request.target["values"][0], request.client, occasion


def _recorded(session: Session, people: Collection[str]) -> list[tuple[Request, Case]]:
    """The requests for one of these people alone, oldest first, with their cases."""
    naming = select(Subject.request).where(Subject.pseudonym.in_(people))
    query = select(Request, Case).join(Case, Case.id == Request.case_id)
    query = query.where(Request.number.in_(naming), Request.method != LOOKUP)
    query = query.options(undefer(Request.target))
    found = session.execute(query.order_by(Request.number))
    return [(request, case) for request, case in found if len(request.target["values"]) == 1]
