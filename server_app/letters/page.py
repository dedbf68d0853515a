"""A case's letter as one printable HTML file, with its receipt inside."""

import base64
import hashlib
import json
import time

from jinja2 import Environment, StrictUndefined

from server_app.ledger import documents, lookup
from server_app.ledger.cases.documents import CaseDocuments
from server_app.ledger.cases.holding import Attempt, Holding, holding_of
from server_app.ledger.cases.listing import Selection
from server_app.ledger.models import lifetime
from server_app.ledger.standing import timestamp
from server_app.ledger.tables import Case
from server_app.letters.access import access_wording
from server_app.letters.template import TEMPLATE
from server_app.letters.wording import Matter, wording
from server_app.receipts.chain import subject_hash
from server_app.receipts.issuing import Receipts
from server_app.state import State
from unlearning.errors import InputError, listing
from unlearning.protocol.documents import CaseState, Json, Status, day_in_words
from unlearning.protocol.targets import MODEL, Target, is_pseudonym, pseudonym

_PAGE = Environment(autoescape=True, undefined=StrictUndefined).from_string(TEMPLATE)
_WITH_RECEIPTS = (Status.DONE, Status.UNDONE, Status.NOTHING_HELD, Status.ANSWERED)


def fingerprint(state: State) -> str:
    return hashlib.sha256(state.public_key.read_bytes()).hexdigest()


class Letters:
    """For one reader. The proof of whose case it is would let an auditor guess the id.

    So a `selection` that finds no people gets none.
    """

    def __init__(self, state: State, selection: Selection) -> None:
        self._state = state
        self._selection = selection
        self._session = selection.session
        self._settings = lookup.settings(self._session)
        self._receipts = Receipts(state)

    @property
    def letterhead(self) -> dict[str, str]:
        """The reader's own, or else the operator's, or else what the settings say."""
        stored = lookup.facts(self._session).letterheads
        given = {"sender": self._settings.organisation, "contact": self._settings.contact}
        for owner in ("", self._selection.client or ""):
            given |= {name: text for name, text in stored.get(owner, {}).items() if text}
        return given

    def letter(self, case: Case, subject: str = "") -> Json:
        """`subject` is the id of the one person to write to. It is shown, and stored nowhere."""
        holding = holding_of(self._session, case)
        (document,) = CaseDocuments(self._selection, self._settings).of([case])
        subject = subject.strip()
        name = self._pseudonym_of(subject, case, holding) if subject else holding.current.person
        receipt = self._receipt(holding, name, subject)
        if document["lookup"]:
            text = access_wording(document, _records(holding.current.asked, subject))
        else:
            each = zip(document["models"], holding.models, strict=True)
            matters = [self._matter(document | found, one, subject) for found, one in each]
            text = wording(document, matters, self._later_models(holding))
        client = self._selection.client
        letterhead = self.letterhead
        html = _PAGE.render(
            text=text,
            case=document,
            sender=letterhead["sender"]
            or (f"The site {client}" if client else "The model's operator"),
            contact=letterhead["contact"],
            today=day_in_words(str(timestamp(time.time()))),
            receipt=receipt and base64.b64encode(json.dumps(receipt, indent=2).encode()).decode(),
            has_proof=bool(receipt and "subject" in receipt),
            head=receipt and receipt["head"],
            key=base64.b64encode(self._state.public_key.read_bytes()).decode(),
            fingerprint=fingerprint(self._state),
        )
        stated = {name: document[name] for name in ("id", "reference", "state", "outcome")}
        return {"format": 1, **stated, "title": text.title, "html": html}

    def _later_models(self, holding: Holding) -> list[str]:
        later = lifetime.added_since(self._session, holding.current.request)
        return [name for name in later if all(name != one.model for one in holding.models)]

    def _matter(self, document: Json, holding: Holding, subject: str) -> Matter:
        asked = holding.current.asked
        basis = None
        searched = []
        if holding.basis:
            request = holding.basis.request
            basis = documents.part_document(request, self._settings)
            basis["doubts"] = request.result.unconfirmed
            if document["state"] == CaseState.NOTHING_HELD:
                searched = lookup.first_entry(self._session, request)["confirmed_by"]
        return Matter(
            document,
            basis,
            _records(asked, subject),
            searched,
            is_theirs=not subject or len(asked.values) == 1,
            is_own=holding.basis in holding.attempts,
            has_begun=bool(holding.removals),
        )

    def _receipt(self, holding: Holding, name: str | None, subject: str) -> Json | None:
        """That of the request on which the answer rests, if the reader may see that one."""
        others = (one.current for one in holding.models)
        candidates = [holding.basis if holding.standing else None, holding.current, *others]
        for attempt in filter(None, candidates):
            request = attempt.request
            if request.status in _WITH_RECEIPTS and self._selection.client in (
                None,
                request.client,
            ):
                receipt = self._receipts.of(self._session, request)
                proof = self._proof(holding.current, name, subject) if name else None
                return self._receipts.signed(receipt | {"subject": proof}) if proof else receipt
        return None

    def _proof(self, current: Attempt, name: str, subject: str) -> Json | None:
        if self._selection.secret is None:
            return None
        salt = self._receipts.salt(name)
        if subject:
            return {"salt": salt, "hash": subject_hash(salt, subject)}
        if not current.request.subject_hash:
            return None
        exact, *folded = current.request.subject_hash.split()
        is_near = current.asked.near and folded
        return {"salt": salt, "hash": exact} | ({"near": folded} if is_near else {})

    def _pseudonym_of(self, subject: str, case: Case, holding: Holding) -> str:
        name = pseudonym(self._state.secret(), "subject", subject)
        current = holding.current
        asked = current.asked
        spellings = {one for attempt in holding.standing for one in attempt.taken.spellings}
        is_named = asked.kind == "subject" and (name in asked.values or name in spellings)
        if not is_named or is_pseudonym(subject):
            raise InputError(
                f"Case {case.id} does not name that person. Check the id. If it is right, then the "
                "case has a mistyped one, and needs to be corrected."
            )
        if current.request.matched and not current.person and name not in current.people:
            raise InputError(
                f"That id matched nothing in case {case.id}, so nothing was removed for it. "
                "Make a request for it alone, to get an answer that you can send."
            )
        return name


def _records(target: Target, subject: str) -> str:
    count = len(target.values)
    where = f" at the site {target.at}" if target.at else ""
    people = (
        "the records under your identifier" if count == 1 else f"the records of {count:,} people"
    )
    kinds = {
        "subject": f"the records under the identifier {subject}" if subject else people,
        "samples": f"{count:,} named record{'s' * (count != 1)}",
        "class": f"all records in the category {listing(target.values)}",
        "deleted": "the records that were deleted or corrected",
    }
    if target.kind == MODEL:
        return "all records"
    if target.kind == "client":
        return f"all records of the site {listing(target.values)}"
    return kinds.get(target.kind, kinds["deleted"]) + where
