"""A signed-in person's call to the console: who it is, the form that came, and the page to show."""

import hmac
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser

from server_app.ledger.paging import Page
from server_app.service import sign_ins
from server_app.service.api import RequestApi
from server_app.service.profile import MAX_MESSAGE_BYTES
from server_app.service.tokens import Caller, NotAllowed, NotAuthenticated
from server_app.web.templates import render
from unlearning.errors import InputError, Unavailable
from unlearning.protocol.documents import Json

_TITLES = {403: "Not allowed", 404: "Not found", 409: "Not possible just now", 413: "Too large"}


@dataclass
class Visit:
    api: RequestApi
    caller: Caller
    secret: str  # of the session

    @property
    def form_token(self) -> str:
        return hmac.digest(self.secret.encode(), b"form", "sha256").hex()

    @cached_property
    def federation(self) -> Json:
        return self.api.status(self.caller, page=Page(1))

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        common = {"caller": self.caller, "form_token": self.form_token}
        common["organisation"] = self.api.settings.organisation
        return HTMLResponse(render(template, **common, **values), status)


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303)


def _signed_in(request: Request) -> Visit:
    api = request.app.state.api
    secret = request.cookies.get(request.app.state.cookie, "")
    if (caller := sign_ins.caller_of(api.ledger, secret)) is None:
        raise NotAuthenticated("")
    request.state.visit = visit = Visit(api, caller, secret)  # a refusal's page shows who it is
    api.admit(caller)
    return visit


SignedIn = Annotated[Visit, Depends(_signed_in)]


def _ready(visit: SignedIn) -> Visit:
    if not visit.api.is_open:
        raise Unavailable(
            "The federation is waiting for its sites. The overview shows how far it is."
        )
    return visit


class _InMemory(MultiPartParser):
    spool_max_size = MAX_MESSAGE_BYTES  # a sheet has people's ids, which must not reach the disk


async def any_form(request: Request) -> FormData:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await request.form()
    parser = _InMemory(
        request.headers, request.stream(), max_files=1, max_part_size=MAX_MESSAGE_BYTES
    )
    try:
        return await parser.parse()
    except (MultiPartException, ValueError):
        raise InputError("The form did not arrive whole. Send it again.") from None


async def _own_form(request: Request, visit: SignedIn) -> FormData:
    form = await any_form(request)
    if not hmac.compare_digest(field(form, "form_token").encode(), visit.form_token.encode()):
        raise NotAllowed("That form is from an earlier sign-in, or not ours. Load the page again.")
    return form


def field(form: FormData, name: str) -> str:
    value = form.get(name)
    return value.encode(errors="replace").decode().strip() if isinstance(value, str) else ""


def error_page(request: Request, status: int, text: str) -> Response:
    if status == 401:
        return redirect("/sign-in")
    values = {"title": _TITLES.get(status, "That did not work"), "text": text}
    if visit := getattr(request.state, "visit", None):
        response: Response = visit.page("error", status, **values)
        return response
    return HTMLResponse(render("error", caller=None, organisation="", **values), status)


Ready = Annotated[Visit, Depends(_ready)]
Form = Annotated[FormData, Depends(_own_form)]
