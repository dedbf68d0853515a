"""The console's forms for a new case, and their preview."""

from fastapi import APIRouter, Response

from server_app.forgetting.dry_run import NoModelYet
from server_app.web.forms import Filled
from server_app.web.visit import Form, Kept, Ready, Visit, field, keep, redirect, refused
from unlearning.errors import InputError, Unavailable
from unlearning.protocol.documents import Json
from unlearning.protocol.targets import Target
from unlearning.spelling import looks_like_several, unquoted

_FIELDS = ("kind", "value", "at", "reference", "received", "method", "near", "model")
router = APIRouter()


@router.get("/new")
def new_case(visit: Ready, filled: Kept) -> Response:
    visit.caller.require("operator", "client")
    return visit.form_page("new", filled, given=_given(filled), federation=visit.federation)


@router.post("/new")
def submit(visit: Ready, form: Form, filled: Kept) -> Response:
    visit.caller.require("operator", "client")
    keep(filled, form, *_FIELDS)
    if (step := field(form, "step")) == "near":
        filled.fields["near"] = "on"
    if step != "confirm":
        return redirect("/new/preview", form=filled.key)
    given = _given(filled)
    key = repr([filled.key, given])  # so that a second click on the button records nothing more
    try:
        tracking = given["reference"], given["received"]
        request = visit.api.forget(
            visit.caller, _target(given), given["method"], key, False, *tracking, given["model"]
        )
    except InputError as error:
        return refused(filled, error, "/new")
    filled.result = {"given": given, "case": request["case"]}
    return redirect(f"/requests/{request['case']}")


@router.get("/new/preview")
def preview(visit: Ready, filled: Kept) -> Response:
    given = _given(filled)
    if filled.result.get("given") == given:
        return visit.page("recorded", case=visit.api.cases.one(visit.caller, filled.result["case"]))
    try:
        target = _target(given)
        stated = (given[name] for name in ("method", "reference", "received", "model"))
        found = tried(visit, target, *stated)
    except InputError as error:
        return refused(filled, error, "/new")
    related: Json = {"person": [], "reference": []}
    if target.kind == "subject":
        named = target.values[0], target.at, given["reference"]
        related = visit.api.cases.related(visit.caller, *named)
    values: Json = {"given": given, "values": target.values, "found": found, "related": related}
    return visit.page("preview", filled=filled, **values)


@router.get("/lookup")
def new_lookup(visit: Ready, filled: Kept) -> Response:
    visit.caller.require("operator", "client")
    return visit.form_page("lookup", filled, given=_given(filled), federation=visit.federation)


@router.post("/lookup")
def submit_lookup(visit: Ready, form: Form, filled: Kept) -> Response:
    visit.caller.require("operator", "client")
    keep(filled, form, "value", "at", "reference", "received")
    given = _given(filled)
    key = repr([filled.key, given])
    try:
        tracking = given["reference"], given["received"]
        case = visit.api.lookup(visit.caller, _target(given), key, *tracking)
    except InputError as error:
        return refused(filled, error, "/lookup")
    return redirect(f"/requests/{case['id']}")


def tried(
    visit: Visit,
    target: Target,
    method: str = "",
    reference: str = "",
    received: str = "",
    model: str = "",
) -> Json:
    """Its dry run. That is empty if the sites cannot be asked, and it can then still be queued."""
    try:
        return visit.api.forget(visit.caller, target, method, "", True, reference, received, model)
    except (Unavailable, NoModelYet):
        return {}


def typed_ids(kind: str, typed: str) -> list[str]:
    lines = list(dict.fromkeys(line.strip() for line in typed.splitlines() if line.strip()))
    if not lines:
        raise InputError("Say who or what is to be forgotten.")
    if kind not in ("subject", "samples"):
        return lines
    is_list = any(unquoted(line) is None and looks_like_several(line) for line in lines)
    if is_list or (kind == "subject" and len(lines) > 1):
        each = "person a case of their own, or upload a sheet"
        each = each if kind == "subject" else "a line of its own"
        raise InputError(
            f"That looks like several ids. Give each {each}. If it is one id, put it in "
            '"double quotes".'
        )
    return list(dict.fromkeys(unquoted(line) or line for line in lines))


def _given(filled: Filled) -> dict[str, str]:
    given = {name: filled.fields.get(name, "") for name in _FIELDS}
    return given | {"kind": given["kind"] or "subject"}


def _target(given: dict[str, str]) -> Target:
    values = tuple(typed_ids(given["kind"], given["value"]))
    return Target(given["kind"], values, given["at"] or None, bool(given["near"]))
