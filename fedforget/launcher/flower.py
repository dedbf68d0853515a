"""Flower's processes, kept quiet and in a directory of their own."""

import importlib.metadata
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
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from fedforget.launcher import keeper
from fedforget.launcher.bundle import write_app
from fedforget.launcher.proxies import proxy_variables
from server_app.service.profile import host_and_port, is_loopback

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
_PINNED_FLOWER = "1.39."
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
        return max(1, min(self.clients, cores // self.threads))

    @property
    def forks_workers(self) -> bool:
        """Otherwise Ray runs them. Forking is safe only on Linux, and needs Flower's internals."""
        pinned = importlib.metadata.version("flwr").startswith(_PINNED_FLOWER)
        return sys.platform == "linux" and pinned and not (self.gpus or self.cluster)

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

    def environment(self) -> list[str]:
        if self.cluster is None:
            return []
        # The nodes of a cluster that is not on loopback must be able to reach this one.
        local = is_loopback(host_and_port(self.cluster)[0])
        return [
            f"RAY_ADDRESS={self.cluster}",
            f"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER={int(not local)}",
        ]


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
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2",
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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def name_superlink(home: Path, port: int, authority: Path | None = None) -> None:
    (home / "flwr").mkdir(exist_ok=True)
    trust = {"root-certificates": str(authority)} if authority else {"insecure": True}
    private = {"address": f"127.0.0.1:{port}", **trust}
    (home / "flwr/config.toml").write_text(
        tomli_w.dumps({"superlink": {"default": "private", "private": private}})
    )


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
            start_new_session=True,  # Ctrl-C is for the launcher alone
        )
    try:
        with process:
            yield process
    finally:
        if owns_home:
            shutil.rmtree(home, ignore_errors=True)


def await_port(port: int, process: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + _SUPERLINK_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return
        time.sleep(0.05)


@contextmanager
def simulation(config: Mapping[str, object], resources: Resources) -> Iterator[Run]:
    home, port = private_directory(), free_port()
    with ExitStack() as stack:
        superlink = ["env", FIXED_HASHES, *resources.environment(), sys.executable, "-P"]
        superlink += ["-m", "fedforget.launcher.keep_alive", "flower-superlink"]
        superlink += ["--insecure", "--simulation", "--host", "127.0.0.1"]
        superlink += ["--isolation", "process"] if resources.forks_workers else []
        link = stack.enter_context(kept([*superlink, "--port", str(port)], home, owns_home=True))
        engines = []
        if resources.forks_workers:
            engine = ["env", FIXED_HASHES, sys.executable, "-P", "-m", "fedforget.launcher.engine"]
            engine += [f"127.0.0.1:{port}", str(resources.workers)]
            engines.append(stack.enter_context(kept(engine, home)))
        write_app(home / "app", config)
        name_superlink(home, port)
        await_port(port, link)
        submit = ["flwr", "run", str(home / "app"), "--stream"]
        run = stack.enter_context(
            kept([*submit, "--federation-config", resources.federation_config()], home)
        )
        yield Run([link, *engines, run], home / "flower.log")
