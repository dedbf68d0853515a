"""The HTTP adapter of the request API. A person's id is only ever in a body, never in a URL."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from server_app.ledger.paging import Page
from server_app.ledger.schemas import JobDocument, RequestDocument, Summary
from server_app.service.api import MAX_ROUNDS, RequestApi
from server_app.service.tokens import Caller, authenticate
from server_app.web.downloads import archive, attachment
from unlearning.errors import InputError, NotFound, listing
from unlearning.protocol.documents import FILTERS, MAX_PAGE, PAGE, Json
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


class _Input(BaseModel, extra="forbid", str_max_length=4096):
    """Whatever is not understood is refused, as is text that is not Unicode."""


class Forget(_Input, strict=True):
    kind: Literal["subject", "samples", "class", "client", "deleted"]
    values: list[str] = Field(description="Ids, class names or clients: at most 100,000.")
    at: str | None = Field(None, description="Confines it to this client.")
    method: str = Field("", description="Empty for the federation's.")
    key: str = Field("", description="Repeating a key returns the first request.")
    dry_run: bool = Field(False, description="Report what would happen, and queue nothing.")
    near: bool = Field(False, description="Take the near matches too.")
    reference: str = Field("", description="Such as a ticket's number. It is stored and shown.")
    received: str = Field("", description="In ISO 8601. The deadline runs from then.")


class Filters(_Input):
    only: str = Field("", json_schema_extra={"enum": ["", *FILTERS]})
    client: str = ""
    reference: str = ""


class Paged(Filters):
    limit: int = Field(PAGE, ge=1, le=MAX_PAGE)
    before: str = Field("", description="The `next` of the last page.")


class Person(_Input):
    subject: str = Field(pattern=r"\S", description="A person's id.")


class Search(Paged, Person):
    pass


class Reading(_Input):
    dry_run: bool = False
    at: str = Field("", description="The client of the rows that name none.")
    method: str = ""
    subject_column: str = ""
    reference_column: str = ""
    received_column: str = ""
    site_column: str = ""
    sheet: str = ""
    encoding: str = ""
    date_order: Literal["auto", "day-first", "month-first"] = "auto"


class Training(_Input, strict=True):
    rounds: int = Field(ge=1, le=MAX_ROUNDS)
    classes: list[str] = Field([], description="Classes to add first.")


class WriteOff(_Input):
    client: str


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
    return api.forget(caller, target, call.method, call.key, call.dry_run, *tracking)


@router.get("/requests", responses=_SUMMARY)
def list_requests(api: Api, caller: Who, page: Annotated[Paged, Query()]) -> Json:
    """The federation, with the latest requests that match."""
    return api.status(caller, page=Page(**page.model_dump()))


@router.post("/search", responses=_SUMMARY)
def search(api: Api, caller: Who, page: Search) -> Json:
    """The federation, with the latest requests that name a person."""
    return api.status(caller, page=Page(**page.model_dump()))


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
def audit(api: Api, caller: Who, id: str) -> Json:
    """Queue an audit of a request."""
    return api.audit(caller, id)


@router.get("/requests/{id}/receipt")
def receipt(api: Api, caller: Who, id: str, head: str = "") -> Json:
    """A request's signed receipt, which also vouches for a `head` that was saved earlier."""
    return api.receipt(caller, id, head)


@router.get("/requests/{id}/letter")
def letter(api: Api, caller: Who, id: str) -> Json:
    """A request's letter, under `html`."""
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


@router.get("/register", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def register(api: Api, caller: Who, filters: Annotated[Filters, Query()]) -> Response:
    """All requests that match, as CSV."""
    text = api.register(caller, Page(**filters.model_dump()))["csv"]
    return attachment("register.csv", text, "text/csv")


@router.get("/report")
def report(api: Api, caller: Who) -> Json:
    """The report, under `html`."""
    return api.report(caller)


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
    return api.train(caller, call.rounds, call.classes)


@router.post("/retrain", responses=_JOB)
def retrain(api: Api, caller: Who) -> Json:
    """Queue one retraining, which makes all approximate requests exact."""
    return api.retrain(caller)


@router.post("/write-off", responses=_JOB)
def write_off(api: Api, caller: Who, call: WriteOff) -> Json:
    """Queue the writing off of a client that will never purge."""
    return api.write_off(caller, call.client)


@router.get(
    "/model", response_class=Response, responses={200: {"content": {"application/zip": {}}}}
)
def export(api: Api, caller: Who, unconfirmed: bool = False) -> Response:
    """The current model's export. Check its files against `signature.json`."""
    return archive("model.zip", api.export(caller, unconfirmed))


@router.get("/erasures")
def erasures(api: Api, caller: Who, model: str, receipt_head: str = "") -> Json:
    """Whether data has left the model since an export with this `digest` and `receipt_head`."""
    return api.erasures(caller, model, receipt_head)
