"""The web server's socket, its TLS, and its thread."""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from cryptography import x509

from server_app import tls
from server_app.service.api import RequestApi
from server_app.service.listeners import cannot_listen
from server_app.service.profile import host_and_port, is_loopback, joined
from server_app.state import State
from server_app.web.app import web_app
from server_app.web.certificates import console_certificate
from server_app.web.guards import READ_SECONDS, ImpatientProtocol
from unlearning.errors import InputError
from unlearning.settings import Settings

_USUAL = "127.0.0.1:50552"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@contextmanager
def web_service(api: RequestApi, state: State) -> Iterator[str | None]:
    """Yields the console's address, if it is on."""
    settings = api.settings
    is_kit = state.certificate.exists()
    if settings.web_listen == "auto" and is_kit and settings.web_certificate != "none":
        raise InputError("web-certificate is for the console, which is off. Set web-listen too.")
    if settings.web_listen == "none" or (settings.web_listen == "auto" and is_kit):
        yield None
        return
    with _bound(settings.web_listen) as listening:
        host, port = listening.getsockname()[:2]
        certificate, key = _tls_files(settings, state, host)
        names = _names_in(certificate) if certificate else [host]
        config = uvicorn.Config(
            web_app(api, state, [*names, *_LOOPBACK], port),
            ssl_certfile=certificate,
            ssl_keyfile=key,
            loop="asyncio",
            http=ImpatientProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=READ_SECONDS,  # a form that meets the closing is lost
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        try:
            name = next((name for name in names if "*" not in name), "localhost")
            yield f"{'https' if certificate else 'http'}://{joined(name, port)}"
        finally:
            server.should_exit = True
            thread.join()


def _bound(setting: str) -> socket.socket:
    """With `auto` the address stays the same where it can, so that bookmarks last."""
    for address in (_USUAL, "127.0.0.1:0") if setting == "auto" else (setting,):
        host, port = host_and_port(address)
        with suppress(OSError):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listening = socket.create_server((host, port), family=family)
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or answers wait 40 ms
            return listening
    raise cannot_listen("web-listen", setting)


def _tls_files(settings: Settings, state: State, host: str) -> tuple[Path | None, Path | None]:
    """The certificate's and the key's. Nothing leaves the machine unencrypted."""
    given = settings.web_certificate, settings.web_key
    certificate, key = (None if name == "none" else Path(name) for name in given)
    if key and not certificate:
        raise InputError("web-key needs web-certificate. Give both, or neither.")
    if certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, lambda: "")
        except OSError as error:
            raise InputError(
                f"Cannot use {certificate} as web-certificate ({error.strerror}). Give a PEM file "
                "with the certificate's chain, and as web-key its key without a password."
            ) from None
    elif not is_loopback(host):
        certificate = console_certificate(state, host)
    return certificate, key


def _names_in(certificate: Path) -> list[str]:
    try:
        return [str(name.value) for name in tls.names_in(certificate.read_bytes())]
    except x509.ExtensionNotFound:
        raise InputError(
            f"{certificate} names no host, so browsers refuse it. Get another."
        ) from None
