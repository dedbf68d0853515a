"""The part of the request API that is about cases."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sqlalchemy import func, select

from server_app.ledger import documents, lookup
from server_app.ledger.cases.changes import Changes
from server_app.ledger.cases.documents import CaseDocuments
from server_app.ledger.cases.holding import holding_of
from server_app.ledger.cases.listing import CasePage, Selection
from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.standing import DAY, deadline
from server_app.ledger.tables import Case, Request, Subject
from server_app.letters.batch import Addressee, batch, batch_of_page
from server_app.letters.page import Letters
from server_app.service.access import (
    require_may_name_people,
    require_may_withdraw,
    visible_case,
)
from server_app.service.confidentiality import shown_to
from server_app.service.drafting import Drafts, moment
from server_app.service.importing import Import
from server_app.service.tokens import Caller
from unlearning.errors import InputError
from unlearning.export.files import Files
from unlearning.protocol.documents import LOOKUP, RETIRE, Json, SheetRow
from unlearning.protocol.targets import Target, pseudonym

ALL_SITES = "*"
MAX_LETTERHEAD = 500  # characters
_LONGEST_EXTENSION = 366 * DAY  # from now
_RELATED = 5


@dataclass
class CaseApi:
    drafts: Drafts
    wake: Callable[[], None]  # tells the job loop that it has work

    def __post_init__(self) -> None:
        self._models = self.drafts.models

    def listed(self, caller: Caller, page: CasePage) -> Json:
        with self._reading(caller) as selection:
            if page.after:
                visible_case(selection.session, caller, page.after)
            return shown_to(caller, self._documents(selection).listed(page))

    def held_up(self, caller: Caller) -> Json:
        with self._reading(caller) as selection:
            return selection.held_up()

    def one(self, caller: Caller, name: str) -> Json:
        """`name` is the id of a case, or of any of its requests."""
        with self._reading(caller) as selection:
            case = visible_case(selection.session, caller, name)
            return shown_to(caller, self._documents(selection).whole(case))

    def register(self, caller: Caller, page: CasePage) -> Json:
        with self._reading(caller) as selection:
            return self._documents(selection).register(page)

    def related(self, caller: Caller, subject: str, at: str | None, reference: str) -> Json:
        """Before a case is opened: those of the same `person`, and others with its `reference`."""
        name = pseudonym(self.drafts.secret, "subject", subject)
        at = caller.client or at
        query = select(Case).join(Request, Request.id == Case.request)
        query = query.join(Subject, Subject.request == Request.number).filter_by(pseudonym=name)
        query = query.where(Request.method != LOOKUP)
        with self._reading(caller) as selection:
            same = [
                case
                for case in selection.session.scalars(query.order_by(Case.number))
                if caller.client in (None, case.client) and (not at or case.client in (at, ""))
            ]
            alike = selection.with_reference(" ".join(reference.split()), _RELATED)
            found = {"person": same[:_RELATED], "reference": [c for c in alike if c not in same]}
            written = self._documents(selection)
            return shown_to(caller, {role: written.of(cases) for role, cases in found.items()})

    def undoable(self, caller: Caller, through: str = "") -> Json:
        """What a purge would make final: all that is served, or all `through` a request."""
        caller.require("operator")
        with self._reading(caller) as selection:
            session = selection.session
            served = lookup.undoable_through(session, through).subquery()
            latest = select(served.c.id).order_by(served.c.done_at.desc()).limit(1)
            last = session.scalar(latest.execution_options(**EVERY_MODEL))
            query = select(Case).where(Case.id.in_(select(served.c.case_id)))
            query = query.execution_options(**EVERY_MODEL)
            total = session.scalar(query.with_only_columns(func.count(Case.id)))
            cases = session.scalars(query.order_by(Case.number).limit(CasePage().limit)).all()
            return {"cases": self._documents(selection).of(cases), "total": total, "last": last}

    def correct(
        self,
        caller: Caller,
        name: str,
        subject: str = "",
        at: str = "",
        received: str = "",
        reference: str = "",
    ) -> Json:
        """What is left empty stays as it is."""
        if not any(text.strip() for text in (subject, at, received, reference)):
            raise InputError(
                "Say what is to be corrected: the id, the site, the date or the reference."
            )
        received_at = moment(received)
        with self._models.ledger.read() as session:
            case = visible_case(session, caller, name)
            require_may_withdraw(caller, case.requester)
            current = holding_of(session, case).current
        target = current.asked
        draft = None
        if subject.strip() or at:
            if current.request.is_lookup:
                raise InputError("A request for access changes nothing, so simply ask anew.")
            if subject.strip() and not current.person:
                raise InputError("This case is not about one person. Withdraw it, and ask anew.")
            if subject.strip():
                target = Target("subject", (subject.strip(),), target.at)
            draft = self._draft(caller, current.request, _at(target, at), "")
            target = Target.from_json(draft.target)
        stated = reference.strip() or (case.reference if subject.strip() else "") or ""
        new_reference = self.drafts.stored_text("reference", stated, target)
        with self._changing(caller, name) as changes:
            changes.redate(received_at, self._models.lead.settings)
            if new_reference:
                changes.rename(new_reference)
            if draft:
                changes.retarget(draft)
        return self._changed(caller, name, changes)

    def retry(self, caller: Caller, name: str, near: bool = False, method: str = "") -> Json:
        """Ask anew for what the case asks. That also takes up a withdrawn case again."""
        with self._models.ledger.read() as session:
            current = holding_of(session, visible_case(session, caller, name)).current
        target = replace(current.asked, near=near or current.asked.near)
        draft = self._draft(caller, current.request, target, method)
        with self._changing(caller, name) as changes:
            if changes.holding.current.request.id == current.request.id:  # or another came first
                changes.retry(draft)
        return self._changed(caller, name, changes)

    def withdraw(self, caller: Caller, name: str, only_mistaken: bool = False) -> Json:
        """With `only_mistaken`, it takes back just the attempts from before a correction."""
        with self._changing(caller, name, own_only=True) as changes:
            if only_mistaken:
                changes.take_back(changes.holding.mistaken)
            else:
                changes.withdraw()
        return self._changed(caller, name, changes)

    def extend(self, caller: Caller, name: str, until: str, reason: str) -> Json:
        with self._changing(caller, name) as changes:
            day = moment(until, "new deadline", _LONGEST_EXTENSION)
            why = self.drafts.stored_text("reason", reason, changes.holding.current.asked)
            if day is None or why is None:
                raise InputError("An extension needs the new deadline and a reason. Give both.")
            changes.extend(deadline(day, 0), why)
        return self._changed(caller, name, changes)

    def mark_sent(self, caller: Caller, name: str, state: str = "") -> Json:
        with self._changing(caller, name) as changes:
            changes.mark_sent(state)
        return self.one(caller, name)

    def mark_all_sent(self, caller: Caller, states: Mapping[str, str]) -> None:
        """By case: the state of the letter that was sent. It marks all of them, or none."""
        caller.require("operator", "client")
        with self._models.ledger.write() as session:
            for name, state in states.items():
                Changes(session, visible_case(session, caller, name), caller.name).mark_sent(state)

    def letter(self, caller: Caller, name: str, subject: str = "") -> Json:
        if subject:
            require_may_name_people(caller)
        with self._reading(caller) as selection:
            case = visible_case(selection.session, caller, name)
            return Letters(self._models.state, selection).letter(case, subject)

    def letters(self, caller: Caller, page: CasePage) -> Files:
        with self._reading(caller) as selection:
            if page.after:
                visible_case(selection.session, caller, page.after)
            return batch_of_page(self._models.state, selection, page)

    def letters_of_cases(self, caller: Caller, names: Iterable[str]) -> Files:
        with self._reading(caller) as selection:
            cases = (visible_case(selection.session, caller, name) for name in names)
            addressees = (Addressee(case, case.sheet_row) for case in cases)
            return batch(Letters(self._models.state, selection), addressees)

    def letters_of_sheet(self, caller: Caller, rows: Sequence[SheetRow]) -> Files:
        """They show the ids that the sheet gives, unless a case has been corrected since."""
        sheet = Import(self.drafts, caller, rows, "")
        with self._reading(caller) as selection:
            sheet.match(selection.session)
            addressees = []
            for line in sheet.lines:
                case = line.case
                if not (case and case.number and caller.client in (None, case.client)):
                    addressees.append(Addressee(None, line.row.number, line.row.subject))
                    continue
                is_theirs = line.draft and line.draft.target["values"] == [case.person]
                subject = line.row.subject if is_theirs else ""
                addressees.append(Addressee(case, line.row.number, subject))
            return batch(Letters(self._models.state, selection), addressees)

    def letterhead(self, caller: Caller) -> dict[str, str]:
        with self._reading(caller) as selection:
            return Letters(self._models.state, selection).letterhead

    def set_letterhead(self, caller: Caller, sender: str, contact: str) -> None:
        """For the letters that the caller's site, or the operator, saves."""
        caller.require("operator", "client")
        given = {"sender": " ".join(sender.split()), "contact": "\n".join(contact.splitlines())}
        for name, text in given.items():
            if len(text) > MAX_LETTERHEAD or not text.replace("\n", "").isprintable():
                raise InputError(f"A {name} has up to {MAX_LETTERHEAD} printable characters.")
        with self._models.ledger.write() as session:
            facts = lookup.facts(session)
            facts.letterheads = facts.letterheads | {caller.client or "": given}

    def _draft(self, caller: Caller, earlier: Request, target: Target, method: str) -> Request:
        """With several models, each goes back to its own method unless one is named."""
        is_alone = len(self._models.live) == 1 or not target.concerns_all_models
        if earlier.is_lookup or (is_alone and not method and earlier.method != RETIRE):
            method = earlier.method
        model = "" if target.concerns_all_models else earlier.model_name
        draft = self.drafts.draft(caller, target, method, "", "", model)
        if draft.target["values"] == earlier.target["values"]:
            draft.subject_hash = draft.subject_hash or earlier.subject_hash
        return draft

    def _documents(self, selection: Selection) -> CaseDocuments:
        return CaseDocuments(selection, self._models.lead.settings)

    @contextmanager
    def _reading(self, caller: Caller) -> Iterator[Selection]:
        secret = self.drafts.secret if caller.may_name_people else None
        with self._models.ledger.read() as session:
            yield Selection(session, caller.client, secret)

    @contextmanager
    def _changing(self, caller: Caller, name: str, own_only: bool = False) -> Iterator[Changes]:
        caller.require("operator", "client")
        with self._models.ledger.write() as session:
            case = visible_case(session, caller, name)
            if own_only:
                require_may_withdraw(caller, case.requester)
            yield Changes(session, case, caller.name)
        self._models.events.emit("case", quiet=True, id=case.id, by=caller.name)
        self.wake()

    def _changed(self, caller: Caller, name: str, changes: Changes) -> Json:
        return self.one(caller, name) | {"jobs": list(map(documents.job_document, changes.jobs))}


def _at(target: Target, at: str) -> Target:
    return replace(target, at=None if at == ALL_SITES else at) if at else target
