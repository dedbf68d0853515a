"""Uploading a sheet of people: its form, its preview, and what has been recorded."""

from pathlib import PurePosixPath

from fastapi import APIRouter, Response
from starlette.datastructures import UploadFile

from server_app.web.downloads import archive
from server_app.web.forms import Filled
from server_app.web.visit import Form, Kept, Ready, Visit, field, keep, redirect, refused
from unlearning.errors import InputError
from unlearning.protocol.documents import MAX_PAGE, Json, finding_in_words
from unlearning.request_sheet import RequestSheet, SheetSettings, read_requests

_LEFT_OUT = "It was left out, since nothing was found under its id."
router = APIRouter()


@router.get("/import")
def choose_sheet(visit: Ready, filled: Kept) -> Response:
    visit.caller.require("operator", "client")
    given = dict.fromkeys(["name", "at", *SheetSettings.names()], "") | filled.fields
    return visit.form_page("import", filled, given=given, federation=visit.federation)


@router.post("/import")
def upload(visit: Ready, form: Form, filled: Kept) -> Response:
    visit.caller.require("operator", "client")
    name = filled.fields.get("name", "")
    keep(filled, form, "at", *SheetSettings.names())
    if isinstance(file := form.get("file"), UploadFile) and file.filename:
        name = PurePosixPath(file.filename).name
        filled.file = file.file.read()
    filled.fields["name"] = name
    filled.result = {}
    return redirect("/import/preview", form=filled.key)


@router.get("/import/preview")
def preview(visit: Ready, filled: Kept) -> Response:
    try:
        sheet = _read(filled)
        result = filled.result or visit.api.import_rows(visit.caller, sheet.rows, dry_run=True)
    except InputError as error:
        return refused(filled, error, "/import")
    return _page(visit, filled, sheet, result)


@router.post("/import/preview")
def record(visit: Ready, form: Form, filled: Kept) -> Response:
    visit.caller.require("operator", "client")
    left_out = field(form, "unfound").split() if field(form, "step") == "found" else ()
    with filled.lock:
        try:
            rows = _read(filled).rows
            if field(form, "shown") != visit.api.sheet_id(rows):
                raise InputError("The sheet has changed since that preview. Look at it again.")
            numbers = {*left_out}
            rows = [r._replace(problem=_LEFT_OUT) if str(r.number) in numbers else r for r in rows]
            filled.result = filled.result or visit.api.import_rows(visit.caller, rows)
        except InputError as error:
            return refused(filled, error, "/import")
    return redirect("/import/preview", form=filled.key)


@router.get("/import/letters.zip")
def letters(visit: Ready, filled: Kept, start: int = 0) -> Response:
    rows = _read(filled).rows[max(start, 0) :][:MAX_PAGE]
    return archive("letters.zip", visit.api.cases.letters_of_sheet(visit.caller, rows))


def _read(filled: Filled) -> RequestSheet:
    given = filled.fields
    if not (given.get("name") and filled.file):
        raise InputError("Choose a file that is not empty.")
    settings = {key: given.get(key, "") for key in SheetSettings.names()}
    return read_requests(given["name"], filled.file, settings, given.get("at", ""))


def _page(visit: Visit, filled: Filled, sheet: RequestSheet, result: Json) -> Response:
    rows = [row._asdict() | one for row, one in zip(sheet.rows, result["rows"], strict=True)]
    groups: dict[str, list[Json]] = {"bad": [], "noted": [], "new": [], "known": []}
    for row in rows:
        row["remarks"] = finding_in_words(row) if row["outcome"] == "new" else []
        groups["noted" if row["remarks"] else row["outcome"]].append(row)
    unfound = [row["row"] for row in rows if row.get("found") == "not-found"]
    values: Json = {"result": result | sheet.reading, "groups": groups, "unfound": unfound}
    return visit.page("imported", filled=filled, **values)
