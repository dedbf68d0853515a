"""A signed-in person's call to the console: who it is, the form that came, and the page to show.

Every form's answer is a redirection, so a page can always be loaded again.
"""

import hmac
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from server_app.service import sign_ins
from server_app.service.api import RequestApi
from server_app.service.profile import MAX_MESSAGE_BYTES
from server_app.service.tokens import Caller, NotAllowed, NotAuthenticated
from server_app.web.forms import Filled, Forms, new_key
from server_app.web.templates import render
from unlearning.errors import InputError, Unavailable
from unlearning.protocol.documents import Json

KEY = re.compile("[0-9a-f]{16}")
_TITLES = {403: "Not allowed", 404: "Not found", 409: "Not possible just now", 413: "Too large"}


@dataclass
class Visit:
    request: Request
    caller: Caller

    @property
    def api(self) -> RequestApi:
        api: RequestApi = self.request.app.state.api
        return api

    @property
    def forms(self) -> Forms:
        forms: Forms = self.request.app.state.forms
        return forms

    @property
    def form_token(self) -> str:
        """The same in each of a token's sessions, so that an open page outlasts one."""
        secret = self.request.app.state.form_secret
        return hmac.digest(secret, self.caller.name.encode(), "sha256").hex()

    @cached_property
    def federation(self) -> Json:
        return self.api.outline(self.caller)

    def filled(self, key: str = "") -> Filled:
        """What belongs to the form with this key, or else to a new one."""
        return self.forms.of(self.caller.name, key if KEY.fullmatch(key) else new_key())

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        is_operator = self.caller.role == "operator"
        state = str(self.request.app.state.files.directory)
        common = {
            "caller": self.caller,
            "form_token": self.form_token,
            "organisation": self.api.settings.organisation,
            "reach": ["--state", state] if is_operator else ["--profile", "profile.json"],
        }
        return HTMLResponse(render(template, **common, **values), status)

    def form_page(self, template: str, filled: Filled, /, **values: Any) -> Response:
        return self.page(template, 400 if filled.error else 200, filled=filled, **values)


def redirect(path: str, **query: object) -> Response:
    stated = urlencode({name: value for name, value in query.items() if value})
    return RedirectResponse(f"{path}?{stated}" if stated else path, 303)


def origin_of(request: Request) -> str:
    """The address, within the console, of the page from which a form was sent."""
    referer = urlsplit(request.headers.get("referer", ""))
    return own_address(f"{referer.path}?{referer.query}".rstrip("?"))


def own_address(address: str) -> str:
    return address if re.fullmatch(r"/(?!/)[\w/.?=&%+*-]*", address, re.ASCII) else "/"


def _signed_in(request: Request) -> Visit:
    api = request.app.state.api
    secret = request.cookies.get(request.app.state.cookie, "")
    if (caller := sign_ins.caller_of(api.ledger, secret)) is None:
        raise NotAuthenticated("")
    request.state.visit = visit = Visit(request, caller)  # a refusal's page shows who it is
    api.admit(caller)
    return visit


SignedIn = Annotated[Visit, Depends(_signed_in)]


def _ready(visit: SignedIn) -> Visit:
    if not visit.api.is_open:
        raise Unavailable(
            "The federation is waiting for its sites. The overview shows how far it is."
        )
    return visit


def _filled(request: Request, visit: SignedIn, form: str = "") -> Filled:
    """A form's page gets its key before it is shown, so that going back finds it."""
    if request.method == "GET" and not KEY.fullmatch(form):
        keyed = request.url.include_query_params(form=new_key())
        raise HTTPException(303, headers={"location": f"{keyed.path}?{keyed.query}"})
    return visit.filled(form)


class _InMemory(MultiPartParser):
    spool_max_size = MAX_MESSAGE_BYTES  # a sheet has people's ids, which must not reach the disk


async def any_form(request: Request) -> FormData:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await request.form(max_fields=100)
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
        raise NotAllowed("That form is from another sign-in, or not ours. Load the page again.")
    return form


def field(form: FormData, name: str) -> str:
    value = form.get(name)
    return value.encode(errors="replace").decode().strip() if isinstance(value, str) else ""


def keep(filled: Filled, form: FormData, *names: str) -> None:
    """What was typed replaces what was there, and any refusal of that."""
    filled.fields = {name: field(form, name) for name in names}
    filled.error = ""


def refused(filled: Filled, error: Exception, path: str) -> Response:
    """Back to the form, which says why."""
    if isinstance(error, NotAllowed):
        raise error
    filled.error = str(error)
    return redirect(path, form=filled.key)


def error_page(request: Request, status: int, text: str, back: str = "/") -> Response:
    values = {"title": _TITLES.get(status, "That did not work"), "text": text, "back": back}
    visit: Visit | None = getattr(request.state, "visit", None)
    if visit is None:
        return HTMLResponse(render("error", caller=None, organisation="", **values), status)
    if request.method == "GET":
        return visit.page("error", status, **values)
    filled = visit.filled()
    filled.result = {"status": status, "text": text, "back": origin_of(request)}
    return redirect("/problem", form=filled.key)


Ready = Annotated[Visit, Depends(_ready)]
Form = Annotated[FormData, Depends(_own_form)]
Kept = Annotated[Filled, Depends(_filled)]
