"""The processes of a simulation. They start at once, and import while the launcher checks."""

import importlib.metadata
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from subprocess import Popen

from fedforget.launcher import processes
from fedforget.launcher.processes import FIXED_HASHES, Resources, Run, kept, module
from server_app.service.profile import host_and_port, is_loopback
from unlearning.errors import InputError
from unlearning.io.files import write_file

_PINNED_FLOWER = "1.39."
_WORKERS = "workers"


def can_fork() -> bool:
    """Otherwise Ray runs the workers. Forking is safe only on Linux, and needs Flower's insides."""
    return sys.platform == "linux" and importlib.metadata.version("flwr").startswith(_PINNED_FLOWER)


class Simulation:
    def __init__(self, cluster: str | None) -> None:
        self.cluster = cluster
        self._stack = ExitStack()
        self._started: list[Popen[bytes]] = []

    def start(self) -> None:
        self._home = home = processes.private_directory()
        link = module("flower.private_socket", "flower-superlink", "--insecure", "--simulation")
        self._keep([*link, "--isolation", "process"], owns_home=True)
        if can_fork() and self.cluster is None:
            engine = module("flower.engine", str(home / _WORKERS))
        else:
            executor = module("flower.server_executor", "flwr-simulation")
            engine = [*_for_ray(home, self.cluster), *executor]
        self._keep(["env", FIXED_HASHES, *engine])

    @contextmanager
    def submitted(self, config: Mapping[str, object], resources: Resources) -> Iterator[Run]:
        """One attempt, with which the processes end."""
        with closing(self):
            if not self._started:
                self.start()
            home = self._home
            write_file(home / _WORKERS, f"{resources.workers} {resources.gpus}")
            submit = processes.submission(home, config)
            processes.await_socket(home, self._started[0])
            self._keep([*submit, "--federation-config", resources.federation_config()])
            yield Run(self._started, home / "flower.log")

    def close(self) -> None:
        while self._started:  # all keepers begin to end their processes, before any is awaited
            if pipe := self._started.pop().stdin:
                pipe.close()
        self._stack.close()

    def _keep(self, command: list[str], owns_home: bool = False) -> None:
        self._started.append(self._stack.enter_context(kept(command, self._home, owns_home)))


def cluster_address(address: str) -> tuple[str, int]:
    try:
        host, port = host_and_port(address)
    except ValueError:
        host, port = "", 0
    if not host or "/" in host or not 0 < port < 2**16:
        raise InputError("--ray takes HOST:PORT, as `ray start --head` prints it.")
    return host, port


def _for_ray(home: Path, cluster: str | None) -> list[str]:
    if cluster is None:  # without a token, any user of the machine could run code in Ray
        write_file(token := home / "ray.token", secrets.token_hex(32))
        return ["RAY_AUTH_MODE=token", f"RAY_AUTH_TOKEN_PATH={token}"]
    # The nodes of a cluster that is not on loopback must be able to reach this one.
    local = is_loopback(cluster_address(cluster)[0])
    return [f"RAY_ADDRESS={cluster}", f"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER={int(not local)}"]
