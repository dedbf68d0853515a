"""Exchanging a token for a cookie, and the files that every page loads."""

import json
from contextlib import suppress
from typing import Annotated
from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse
from starlette.datastructures import FormData, UploadFile

from server_app.service import sign_ins
from server_app.service.tokens import NotAuthenticated, authenticate
from server_app.web.templates import assets, render
from server_app.web.visit import (
    KEY,
    Form,
    SignedIn,
    any_form,
    field,
    origin_of,
    own_address,
    redirect,
)

_TYPED = "application/x-www-form-urlencoded"
_ENDED = "Your session has ended. Sign in again, and you will find what you had typed."
router = APIRouter()


@router.get("/console.css")
def style() -> Response:
    return Response(assets.STYLE, media_type="text/css")


@router.get("/console.js")
def script() -> Response:
    return Response(assets.SCRIPT, media_type="text/javascript")


@router.get("/icon.svg")
def icon() -> Response:
    return Response(assets.ICON, media_type="image/svg+xml")


@router.get("/sign-in")
def sign_in_page(request: Request, code: str = "", to: str = "/") -> Response:
    if not code:
        return _page(request, to)
    try:
        secret = sign_ins.follow_link(request.app.state.api.ledger, code)
    except NotAuthenticated as error:
        return _page(request, to, error=str(error))
    return _with_cookie(request, secret, "/")


@router.post("/sign-in")
def sign_in(request: Request, form: Annotated[FormData, Depends(any_form)]) -> Response:
    upload = form.get("profile")
    token = field(form, "token")
    to = own_address(field(form, "to"))
    typed = field(form, "typed")
    profile = upload.file.read() if isinstance(upload, UploadFile) else b""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        token = ascii(json.loads(profile or token)["token"]).strip("'")
    ledger = request.app.state.api.ledger
    try:
        secret = sign_ins.begin(ledger, token)
    except NotAuthenticated as error:
        return _page(request, to, typed, str(error))
    key = dict(parse_qsl(urlsplit(to).query)).get("form", "")
    if typed and KEY.fullmatch(key):
        filled = request.app.state.forms.of(authenticate(ledger, token).name, key)
        filled.fields |= dict(parse_qsl(typed, keep_blank_values=True))
    return _with_cookie(request, secret, to)


@router.post("/sign-out")
def sign_out(request: Request, visit: SignedIn, form: Form) -> Response:
    cookie = request.app.state.cookie
    sign_ins.end(visit.api.ledger, request.cookies[cookie])
    visit.forms.drop(visit.caller.name)
    (response := redirect("/sign-in")).delete_cookie(cookie)
    return response


async def session_ended(request: Request) -> Response:
    """Signing in leads back to the page. What was typed there waits in the sign-in form."""
    if request.method == "GET":
        address = f"{request.url.path}?{request.url.query}".rstrip("?")
        return redirect("/sign-in", to=address if address != "/" else "")
    to = origin_of(request)
    is_typed = request.headers.get("content-type", "").startswith(_TYPED)
    if not (is_typed and to.startswith(f"{request.url.path}?form=")):  # a preview's is kept already
        return redirect("/sign-in", to=to)
    form = await any_form(request)
    typed = {name: field(form, name) for name in form if name not in ("form_token", "step")}
    return _page(request, to, urlencode(typed), _ENDED)


def _page(request: Request, to: str, typed: str = "", error: str = "") -> Response:
    organisation = request.app.state.api.settings.organisation
    carried = {"to": own_address(to), "typed": typed}
    html = render("sign_in", caller=None, organisation=organisation, error=error, carried=carried)
    return HTMLResponse(html, 403 if error else 200)


def _with_cookie(request: Request, secret: str, to: str) -> Response:
    # Behind a proxy that ends TLS, only these show how the browser has come.
    ways = request.scope["scheme"], *map(request.headers.get, ("origin", "x-forwarded-proto"))
    response = redirect(to)
    secure = any((way or "").startswith("https") for way in ways)
    response.set_cookie(request.app.state.cookie, secret, secure=secure, httponly=True)
    return response
