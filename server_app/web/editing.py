"""The forms that change a case: its correction, and the extension of its deadline."""

from datetime import date, timedelta

from fastapi import APIRouter, Response

from server_app.service.access import require_may_withdraw
from server_app.service.cases import ALL_SITES
from server_app.service.drafting import moment
from server_app.web.forms import Filled
from server_app.web.intake import tried, typed_ids
from server_app.web.visit import Form, Kept, Ready, Visit, field, keep, redirect, refused
from unlearning.errors import InputError, Unavailable
from unlearning.protocol.documents import Json
from unlearning.protocol.targets import Target

_USUAL_EXTENSION = timedelta(days=59)  # never more than the two months that the GDPR allows
router = APIRouter(prefix="/requests/{id}")


@router.get("/correct")
def correction(visit: Ready, filled: Kept, id: str) -> Response:
    case = _own_case(visit, id)
    given = _as_it_is(case) | filled.fields
    return visit.form_page("correct", filled, case=case, given=given, federation=visit.federation)


@router.post("/correct")
def correct(visit: Ready, form: Form, filled: Kept, id: str) -> Response:
    case = _own_case(visit, id)
    keep(filled, form, *(name for name in _as_it_is(case) if name in form))
    if field(form, "step") != "confirm":
        return redirect(f"/requests/{id}/correct/preview", form=filled.key)
    try:
        if changes := _changes(case, filled):  # a second click finds none, or the same id
            case = visit.api.cases.correct(visit.caller, id, **changes)
    except (InputError, Unavailable) as error:
        return refused(filled, error, f"/requests/{id}/correct")
    filled.result = {"given": filled.fields}
    return redirect(f"/requests/{id}", job=next((job["id"] for job in case.get("jobs", ())), ""))


@router.get("/correct/preview")
def preview(visit: Ready, filled: Kept, id: str) -> Response:
    case = _own_case(visit, id)
    if filled.result.get("given") == filled.fields:
        return visit.page("recorded", case=case)
    try:
        if not (changes := _changes(case, filled)):
            raise InputError("Nothing differs from what the case has. Change what was wrong.")
        moment(changes.get("received", ""))
        found = _tried(visit, case, changes)
    except InputError as error:
        return refused(filled, error, f"/requests/{id}/correct")
    return visit.page("correction", filled=filled, case=case, changes=changes, found=found)


@router.get("/extend")
def extension(visit: Ready, filled: Kept, id: str) -> Response:
    visit.caller.require("operator", "client")
    case = visit.api.cases.one(visit.caller, id)
    usual = date.fromisoformat(case["deadline"][:10]) + _USUAL_EXTENSION
    given = {"until": str(usual), "reason": ""} | filled.fields
    return visit.form_page("extend", filled, case=case, given=given)


@router.post("/extend")
def extend(visit: Ready, form: Form, filled: Kept, id: str) -> Response:
    keep(filled, form, "until", "reason")
    try:
        visit.api.cases.extend(visit.caller, id, **filled.fields)
    except InputError as error:
        return refused(filled, error, f"/requests/{id}/extend")
    return redirect(f"/requests/{id}")


def _own_case(visit: Visit, name: str) -> Json:
    case = visit.api.cases.one(visit.caller, name)
    require_may_withdraw(visit.caller, case["requester"])
    return case


def _as_it_is(case: Json) -> dict[str, str]:
    """Its id is not known, and stays if none is given."""
    stated = {"received": case["received_at"][:10], "reference": case["reference"] or ""}
    return {"subject": "", "at": case["client"] or ALL_SITES} | stated


def _changes(case: Json, filled: Filled) -> dict[str, str]:
    now = _as_it_is(case)
    changes = {
        name: text for name, text in filled.fields.items() if text and text != now.get(name, text)
    }
    if "subject" in changes:
        (changes["subject"],) = typed_ids("subject", changes["subject"])
    return changes


def _tried(visit: Visit, case: Json, changes: dict[str, str]) -> Json | None:
    """The dry run of the person whom the case is then about, if that changes."""
    if not (case["person"] and changes.keys() & {"subject", "at"}):
        return None
    at = changes.get("at", case["client"])
    target = Target(
        "subject", (changes.get("subject") or case["person"],), None if at == ALL_SITES else at
    )
    return tried(visit, target, reference=changes.get("reference", case["reference"] or ""))
