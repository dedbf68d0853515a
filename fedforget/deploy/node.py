"""Running a client's kit: a SuperNode and its executor, each started again when it ends."""

import json
import multiprocessing
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from fedforget.deploy.health import PROFILE_PATH, READY, Pulse, read_notices, with_profile
from fedforget.deploy.kits import Kit
from fedforget.deploy.node_settings import NodeSettings
from fedforget.deploy.publisher import keep_current
from fedforget.launcher import processes
from fedforget.launcher.bundle import installed_digest
from fedforget.launcher.progress import tell
from fedforget.launcher.proxies import adopt_proxy_variables
from fedforget.launcher.signals import stop_on_signals
from server_app.service.profile import is_loopback
from server_app.state import holding
from unlearning.errors import InputError
from unlearning.export.published import Published
from unlearning.io.files import make_private_directory, write_file
from unlearning.settings import Value

Process = subprocess.Popen[bytes]
_WARNINGS = "warnings.txt"
_WATCH_SECONDS = 0.5
_RETRY_SECONDS = 5
_SILENT_SECONDS = 35  # a busy SuperNode sends only heartbeats, up to 28 s apart
_FAREWELL_SECONDS = 5  # for the SuperNode to sign off, or it cannot return for a minute
_CAUSES = {
    "handshake": "the server's certificate is not from this kit's authority, or lacks its name",
    "timestamp": "this machine's clock differs from the server's",
    "Exit Code: 305": "the server does not know this key, or another node is using it. After a "
    "crash that lasts up to a minute",
}


def require_approved(kit: Kit) -> None:
    if kit.app != installed_digest():
        raise InputError(
            f"The installed fedforget ({installed_digest()[:19]}) is not the version that this kit "
            f"pins ({str(kit.app)[:19]}). Install that one or, once you trust this one, run: "
            f"fedforget approve {kit.directory}"
        )


def run(kit: Kit, given: Mapping[str, Value]) -> None:
    require_approved(kit)
    adopt_proxy_variables()
    settings = NodeSettings.given(given)
    _require_device(settings.device)
    state = Path(settings.state)
    make_private_directory(state)
    stop = stop_on_signals()
    home = processes.private_directory()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        stack.enter_context(holding(state / "launcher.lock"))
        for model, directory in settings.published.items():
            (published := Published(directory)).begin(state, model)
            keeping = kit, published, model, stop
            threading.Thread(target=keep_current, args=keeping, daemon=True).start()
        tell(f"Client {kit.client} is connecting to {kit.fleet_address}.")
        _Supervisor(kit, settings, home, Pulse(state), stop).run()


def _require_device(device: str) -> None:
    """In a process of its own, so that the supervisor does not keep PyTorch in its memory."""
    if device not in ("auto", "cpu"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            tell(pool.submit(_described, device).result())


def _described(device: str) -> str:
    from unlearning.devices import describe_device

    return describe_device(device)


def _has_ended(process: Process) -> bool:
    return process.poll() is not None


class _Supervisor:
    def __init__(
        self, kit: Kit, settings: NodeSettings, home: Path, pulse: Pulse, stop: threading.Event
    ) -> None:
        self.kit = kit
        self.settings = settings
        self.home = home
        self.pulse = pulse
        self.stop = stop
        self.connected = home / "connected"
        self.log = home / "flower.log"
        self.state = Path(settings.state)
        self._executor_scope = ExitStack()
        self._told = self._notice = self._warnings = ""
        for path in (self.state / _WARNINGS, *self.state.glob(f"models/*/{_WARNINGS}")):
            path.unlink(missing_ok=True)  # the first handshake writes them anew
        with suppress(OSError):  # a site with a full disk must connect, so that it can say so
            write_file(self.state / PROFILE_PATH, str(kit.directory / "profile.json"))

    def run(self) -> None:
        with self._executor_scope:
            executor = self._new_executor()
            while not self.stop.is_set():
                executor = self._attend(self._new_executor() if _has_ended(executor) else executor)

    def _new_executor(self) -> Process:
        self._executor_scope.close()
        return self._executor_scope.enter_context(processes.kept(self._executor(), self.home))

    def _attend(self, executor: Process) -> Process:
        """One life of the SuperNode. It ends with an executor whose reply it would await."""
        self.connected.unlink(missing_ok=True)
        with processes.kept(self._supernode(), self.home, grace=_FAREWELL_SECONDS) as supernode:
            while not _has_ended(supernode) and not self.stop.wait(_WATCH_SECONDS):
                if (status := executor.poll()) == os.EX_TEMPFAIL:  # its reply may be on its way
                    tell("The GPU has failed. Starting a new executor.")
                    executor = self._new_executor()
                elif status is not None:
                    break
                answered = self.connected.stat().st_mtime if self.connected.exists() else 0
                lost = f"no connection to {self.kit.fleet_address}"
                self._report(READY if time.time() - answered < _SILENT_SECONDS else lost)
                self._show_notice()
            ended = "Flower" if _has_ended(supernode) else "the executor"
        if not self.stop.is_set():
            words = processes.Run([], self.log).log_tail()
            with suppress(OSError):  # a full disk may be the cause
                write_file(self.state / "last-crash.log", words)
            self.log.write_bytes(b"")
            unknown = f"{ended} has stopped; see last-crash.log in the state directory"
            causes = (why for sign, why in _CAUSES.items() if ended == "Flower" and sign in words)
            self._report(next(causes, unknown))
            self.stop.wait(_RETRY_SECONDS)
        return executor

    def _show_notice(self) -> None:
        if (warnings := read_notices(self.state, _WARNINGS)) and warnings != self._warnings:
            self._warnings = warnings
            tell(warnings)
        if (notice := read_notices(self.state)) != self._notice:
            self._notice = notice
            notice = with_profile(notice, self.state)
            tell(f"Notice: {notice}" if notice else "The last notice no longer holds.")

    def _report(self, condition: str) -> None:
        unremarkable = condition.startswith("no connection") and self._told != READY
        if condition != self._told and not unremarkable:
            self._told = condition
            tell("Connected." if condition == READY else f"Trying again: {condition}.")
        self.pulse.beat(self._told if unremarkable and self._told else condition)

    def _executor(self) -> list[str]:
        return [
            "env",
            processes.FIXED_HASHES,
            *processes.module("flower.node_executor", str(self.kit.app)),
        ]

    def _supernode(self) -> list[str]:
        kit = self.kit
        config = {"client-id": kit.client, "kit": str(kit.directory), **self.settings.node_config()}
        # Flower's parser of --node-config ends a value at the next quote, even an escaped one.
        quoted = {
            k: json.dumps(v, ensure_ascii=False).replace('\\"', "\\u0022")
            for k, v in config.items()
        }
        return [
            *("env", "FLWR_LOG_LEVEL=WARNING"),  # or its log would grow with every message
            *([f"no_grpc_proxy={kit.hosts[0]}"] if is_loopback(kit.hosts[0]) else []),
            *processes.module("flower.supernode", str(self.connected)),
            *("--superlink", kit.fleet_address),
            *("--root-certificates", str(kit.directory / "ca.crt")),
            *("--auth-supernode-private-key", str(kit.directory / "node.key")),
            *("--isolation", "process"),
            *("--node-config", " ".join(f"{key}={value}" for key, value in quoted.items())),
        ]
