"""What every HTTP call must pass before it is read: its host, its origin and its size."""

from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from server_app.service.profile import MAX_MESSAGE_BYTES
from unlearning.documents import MAX_SHEET_BYTES

_SHEET_LIMIT = f"A sheet may have up to {MAX_SHEET_BYTES // 2**20} MiB. Split it into several."
_LIMITS = {
    "/v1/requests": (MAX_MESSAGE_BYTES, "A request may have up to 16 MiB. Split it into several."),
    "/v1/imports": (MAX_SHEET_BYTES, _SHEET_LIMIT),
    "/import": (3 * MAX_SHEET_BYTES // 2, _SHEET_LIMIT),  # the confirmation has it in base64
}
_OTHERWISE = (2**18, "This call may have up to 256 KiB. Send less.")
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
Refusal = Callable[[Request, int, str], Response]


class Guards:
    def __init__(self, app: ASGIApp, hosts: Sequence[str], refusal: Refusal) -> None:
        self._app, self._hosts, self._refusal = app, {host.lower() for host in hosts}, refusal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, read = Request(scope), 0
        limit, too_large = _LIMITS.get(scope["path"], _OTHERWISE)

        async def limited() -> Message:
            nonlocal read
            message = await receive()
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
        await app(scope, limited, with_headers)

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
