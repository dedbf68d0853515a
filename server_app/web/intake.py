"""The console's two ways to make requests: a form and a sheet. Each shows a preview first."""

import base64
import secrets
from pathlib import PurePosixPath

from fastapi import APIRouter, Response
from starlette.datastructures import FormData, UploadFile

from server_app.forgetting.dry_run import NoModelYet
from server_app.service.tokens import NotAllowed
from server_app.web.visit import Form, Ready, Visit, field, redirect
from unlearning.errors import InputError, Unavailable
from unlearning.protocol.documents import MAX_SHEET_BYTES
from unlearning.protocol.targets import Target
from unlearning.request_sheet import SheetSettings, read_requests
from unlearning.spelling import looks_like_several, unquoted

_FIELDS = ("kind", "value", "at", "reference", "received", "method", "near", "key")
router = APIRouter()


@router.get("/new")
def new_request(visit: Ready) -> Response:
    return _form(visit, "new", dict.fromkeys(_FIELDS, "") | {"kind": "subject"})


@router.post("/new")
def submit(visit: Ready, form: Form) -> Response:
    given = {name: field(form, name) for name in _FIELDS}
    step = field(form, "step")
    if step == "change":
        return _form(visit, "new", given)
    if step == "near":
        given["near"] = "on"
    # It is made with the preview, so that a second click on the button records nothing more.
    key = given["key"] or secrets.token_hex(16)
    is_confirmed = step == "confirm"
    try:
        values = _values(given["kind"], given["value"])
        target = Target(given["kind"], tuple(values), given["at"] or None, bool(given["near"]))
        tracking = given["reference"], given["received"]
        found = visit.api.forget(
            visit.caller, target, given["method"], key, not is_confirmed, *tracking
        )
    except NotAllowed:
        raise
    except (Unavailable, NoModelYet) as error:  # it can still be queued
        found = {"untried": str(error)}
    except InputError as error:
        return _form(visit, "new", given, str(error))
    if "id" in found:
        return redirect(f"/requests/{found['id']}")
    return visit.page("preview", given=given | {"key": key}, values=values, found=found)


def _values(kind: str, typed: str) -> list[str]:
    lines = [line.strip() for line in typed.splitlines() if line.strip()]
    if not lines:
        raise InputError("Say who or what is to be forgotten.")
    if kind in ("subject", "samples"):
        if any(unquoted(line) is None and looks_like_several(line) for line in lines):
            raise InputError(
                "That looks like several ids. Give each a line of its own. If it is one id, put "
                'it in "double quotes".'
            )
        lines = [unquoted(line) or line for line in lines]
    return list(dict.fromkeys(lines))


def _form(visit: Visit, template: str, given: dict[str, str], error: str = "") -> Response:
    visit.caller.require("operator", "client")
    values = {"federation": visit.federation, "given": given, "error": error}
    return visit.page(template, 400 if error else 200, **values)


@router.get("/import")
def choose_sheet(visit: Ready) -> Response:
    empty = dict.fromkeys(["name", "content", "at", *SheetSettings.names()], "")
    return _form(visit, "import", empty)


@router.post("/import")
def import_sheet(visit: Ready, form: Form) -> Response:
    """Between the steps the file stays in the officer's page, and not on the server."""
    visit.caller.require("operator", "client")
    name, content = _file(form)
    settings = {key: field(form, key) for key in SheetSettings.names()}
    given = settings | {"at": field(form, "at"), "name": name}
    given["content"] = base64.b64encode(content).decode() if len(content) <= MAX_SHEET_BYTES else ""
    if (step := field(form, "step")) == "change":
        return _form(visit, "import", given)
    try:
        if not name:
            raise InputError("Choose a file.")
        sheet = read_requests(name, content, settings, given["at"])
        result = visit.api.import_rows(visit.caller, sheet.rows, dry_run=step != "confirm")
    except InputError as error:
        return _form(visit, "import", given, str(error))
    rows = [row._asdict() | one for row, one in zip(sheet.rows, result["rows"], strict=True)]
    return visit.page("imported", given=given, result=result | sheet.reading | {"rows": rows})


def _file(form: FormData) -> tuple[str, bytes]:
    if isinstance(upload := form.get("file"), UploadFile) and upload.filename:
        return PurePosixPath(upload.filename).name, upload.file.read()
    try:
        return field(form, "name"), base64.b64decode(field(form, "content"), validate=True)
    except ValueError:
        raise InputError("The form did not arrive whole. Choose the file again.") from None
