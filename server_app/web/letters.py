"""The console's letters: one at a time, many at once, and their sender."""

from fastapi import APIRouter, Response

from server_app.ledger.cases.listing import CasePage
from server_app.web.downloads import archive, attachment, document_page
from server_app.web.pages import Filters, page_of
from server_app.web.visit import Form, Kept, Ready, field, keep, redirect, refused
from unlearning.errors import InputError
from unlearning.protocol.documents import MAX_PAGE

_AT_ONCE = 100
_LISTED = ("id", "reference", "target", "client", "state", "outcome")
router = APIRouter()


@router.get("/requests/{id}/letter")
def letter(visit: Ready, id: str, save: bool = False, form: str = "") -> Response:
    subject = visit.filled(form).fields.get("subject", "") if form else ""
    written = visit.api.letter(visit.caller, id, subject)
    if save:
        return attachment(f"letter-{written['id']}.html", written["html"], "text/html")
    return document_page(written["html"])


@router.post("/requests/{id}/letter")
def letter_to(visit: Ready, form: Form, filled: Kept, id: str) -> Response:
    keep(filled, form, "subject")
    try:
        visit.api.letter(visit.caller, id, filled.fields["subject"])
    except InputError as error:
        return refused(filled, error, f"/requests/{id}")
    return redirect(
        f"/requests/{id}/letter", form=filled.key, save=int(field(form, "step") != "open")
    )


@router.get("/letters.zip")
def letters(visit: Ready, filters: Filters, after: str = "") -> Response:
    page = page_of(visit, filters, MAX_PAGE, after)
    return archive("letters.zip", visit.api.cases.letters(visit.caller, page))


@router.get("/letters")
def to_send(visit: Ready, filled: Kept) -> Response:
    """The list is fixed when it is first shown, so that just what was saved is marked as sent."""
    if not filled.result:
        found = visit.api.cases.listed(visit.caller, CasePage(_AT_ONCE, only="to-send"))
        cases = [{name: case[name] for name in _LISTED} for case in found["cases"]]
        filled.result = {"cases": cases, "total": found["total"], "is_sent": False}
    return visit.form_page("to_send", filled, letterhead=visit.api.cases.letterhead(visit.caller))


@router.get("/letters/saved.zip")
def save_to_send(visit: Ready, filled: Kept) -> Response:
    names = [case["id"] for case in filled.result.get("cases", ())]
    if not names:
        raise InputError("That list is no longer known. Open the letters to send again.")
    return archive("letters.zip", visit.api.cases.letters_of_cases(visit.caller, names))


@router.post("/letters")
def mark_sent(visit: Ready, form: Form, filled: Kept) -> Response:
    states = {case["id"]: case["state"] for case in filled.result.get("cases", ())}
    try:
        visit.api.cases.mark_all_sent(visit.caller, states)
    except InputError as error:
        return refused(filled, error, "/letters")
    filled.result = filled.result and filled.result | {"is_sent": True}
    return redirect("/letters", form=filled.key)


@router.get("/letterhead")
def letterhead(visit: Ready, filled: Kept) -> Response:
    visit.caller.require("operator", "client")
    given = visit.api.cases.letterhead(visit.caller) | filled.fields
    return visit.form_page("letterhead", filled, given=given)


@router.post("/letterhead")
def set_letterhead(visit: Ready, form: Form, filled: Kept) -> Response:
    keep(filled, form, "sender", "contact")
    try:
        visit.api.cases.set_letterhead(visit.caller, **filled.fields)
    except InputError as error:
        return refused(filled, error, "/letterhead")
    return redirect("/letters")
