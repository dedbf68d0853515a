"""Running `fedforget host`: its token, its socket and its TLS."""

import secrets
import socket
import threading
from collections.abc import Sequence
from pathlib import Path

import torch
import uvicorn

from fedforget.hosting.app import host_app
from fedforget.hosting.current import CurrentModel
from fedforget.launcher.progress import tell
from fedforget.launcher.signals import stop_on_signals
from server_app import tls
from server_app.service.profile import host_and_port, is_loopback, joined
from unlearning.errors import InputError
from unlearning.export.files import DESCRIPTION
from unlearning.io.files import make_private_directory, write_file

_SHORTEST_TOKEN = 20


def run(
    directory: Path, listen: str, private: Path, names: Sequence[str], allow: Sequence[str]
) -> None:
    _require_published(directory)
    make_private_directory(private)
    token = _token(private / "token")
    torch.set_num_threads(1)  # a row is too little work to share
    current = CurrentModel(directory, allow)
    with _bound(listen) as listening:
        host, port = listening.getsockname()[:2]
        certificate = _certificate(private, names) if names or not is_loopback(host) else None
        config = uvicorn.Config(
            host_app(current, token),
            ssl_certfile=certificate,
            interface="asgi3",  # uvicorn cannot tell that from a partial
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        stop = stop_on_signals()
        if current.refreshed() is None:
            tell(f"No model is in {directory} yet. Calls are refused until the site publishes one.")
        serving = threading.Thread(target=server.run, args=([listening],))
        serving.start()
        address = f"{'https' if certificate else 'http'}://{joined(host, port)}"
        trust = f" Callers need {private / 'ca.crt'}." if certificate else ""
        tell(f"Listening on {address}. The token is in {private / 'token'}.{trust}")
        try:
            current.watch(stop)
        finally:
            server.should_exit = True
            serving.join()


def _require_published(directory: Path) -> None:
    description = directory / DESCRIPTION
    if not directory.is_dir() or (description.exists() and not description.is_symlink()):
        raise InputError(
            f"{directory} is no directory that a site publishes to, so no purge would reach its "
            "model. Start the site with publish=DIR, and give that."
        )


def _token(path: Path) -> str:
    if not path.exists():
        write_file(path, secrets.token_urlsafe(32))
    token = path.read_bytes().strip()
    if len(token) < _SHORTEST_TOKEN or not token.isascii():
        raise InputError(
            f"{path} must hold {_SHORTEST_TOKEN} ASCII characters or more. Delete it for a new one."
        )
    return token.decode()


def _bound(listen: str) -> socket.socket:
    try:
        host, port = host_and_port(listen)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host or "127.0.0.1", port), family=family, backlog=2048)
    except (OSError, ValueError, OverflowError):
        raise InputError(f"Cannot listen on {listen}. Give a free HOST:PORT as --listen.") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or answers wait 40 ms
    return listening


def _certificate(private: Path, names: Sequence[str]) -> Path:
    """The site's own `host.pem`, or else one from an authority that stays the same."""
    if (own := private / "host.pem").exists():
        return own
    key, authority = private / "ca.key", private / "ca.crt"
    if not (key.exists() and authority.exists()):
        for path, content in zip(
            (key, authority), tls.new_authority("fedforget host"), strict=True
        ):
            write_file(path, content)
    hosts = [*names, socket.gethostname()]
    issued = tls.new_certificate(key.read_bytes(), authority.read_bytes(), hosts)
    write_file(path := private / "issued.pem", b"".join(issued))
    return path
