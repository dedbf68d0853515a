"""The HTTP adapter of the request API. A person's id is only ever in a body, never in a URL."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from server_app.ledger.cases.listing import CasePage
from server_app.ledger.paging import Page
from server_app.ledger.schemas import (
    CaseDocument,
    CaseList,
    JobDocument,
    ModelList,
    RequestDocument,
    Summary,
)
from server_app.service.api import RequestApi
from server_app.service.tokens import Caller, authenticate
from server_app.web.downloads import archive, attachment
from server_app.web.http_inputs import (
    CaseFilters,
    CaseSearch,
    Correction,
    Evaluating,
    Extension,
    Filters,
    Forget,
    Lookup,
    NewModel,
    Paged,
    PagedCases,
    Person,
    Reading,
    Retry,
    Search,
    Sent,
    Training,
    WriteOff,
)
from unlearning.errors import InputError, NotFound, listing
from unlearning.protocol.documents import Json
from unlearning.protocol.targets import Target
from unlearning.request_sheet import read_requests

_SHEETS = {
    "text/csv": "sheet.csv",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "sheet.xlsx",
}
_BINARY = {"schema": {"type": "string", "format": "binary"}}


class Document(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # as gRPC's, in ASCII


class Error(BaseModel):
    error: str = Field(description="The cause and the fix.")


def _api(request: Request) -> RequestApi:
    api: RequestApi = request.app.state.api
    return api


Api = Annotated[RequestApi, Depends(_api)]
Token = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _caller(api: Api, token: Token) -> Caller:
    """A cookie does not count here, so no page can call on its reader's behalf."""
    return api.admit(authenticate(api.ledger, token.credentials if token else ""))


def _require_known_parameters(request: Request) -> None:
    """FastAPI would ignore them, and a mistyped `dry_run` would then do the work."""
    route = request.scope["route"]
    takes_model = any(
        isinstance(one.field_info.annotation, type(BaseModel))
        for one in route.dependant.query_params
    )
    known = {one.alias for one in route.dependant.query_params}
    if not takes_model and (unknown := request.query_params.keys() - known):
        raise InputError(
            f"This call takes no {listing(sorted(unknown))} in its URL. See /openapi.json."
        )


async def _body(request: Request) -> bytes:
    return await request.body()


Who = Annotated[Caller, Depends(_caller)]
Answers = dict[int | str, dict[str, Any]]
_REQUEST: Answers = {200: {"model": RequestDocument}}
_JOB: Answers = {200: {"model": JobDocument}}
_CASE: Answers = {200: {"model": CaseDocument}}
_CASES: Answers = {200: {"model": CaseList}}
_CSV: Answers = {200: {"content": {"text/csv": {}}}}
_ZIP: Answers = {200: {"content": {"application/zip": {}}}}
_SUMMARY: Answers = {200: {"model": Summary}}
router = APIRouter(
    prefix="/v1",
    default_response_class=Document,
    dependencies=[Depends(_caller), Depends(_require_known_parameters)],
    responses={"4XX": {"model": Error}, "5XX": {"model": Error}},
)


@router.post("/requests", responses={200: {"description": "The request, or the dry run."}})
def forget(api: Api, caller: Who, call: Forget) -> Json:
    """Queue a request. The answer comes only once it is on disk."""
    target = Target(call.kind, tuple(dict.fromkeys(call.values)), call.at or None, call.near)
    tracking = call.reference, call.received
    return api.forget(caller, target, call.method, call.key, call.dry_run, *tracking, call.model)


@router.post("/lookups", responses=_CASE)
def lookup(api: Api, caller: Who, call: Lookup) -> Json:
    """Ask which models have learnt from a person. The case has the answer once it is `answered`."""
    target = Target("subject", (call.subject.strip(),), call.at or None)
    return api.lookup(caller, target, call.key, call.reference, call.received)


@router.get("/models", responses={200: {"model": ModelList}})
def list_models(api: Api, caller: Who) -> Json:
    """The federation's models, with the retired ones."""
    return api.list_models(caller)


@router.post("/models", responses=_JOB)
def add_model(api: Api, caller: Who, call: NewModel) -> Json:
    """Add a model, once the sites have checked their data for it. The job trains it."""
    return api.add_model(caller, call.name, call.settings)


@router.post("/models/{name}/retire", responses=_REQUEST)
def retire_model(api: Api, caller: Who, name: str) -> Json:
    """Queue the purging of a whole model."""
    return api.retire_model(caller, name)


@router.get("/requests", responses=_SUMMARY)
def list_requests(api: Api, caller: Who, page: Annotated[Paged, Query()]) -> Json:
    """The federation, with the latest requests that match."""
    return api.status(caller, "", Page(**page.model_dump(exclude={"model"})), page.model)


@router.post("/search", responses=_SUMMARY)
def search(api: Api, caller: Who, page: Search) -> Json:
    """The federation, with the latest requests that name a person."""
    return api.status(caller, "", Page(**page.model_dump(exclude={"model"})), page.model)


@router.get("/requests/{id}", responses=_REQUEST)
def get_request(api: Api, caller: Who, id: str) -> Json:
    """One request."""
    if "kind" in (document := api.status(caller, id)):
        raise NotFound(f"{id} is a job. Ask for it under /v1/jobs.")
    return document


@router.post("/requests/{id}/cancel", responses=_REQUEST)
def cancel(api: Api, caller: Who, id: str) -> Json:
    """Withdraw a request that is queued or waiting, or has failed."""
    return api.cancel(caller, id)


@router.post("/requests/{id}/undo", responses=_JOB)
def undo(api: Api, caller: Who, id: str) -> Json:
    """Queue the undoing of a request."""
    return api.undo(caller, id)


@router.post("/requests/{id}/audit", responses=_JOB)
def audit(api: Api, caller: Who, id: str, model: str = "") -> Json:
    """Queue an audit of a request."""
    return api.audit(caller, id, model)


@router.get("/requests/{id}/receipt")
def receipt(api: Api, caller: Who, id: str, head: str = "") -> Json:
    """A request's signed receipt, which also vouches for a `head` that was saved earlier."""
    return api.receipt(caller, id, head)


@router.get("/requests/{id}/letter")
def letter(api: Api, caller: Who, id: str) -> Json:
    """The letter of a request's case, under `html`. A case's id is its first request's."""
    return api.letter(caller, id)


@router.post("/requests/{id}/letter")
def letter_to(api: Api, caller: Who, id: str, person: Person) -> Json:
    """The letter to one of a request's people, which shows their id."""
    return api.letter(caller, id, person.subject)


@router.post(
    "/imports",
    openapi_extra={"requestBody": {"required": True, "content": dict.fromkeys(_SHEETS, _BINARY)}},
)
def import_sheet(
    api: Api,
    caller: Who,
    request: Request,
    how: Annotated[Reading, Query()],
    content: Annotated[bytes, Depends(_body)],
) -> Json:
    """Queue a request for each row of a sheet that is not recorded yet."""
    caller.require("operator", "client")
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in _SHEETS:
        raise InputError(
            f"Send the file as the body, with the Content-Type {' or '.join(_SHEETS)}."
        )
    given = how.model_dump(exclude={"dry_run", "at", "method"})
    settings = {name.replace("_", "-"): value for name, value in given.items()}
    sheet = read_requests(_SHEETS[media_type], content, settings, how.at)
    return api.import_rows(caller, sheet.rows, how.method, how.dry_run) | sheet.reading


@router.get("/register", response_class=Response, responses=_CSV)
def register(api: Api, caller: Who, filters: Annotated[Filters, Query()]) -> Response:
    """All requests that match, as CSV."""
    text = api.register(caller, Page(**filters.model_dump()))["csv"]
    return attachment("register.csv", text, "text/csv")


@router.get("/cases", responses=_CASES)
def list_cases(api: Api, caller: Who, page: Annotated[PagedCases, Query()]) -> Json:
    """A page of cases, with the counts of all filters."""
    return api.cases.listed(caller, CasePage(**page.model_dump()))


@router.post("/case-search", responses=_CASES)
def search_cases(api: Api, caller: Who, page: CaseSearch) -> Json:
    """The cases with a reference, or of a person."""
    return api.cases.listed(caller, CasePage(**page.model_dump()))


@router.get("/case-register", response_class=Response, responses=_CSV)
def case_register(api: Api, caller: Who, filters: Annotated[CaseFilters, Query()]) -> Response:
    """All cases that match, as CSV."""
    text = api.cases.register(caller, CasePage(**filters.model_dump()))["csv"]
    return attachment("register.csv", text, "text/csv")


@router.get("/letters", response_class=Response, responses=_ZIP)
def letters(api: Api, caller: Who, page: Annotated[PagedCases, Query()]) -> Response:
    """The letters of a page of cases, and their index."""
    return archive("letters.zip", api.cases.letters(caller, CasePage(**page.model_dump())))


@router.get("/cases/{id}", responses=_CASE)
def get_case(api: Api, caller: Who, id: str) -> Json:
    """One case, by its own id or by that of any of its requests."""
    return api.cases.one(caller, id)


@router.post("/cases/{id}/correct", responses=_CASE)
def correct_case(api: Api, caller: Who, id: str, call: Correction) -> Json:
    """Correct a case. What it had asked for by mistake is taken back, if it still can be."""
    return api.cases.correct(caller, id, **call.model_dump())


@router.post("/cases/{id}/retry", responses=_CASE)
def retry_case(api: Api, caller: Who, id: str, call: Retry) -> Json:
    """Ask anew for what a case asks."""
    return api.cases.retry(caller, id, call.near, call.method)


@router.post("/cases/{id}/withdraw", responses=_CASE)
def withdraw_case(api: Api, caller: Who, id: str) -> Json:
    """Cancel or undo a case's requests."""
    return api.cases.withdraw(caller, id)


@router.post("/cases/{id}/extend", responses=_CASE)
def extend_case(api: Api, caller: Who, id: str, call: Extension) -> Json:
    """Extend a case's deadline."""
    return api.cases.extend(caller, id, call.until, call.reason)


@router.post("/cases/{id}/sent", responses=_CASE)
def mark_sent(api: Api, caller: Who, id: str, call: Sent) -> Json:
    """Record that a case's letter has been sent."""
    return api.cases.mark_sent(caller, id, call.state)


@router.get("/report")
def report(api: Api, caller: Who, model: str = "") -> Json:
    """The report, under `html`."""
    return api.report(caller, model)


@router.get("/jobs/{id}", responses=_JOB)
def get_job(api: Api, caller: Who, id: str) -> Json:
    """One job."""
    if "kind" not in (document := api.status(caller, id)):
        raise NotFound(f"{id} is a request. Ask for it under /v1/requests.")
    return document


@router.post("/purge", responses=_JOB)
def purge(api: Api, caller: Who) -> Json:
    """Queue a purge of all requests that are done by then."""
    return api.purge(caller)


@router.post("/train", responses=_JOB)
def train(api: Api, caller: Who, call: Training) -> Json:
    """Queue further rounds of training."""
    return api.train(caller, call.rounds, call.classes, call.model)


@router.post("/retrain", responses=_JOB)
def retrain(api: Api, caller: Who, model: str = "") -> Json:
    """Queue one retraining, which makes all approximate requests exact."""
    return api.retrain(caller, model)


@router.post("/evaluate")
def evaluate(api: Api, caller: Who, call: Evaluating) -> Json:
    """Judge the current model on the sites' held-out rows."""
    return api.evaluate(caller, call.threshold, call.positive, call.by, call.model)


@router.post("/write-off", responses=_JOB)
def write_off(api: Api, caller: Who, call: WriteOff) -> Json:
    """Queue the writing off of a client that will never purge."""
    return api.write_off(caller, call.client)


@router.get("/model", response_class=Response, responses=_ZIP)
def export(api: Api, caller: Who, unconfirmed: bool = False, model: str = "") -> Response:
    """The current model's export. Check its files against `signature.json`."""
    return archive("model.zip", api.export(caller, unconfirmed, model))


@router.get("/erasures")
def erasures(
    api: Api, caller: Who, model: str, receipt_head: str = "", model_name: str = ""
) -> Json:
    """Whether data has left the model since an export with this `digest` and `receipt_head`."""
    return api.erasures(caller, model, receipt_head, model_name)
