"""Exchanging a token for a cookie, and the files that every page loads."""

import json
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse
from starlette.datastructures import FormData, UploadFile

from server_app.service import sign_ins
from server_app.service.tokens import NotAuthenticated
from server_app.web.templates import assets, render
from server_app.web.visit import Form, SignedIn, any_form, field, redirect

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
def sign_in_page(request: Request, code: str = "") -> Response:
    if not code:
        return _page(request)
    try:
        return _with_cookie(request, sign_ins.follow_link(request.app.state.api.ledger, code))
    except NotAuthenticated as error:
        return _page(request, str(error))


@router.post("/sign-in")
def sign_in(request: Request, form: Annotated[FormData, Depends(any_form)]) -> Response:
    upload = form.get("profile")
    token = field(form, "token")
    profile = upload.file.read() if isinstance(upload, UploadFile) else b""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        token = ascii(json.loads(profile or token)["token"]).strip("'")
    try:
        return _with_cookie(request, sign_ins.begin(request.app.state.api.ledger, token))
    except NotAuthenticated as error:
        return _page(request, str(error))


@router.post("/sign-out")
def sign_out(request: Request, visit: SignedIn, form: Form) -> Response:
    sign_ins.end(visit.api.ledger, visit.secret)
    (response := redirect("/sign-in")).delete_cookie(request.app.state.cookie)
    return response


def _page(request: Request, error: str = "") -> Response:
    organisation = request.app.state.api.settings.organisation
    html = render("sign_in", caller=None, organisation=organisation, error=error)
    return HTMLResponse(html, 403 if error else 200)


def _with_cookie(request: Request, secret: str) -> Response:
    # Behind a proxy that ends TLS, only these show how the browser has come.
    ways = request.scope["scheme"], *map(request.headers.get, ("origin", "x-forwarded-proto"))
    response = redirect("/")
    secure = any((way or "").startswith("https") for way in ways)
    response.set_cookie(request.app.state.cookie, secret, secure=secure, httponly=True)
    return response
