"""Controlling a deployment's SuperLink: its command line and its Control API."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from flwr.proto import control_pb2 as control
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.interceptors import RuntimeVersionHttpInterceptor
from flwr.supercore.retry import RetryInvoker, constant

from fedforget.deploy.kits import Kit
from fedforget.flower.private_socket import ADDRESS, redirect
from fedforget.launcher.processes import module
from fedforget.launcher.proxies import adopt_proxy_variables
from server_app.service.profile import joined
from server_app.tls import public_pem

_BROKEN = (httpx.RemoteProtocolError, httpx.NetworkError)
_RETRY_SECONDS = 0.25
_TRIES = 5


def superlink_command(kit: Kit, database: Path, bind: str) -> list[str]:
    return [
        *module("flower.superlink", "--isolation", "process"),
        *("--enable-supernode-auth", "--database", str(database)),
        *("--ssl-ca-certfile", str(kit.directory / "ca.crt")),
        *("--ssl-certfile", str(kit.directory / "server.crt")),
        *("--ssl-keyfile", str(kit.directory / "server.key")),
        *("--fleet-api-address", joined(bind, kit.fleet_port)),
    ]


def _repeated(change: Callable[[], None]) -> None:
    """As a whole and not call by call, so that it first looks at what is already done."""
    RetryInvoker(lambda: constant(_RETRY_SECONDS), _BROKEN, _TRIES, None).invoke(change)


class Control:
    def __init__(self, home: Path) -> None:
        adopt_proxy_variables()
        version = RuntimeVersionHttpInterceptor(component_name="flwr CLI")
        self._client = ControlHttpClient.from_server_address(ADDRESS, True, None, [version])
        redirect(self._client, home)

    def close(self) -> None:
        self._client.close()

    def stop_runs(self) -> None:
        _repeated(self._stop_runs)

    def admit_only(self, nodes: dict[str, str]) -> None:
        """Register each key under its client's name, which the ServerApp holds the node to."""
        _repeated(partial(self._admit_only, nodes))

    def _stop_runs(self) -> None:
        for name, run in self._client.ListRuns(control.ListRunsRequest()).run_dict.items():
            if run.status.status != "finished":
                self._client.StopRun(control.StopRunRequest(run_id=name))

    def _admit_only(self, nodes: dict[str, str]) -> None:
        wanted = {public_pem(load_ssh_public_key(key.encode())): c for c, key in nodes.items()}
        for node in self._client.ListNodes(control.ListNodesRequest()).nodes_info:
            if node.status != "unregistered" and wanted.pop(node.public_key, None) is None:
                self._client.UnregisterNode(control.UnregisterNodeRequest(node_id=node.node_id))
        for key, client in wanted.items():
            self._client.RegisterNode(control.RegisterNodeRequest(public_key=key, name=client))
