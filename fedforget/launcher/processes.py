"""Flower's processes, kept quiet and in a directory of their own."""

import math
import os
import shutil
import site
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from fedforget.flower.private_socket import ADDRESS, SOCKET
from fedforget.launcher import keeper
from fedforget.launcher.bundle import write_app
from fedforget.launcher.proxies import proxy_variables
from unlearning.io.files import write_file

# For clients, so that a user's code goes through a set of strings in one order in every process.
FIXED_HASHES = "PYTHONHASHSEED=0"
# By default Flower and Ray report usage, look for updates and reinstall the app's dependencies.
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on loopback
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_SUPERLINK_SECONDS = 120
_LONGEST_TEMP_PATH = 20  # Ray's socket paths must stay under about 100 characters


@dataclass(frozen=True)
class Resources:
    clients: int
    threads: int
    gpus: int
    gpu_share: float = 0  # of each worker; 0 to spread the workers evenly
    cluster: str | None = None  # the address of a Ray cluster, to use in the place of this machine

    @property
    def workers(self) -> int:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        has_share = self.gpus and self.gpu_share
        room = self.gpus * int(1 / self.gpu_share) if has_share else self.clients
        return max(1, min(self.clients, cores // self.threads, room))

    def federation_config(self) -> str:
        each = f"num-supernodes={self.clients} client-resources-num-cpus={self.threads}"
        if self.cluster:  # Flower fills it with workers
            return f"{each} client-resources-num-gpus={float(self.gpu_share)}"
        workers = self.workers
        even = math.floor(100 / math.ceil(workers / self.gpus)) / 100 if self.gpus else 0.0
        share = even and (self.gpu_share or even)
        return (
            f"{each} client-resources-num-gpus={share} init-args-num-cpus={workers * self.threads}"
        )


@dataclass(frozen=True)
class Run:
    processes: list["subprocess.Popen[bytes]"]
    log: Path
    on_poll: Callable[[], None] = lambda: None  # called often while it runs

    def is_over(self) -> bool:
        return any(process.poll() is not None for process in self.processes)

    def log_tail(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return "\n".join(lines[-25:])


def private_environment(home: Path) -> dict[str, str]:
    """The caller's environment with a private home, but with its caches and packages."""
    # Without this file Ray asks the cloud providers' metadata addresses where it is.
    if not (whereabouts := home / "ray_bootstrap_config.yaml").exists():  # the disk may be full now
        whereabouts.write_text("{}\n")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("FLWR_", "RAY_ADDRESS"))}
    imports = os.environ.get("PYTHONPATH", "").split(os.pathsep)  # they run in another directory
    return {
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
        **inherited,
        **QUIET,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in imports if entry),
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "RAY_TMPDIR": str(home),
        # Ray forks the ServerApp. gRPC would go on in the copy, and spoil callers' TLS streams.
        "GRPC_ENABLE_FORK_SUPPORT": "0",
        "PATH": os.pathsep.join(
            [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
        ),
        **proxy_variables(),
    }


def private_directory() -> Path:
    parent = tempfile.gettempdir()
    return Path(
        tempfile.mkdtemp(prefix="ff-", dir=parent if len(parent) <= _LONGEST_TEMP_PATH else "/tmp")
    )


def module(name: str, *arguments: str) -> list[str]:
    """The command that runs one of this package's modules."""
    return [sys.executable, "-P", "-m", f"fedforget.{name}", *arguments]


def submission(home: Path, config: Mapping[str, object]) -> list[str]:
    """Write the app, and return the command that submits it."""
    write_app(home / "app", config)
    private = {"address": ADDRESS, "insecure": True}
    connections = {"superlink": {"default": "private", "private": private}}
    write_file(home / "flwr/config.toml", tomli_w.dumps(connections))
    return module("flower.private_socket", "flwr", "run", str(home / "app"), "--stream")


@contextmanager
def kept(
    command: list[str], home: Path, owns_home: bool = False, grace: float = 0
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command in `home`, and end it and its descendants when the block ends."""
    # Ray's workers import from the working directory first, so it must be an empty one.
    (home / "empty").mkdir(exist_ok=True)
    with (home / "flower.log").open("ab") as log:
        process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                keeper.__file__,
                str(home) if owns_home else "",
                str(grace),
                *command,
            ],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=home / "empty",
            env=private_environment(home),
            umask=0o077,
            start_new_session=True,  # Ctrl-C is for the launcher alone
        )
    try:
        with process:
            yield process
    finally:
        if owns_home:
            shutil.rmtree(home, ignore_errors=True)


def await_socket(home: Path, process: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + _SUPERLINK_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.connect(str(home / SOCKET))
            return
        time.sleep(0.05)
