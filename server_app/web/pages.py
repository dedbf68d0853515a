"""The console's pages and downloads that change nothing."""

import json
import re
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response

from server_app.ledger.paging import Page
from server_app.service.overview import SOON_DAYS
from server_app.web.actions import offered
from server_app.web.downloads import archive, attachment, document_page
from server_app.web.visit import Form, Ready, SignedIn, Visit, field, redirect
from unlearning.errors import InputError, NotFound
from unlearning.protocol.documents import MAX_PAGE, Json
from unlearning.registry import load_method

_LISTED = 25  # requests on a page
router = APIRouter()


def _filters(only: str = "", client: str = "") -> Json:
    return {name: value for name, value in (("only", only), ("client", client)) if value}


Filters = Annotated[Json, Depends(_filters)]


@router.get("/")
def overview(visit: SignedIn) -> Response:
    if not visit.api.is_open:
        return visit.page("starting", federation=visit.federation)
    due = visit.api.due(visit.caller)
    return visit.page("overview", federation=visit.federation, soon_days=SOON_DAYS, **due)


@router.get("/requests")
def register(visit: Ready, filters: Filters, before: str = "") -> Response:
    return _register(visit, Page(_LISTED, before, **filters), filters)


@router.post("/requests")
def search(visit: Ready, form: Form) -> Response:
    """A search may be for a person's id, so it travels in a form and never in a URL."""
    filters = _filters(field(form, "only"), field(form, "client"))
    if not (text := field(form, "search")):
        return redirect(f"/requests?{urlencode(filters)}".rstrip("?"))
    return _register(visit, Page(MAX_PAGE, search=text, **filters), filters)


def _register(visit: Visit, page: Page, filters: Json) -> Response:
    federation = visit.api.status(visit.caller, page=page)
    return visit.page("register", federation=federation, page=page, filters=filters)


@router.get("/register.csv")
def register_file(visit: Ready, filters: Filters) -> Response:
    text = visit.api.register(visit.caller, Page(MAX_PAGE, **filters))["csv"]
    return attachment("register.csv", text, "text/csv")


@router.get("/letters.zip")
def letters(visit: Ready, filters: Filters, before: str = "") -> Response:
    page = Page(MAX_PAGE, before, **filters)
    files = {}
    for request in visit.api.status(visit.caller, page=page)["requests"]:
        reference = re.sub(r"[^\w-]+", "_", request["reference"] or "letter")[:60]
        written = visit.api.letter(visit.caller, request["id"])
        files[f"{reference}-{request['id']}.html"] = written["html"]
    return archive("letters.zip", files)


@router.get("/requests/{id}")
def one_request(visit: Ready, id: str, job: str = "") -> Response:
    if "kind" in (request := visit.api.status(visit.caller, id)):
        raise NotFound("That is a job, and no request.")
    actions = offered(visit.caller, request)
    values: Json = {"request": request, "actions": actions, "job": _job(visit, job)}
    return visit.page("request", **values)


@router.get("/requests/{id}/letter")
def letter(visit: Ready, id: str, save: bool = False) -> Response:
    return _letter(visit.api.letter(visit.caller, id), save)


@router.post("/requests/{id}/letter")
def letter_to(visit: Ready, form: Form, id: str) -> Response:
    if not (subject := field(form, "subject")):
        raise InputError("Give the id of the person to write to.")
    return _letter(visit.api.letter(visit.caller, id, subject), save=True)


def _letter(written: Json, save: bool) -> Response:
    if save:
        return attachment(f"letter-{written['id']}.html", written["html"], "text/html")
    return document_page(written["html"])


@router.get("/requests/{id}/receipt")
def receipt(visit: Ready, id: str) -> Response:
    signed = visit.api.receipt(visit.caller, id)
    name = f"receipt-{signed['request']}.json"
    return attachment(name, json.dumps(signed, indent=2), "application/json")


@router.get("/sites")
def sites(visit: Ready, job: str = "") -> Response:
    values: Json = {"blocked": visit.api.blocked(visit.caller), "job": _job(visit, job)}
    return visit.page("sites", federation=visit.federation, **values)


@router.get("/model")
def model(visit: Ready) -> Response:
    guarantee = load_method(visit.api.settings.method).guarantee
    return visit.page("model", federation=visit.federation, guarantee=guarantee)


@router.get("/model.zip")
def export(visit: Ready) -> Response:
    return archive("model.zip", visit.api.export(visit.caller))


@router.get("/receipts.pub")
def public_key(visit: Ready, request: Request) -> Response:
    return attachment("receipts.pub", request.app.state.files.public_key.read_bytes(), "text/plain")


@router.get("/report")
def report(visit: Ready) -> Response:
    return document_page(visit.api.report(visit.caller)["html"])


def _job(visit: Visit, name: str) -> Json | None:
    """The one that has just been asked for."""
    document = visit.api.status(visit.caller, name) if name else {}
    return document if "kind" in document else None
