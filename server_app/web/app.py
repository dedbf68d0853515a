"""The web application: its routes, and errors as each adapter shows them."""

import hmac
from collections.abc import Sequence

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from server_app.ledger.database import DISK_ERRORS, unwritable
from server_app.service.access import TooFast
from server_app.service.api import RequestApi
from server_app.service.tokens import NotAllowed, NotAuthenticated
from server_app.state import State
from server_app.web import actions, editing, http_api, intake, letters, pages, sheets, signing_in
from server_app.web.forms import Forms
from server_app.web.guards import Guards
from server_app.web.visit import error_page
from unlearning.errors import FedforgetError, InputError, NotFound

_STATUSES = (
    (NotAuthenticated, 401),
    (NotAllowed, 403),
    (NotFound, 404),
    (TooFast, 429),
    (InputError, 400),
    (FedforgetError, 409),
)
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "60"}}


def web_app(api: RequestApi, state: State, hosts: Sequence[str], port: int) -> ASGIApp:
    app = FastAPI(
        title="fedforget",
        version="1",
        summary="Requests to forget, with the tokens, roles and documents of the gRPC service.",
        docs_url=None,  # those pages load scripts from other hosts
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.api = api
    app.state.files = state
    app.state.forms = Forms()
    app.state.form_secret = hmac.digest(state.secret(), b"forms", "sha256")
    # Browsers send a host's cookies to all of its ports.
    app.state.cookie = f"fedforget-{port}"
    app.include_router(http_api.router)
    for console in (signing_in, intake, sheets, editing, actions, letters, pages):
        app.include_router(console.router, include_in_schema=False)
    refusals = FedforgetError, RequestValidationError, HTTPException, ClientDisconnect
    for kind in (*refusals, *DISK_ERRORS):
        app.add_exception_handler(kind, _handled)
    return Guards(app, api.ledger, hosts, _refusal)


async def _handled(request: Request, error: Exception) -> Response:
    if isinstance(error, NotAuthenticated) and not _is_of_the_api(request):
        return await signing_in.session_ended(request)
    if isinstance(error, ClientDisconnect):  # as a browser does at a double click
        return Response(status_code=400)
    if isinstance(error, HTTPException) and error.status_code == 303:
        return Response(status_code=303, headers=error.headers)
    if isinstance(error, HTTPException):
        response = _refusal(request, error.status_code, f"{error.detail.rstrip('.')}.")
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        problems = (
            f"{'.'.join(map(str, one['loc']))}: {one['msg']}." for one in error.errors()[:5]
        )
        return _refusal(request, 400, " ".join(problems))
    if isinstance(error, FedforgetError):
        return _refusal(request, next(n for k, n in _STATUSES if isinstance(error, k)), str(error))
    return _refusal(request, 503, unwritable(error))


def _is_of_the_api(request: Request) -> bool:
    return str(request.scope["path"]).startswith(("/v1", "/openapi"))


def _refusal(request: Request, status: int, text: str) -> Response:
    if _is_of_the_api(request):
        return http_api.Document({"error": text}, status, _HEADERS.get(status))
    return error_page(request, status, text)
