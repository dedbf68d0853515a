"""What every HTTP call must pass before it is read: its host, origin, token, size and time."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from server_app.ledger.database import DISK_ERRORS, Ledger
from server_app.service.profile import MAX_MESSAGE_BYTES
from server_app.service.tokens import NotAuthenticated, authenticate
from unlearning.protocol.documents import MAX_SHEET_BYTES

_SHEET_LIMIT = f"A sheet may have up to {MAX_SHEET_BYTES // 2**20} MiB. Split it into several."
_LIMITS = {
    "/v1/requests": (MAX_MESSAGE_BYTES, "A request may have up to 16 MiB. Split it into several."),
    "/v1/imports": (MAX_SHEET_BYTES, _SHEET_LIMIT),
    "/import": (MAX_SHEET_BYTES + 2**17, _SHEET_LIMIT),  # with the rest of its form
}
_OTHERWISE = (2**18, "This call may have up to 256 KiB. Send less.")
_TOO_SLOW = "The call did not arrive whole in time. Send it again."
_FRAMELESS = "default-src 'none'; frame-ancestors 'none'; base-uri 'none'"
OF_DOCUMENTS = f"{_FRAMELESS}; style-src 'unsafe-inline'; img-src data:; form-action 'none'"
_HEADERS = {
    "content-security-policy": f"{_FRAMELESS}; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'",
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}
READ_SECONDS = 60  # for a call's header, and again for its body
Refusal = Callable[[Request, int, str], Response]


class ImpatientProtocol(H11Protocol):
    """Uvicorn would wait for ever for a header that does not end."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_header()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._await_header()

    def _await_header(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(READ_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()


class Guards:
    def __init__(
        self, app: ASGIApp, ledger: Ledger, hosts: Sequence[str], refusal: Refusal
    ) -> None:
        self._ledger = ledger
        self._app = app
        self._hosts = {host.lower() for host in hosts}
        self._refusal = refusal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        read = 0
        is_whole = False
        deadline = asyncio.get_running_loop().time() + READ_SECONDS
        limit, too_large = _LIMITS.get(scope["path"], _OTHERWISE)

        async def limited() -> Message:
            nonlocal read, is_whole
            try:
                async with asyncio.timeout_at(None if is_whole else deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, _TOO_SLOW, {"connection": "close"}) from None
            is_whole = not message.get("more_body")
            if (read := read + len(message.get("body", b""))) > limit:
                raise HTTPException(413, too_large)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        app = self._app
        if not self._is_own(request.headers.get("host", "")):
            text = "This server has another name. Use the address that `fedforget status` shows."
            app = self._refusal(request, 400, text)
        elif request.method not in ("GET", "HEAD") and _is_cross_origin(request):
            app = self._refusal(
                request, 403, "That came from another site's page, and was refused."
            )
        elif int(request.headers.get("content-length", 0)) > limit:
            app = self._refusal(request, 413, too_large)
        elif request.method == "POST" and (why := self._lacks_token(request)):
            app = self._refusal(request, 401, why)
        await app(scope, limited, with_headers)

    def _lacks_token(self, request: Request) -> str | None:
        """FastAPI reads a body before it asks for the token. The console's forms ask first."""
        if request.scope["path"].startswith("/v1"):
            token = get_authorization_scheme_param(request.headers.get("authorization"))[1]
            try:
                with suppress(*DISK_ERRORS):  # the call itself reports those
                    authenticate(self._ledger, token)
            except NotAuthenticated as error:
                return str(error)
        return None

    def _is_own(self, header: str) -> bool:
        """Or a page could reach this server by pointing its own name at it."""
        try:
            name = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        return name in self._hosts or f"*.{name.partition('.')[2]}" in self._hosts


def _is_cross_origin(request: Request) -> bool:
    """A program sends neither header."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers["host"]
