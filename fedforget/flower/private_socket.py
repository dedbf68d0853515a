"""Flower's Control and Runtime APIs, on a Unix socket in the place of a port.

Neither has a login, and whoever reaches them can run code. Any user of a machine can reach a port,
or take it while its server restarts. The socket lies in the private home of Flower's processes.

Usage: python -m fedforget.flower.private_socket FLOWER_COMMAND ARGUMENTS...
"""

import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import httpx

from fedforget.flower.importing import uncollected
from fedforget.flower.patching import patch

ADDRESS = "127.0.0.1:1"  # Flower's clients want one, and never dial it
SOCKET = "flower.sock"
# Uvicorn closes an idle connection after 5 s, and httpx uses one again for just as long. On a busy
# machine the two cross, and the call fails.
_IDLE_SECONDS = 3600


def serve_on_socket() -> None:
    """For every HTTP server of this process."""
    import uvicorn  # Flower's command does without it

    configure = uvicorn.Config.__init__

    def private(config: uvicorn.Config, *arguments: Any, **named: Any) -> None:
        configure(config, *arguments, **named)
        config.uds = str(Path.home() / SOCKET)
        config.timeout_keep_alive = _IDLE_SECONDS
        config.ssl_certfile = config.ssl_keyfile = None

    patch(uvicorn.Config, "__init__", private)


def call_through_socket() -> None:
    """For every client of those APIs in this process."""
    from flwr.supercore.protobuf.client import ProtobufClient

    create = ProtobufClient.__init__

    def private(client: ProtobufClient, *arguments: Any, **named: Any) -> None:
        create(client, *arguments, **named)
        redirect(client, Path.home())

    patch(ProtobufClient, "__init__", private)


def redirect(client: Any, home: Path) -> None:
    """For one of Flower's clients."""
    client._client.close()
    transport = httpx.HTTPTransport(uds=str(home / SOCKET), verify=False)
    client._client = httpx.Client(transport=transport, timeout=client._client.timeout)


def main() -> None:
    del sys.argv[0]
    with uncollected():
        (serve_on_socket if sys.argv[0] == "flower-superlink" else call_through_socket)()
        command = entry_points(group="console_scripts")[sys.argv[0]].load()
    command()


if __name__ == "__main__":
    main()
