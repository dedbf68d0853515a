"""The console's pages and downloads that change nothing."""

import json
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from server_app.ledger.cases.listing import SOON_DAYS, CasePage
from server_app.letters.page import fingerprint
from server_app.report.evaluation import as_html
from server_app.web.actions import offered
from server_app.web.downloads import archive, attachment, document_page
from server_app.web.visit import (
    Form,
    Kept,
    Ready,
    SignedIn,
    Visit,
    error_page,
    field,
    keep,
    redirect,
)
from unlearning.protocol.documents import MAX_PAGE, Json, Status
from unlearning.protocol.evaluations import side_by_side
from unlearning.registry import load_method

_LISTED = 25  # cases on a page
_UNDER_WAY = 5
router = APIRouter()


def _filters(
    only: str = "", client: str = "", held_by: str = "", sheet: str = "", form: str = ""
) -> Json:
    """A search may be for a person's id, so a URL has only the key of its `form`."""
    given = {"only": only, "client": client, "held_by": held_by, "sheet": sheet, "form": form}
    return {name: value for name, value in given.items() if value}


Filters = Annotated[Json, Depends(_filters)]


def page_of(visit: Visit, filters: Json, limit: int, after: str = "") -> CasePage:
    stated = {name: value for name, value in filters.items() if name != "form"}
    search = visit.filled(filters["form"]).fields.get("search", "") if "form" in filters else ""
    return CasePage(limit, after, **stated, search=search)


@router.get("/")
def overview(visit: SignedIn) -> Response:
    if not visit.api.is_open:
        return visit.page("starting", federation=visit.federation)
    cases = visit.api.cases
    return visit.page(
        "overview",
        federation=visit.federation,
        soon_days=SOON_DAYS,
        to_do=cases.listed(visit.caller, CasePage(_LISTED, only="to-do")),
        under_way=cases.listed(visit.caller, CasePage(_UNDER_WAY, only="under-way")),
    )


@router.get("/requests")
def register(visit: Ready, filters: Filters, after: str = "") -> Response:
    page = page_of(visit, filters, _LISTED, after)
    found = visit.api.cases.listed(visit.caller, page)
    values: Json = {"found": found, "page": page, "filters": filters, "soon_days": SOON_DAYS}
    return visit.page("register", federation=visit.federation, **values)


@router.post("/requests")
def search(visit: Ready, form: Form) -> Response:
    keep(filled := visit.filled(), form, "search")
    key = filled.key if filled.fields["search"] else ""
    return redirect("/requests", only=field(form, "only"), client=field(form, "client"), form=key)


@router.get("/register.csv")
def register_file(visit: Ready, filters: Filters) -> Response:
    text = visit.api.cases.register(visit.caller, page_of(visit, filters, MAX_PAGE))["csv"]
    return attachment("register.csv", text, "text/csv")


@router.get("/requests/{id}")
def one_case(visit: Ready, id: str, job: str = "", form: str = "") -> Response:
    case = visit.api.cases.one(visit.caller, id)
    basis = visit.api.status(visit.caller, case["basis"]) if case["basis"] else None
    return visit.page(
        "case",
        case=case,
        evidence=basis if basis and basis["status"] == Status.DONE else None,
        actions=offered(visit.caller, case),
        job=_job(visit, job),
        filled=visit.filled(form) if form else None,
        progress=visit.api.models.progress,
        letterhead=visit.api.cases.letterhead(visit.caller),
    )


@router.get("/requests/{id}/receipt")
def receipt(visit: Ready, id: str) -> Response:
    signed = visit.api.receipt(visit.caller, id)
    name = f"receipt-{signed['request']}.json"
    return attachment(name, json.dumps(signed, indent=2), "application/json")


@router.get("/sites")
def sites(visit: Ready, job: str = "") -> Response:
    held_up = visit.api.cases.held_up(visit.caller)
    return visit.page("sites", federation=visit.federation, held_up=held_up, job=_job(visit, job))


@router.get("/model")
def model(visit: Ready, job: str = "", name: str = "") -> Response:
    api = visit.api
    listed = api.list_models(visit.caller)["models"]
    common: Json = {"fingerprint": fingerprint(api.models.state), "job": _job(visit, job)}
    if len(listed) > 1 and not name:
        live = [one for one in listed if not one["retired_at"]]
        values: Json = {"models": listed, "live": live, "figures": side_by_side(live)}
        return visit.page("models", federation=visit.federation, **values, **common)
    server = api.models.named(name)
    return visit.page(
        "model",
        federation=api.outline(visit.caller, name),
        name=name,
        guarantee=load_method(server.settings.method).guarantee,
        evaluation=as_html(api.latest_evaluation(visit.caller, name), for_engineers=False),
        **common,
    )


@router.get("/model.zip")
def export(visit: Ready, name: str = "") -> Response:
    return archive("model.zip", visit.api.export(visit.caller, model=name))


@router.get("/receipts.pub")
def public_key(visit: Ready) -> Response:
    return attachment("receipts.pub", visit.api.models.state.public_key.read_bytes(), "text/plain")


@router.get("/report")
def report(visit: Ready, name: str = "") -> Response:
    return document_page(visit.api.report(visit.caller, name)["html"])


@router.get("/problem")
def problem(request: Request, filled: Kept) -> Response:
    """Why a form was refused."""
    return error_page(request, **filled.result) if "text" in filled.result else redirect("/")


def _job(visit: Visit, name: str) -> Json | None:
    """The one that has just been asked for."""
    document = visit.api.status(visit.caller, name) if name else {}
    return document if "kind" in document else None
