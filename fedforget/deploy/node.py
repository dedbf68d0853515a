"""Running a client's kit: a SuperNode and its executor, each started again when it ends."""

import json
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from pydantic import Field

from fedforget.arguments import absolute_model
from fedforget.deploy.health import READY, Pulse
from fedforget.deploy.kits import Kit
from fedforget.launcher import flower
from fedforget.launcher.bundle import installed_digest
from fedforget.launcher.progress import tell
from fedforget.launcher.signals import stop_on_signals
from server_app.state import holding
from unlearning.data.named import NAMED
from unlearning.data.sources import absolute
from unlearning.errors import InputError
from unlearning.files import write_file
from unlearning.settings import Device, Section, Value

_RETRY_SECONDS = 5
_SILENT_SECONDS = 15
_FAREWELL_SECONDS = 5  # for the SuperNode to sign off, or it cannot return for a minute
_CAUSES = {
    "handshake": "the server's certificate is not from this kit's authority, or lacks its name",
    "timestamp": "this machine's clock differs from the server's",
    "Exit Code: 305": "the server does not know this key, or another node is using it. After a "
    "crash that lasts up to a minute",
}


class NodeSettings(Section):
    data: str = Field("", description="This site's data.")
    state: str = Field("fedforget-node", description="Its state directory.")
    device: Device = Field("auto", description="Where it computes.")
    weights: str = Field("", description="Its copy of the base's weights, if they are a file.")
    allow: str = Field("", description="The model factories that it may import, by commas.")

    @classmethod
    def given(cls, given: Mapping[str, Value]) -> "NodeSettings":
        settings = cls.checked(given)
        if not settings.data:
            raise InputError("A client needs its data. Add data=PATH.")
        if (data := absolute(settings.data)) not in NAMED and not Path(data).exists():
            raise InputError(f"There is no data at {data}. Correct the path, or mount it.")
        state = str(Path(settings.state).expanduser().absolute())
        return settings.model_copy(update={"data": data, "state": state, **absolute_model(given)})


def require_approved(kit: Kit) -> None:
    if kit.app != installed_digest():
        raise InputError(
            f"The installed fedforget ({installed_digest()[:19]}) is not the version that this kit "
            f"pins ({str(kit.app)[:19]}). Install that one or, once you trust this one, run: "
            f"fedforget approve {kit.directory}"
        )


def run(kit: Kit, given: Mapping[str, Value]) -> None:
    require_approved(kit)
    settings = NodeSettings.given(given)
    state = Path(settings.state)
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    stop, home = stop_on_signals(), flower.private_directory()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        stack.enter_context(holding(state / "launcher.lock"))
        tell(f"Client {kit.client} is connecting to {kit.fleet_address}.")
        _Supervisor(kit, settings, home, Pulse(state), stop).run()


class _Supervisor:
    def __init__(
        self, kit: Kit, settings: NodeSettings, home: Path, pulse: Pulse, stop: threading.Event
    ) -> None:
        self.kit, self.settings, self.home, self.pulse, self.stop = kit, settings, home, pulse, stop
        self.port, self.secret = flower.free_port(), home / "executor.secret"
        self.connected, self.log = home / "connected", home / "flower.log"
        self._told = ""
        write_file(self.secret, secrets.token_bytes(32))

    def run(self) -> None:
        module = [sys.executable, "-P", "-m", "fedforget.deploy.executor"]
        command = [*module, f"127.0.0.1:{self.port}", str(self.secret), str(self.kit.app)]
        while not self.stop.is_set():
            with flower.kept(command, self.home) as executor:
                run = flower.Run([executor], self.log)
                while not run.is_over() and not self.stop.is_set():
                    self._attend(run)

    def _attend(self, executor: flower.Run) -> None:
        """One life of the SuperNode. It ends with the executor, whose message it would await."""
        self.connected.unlink(missing_ok=True)
        with flower.kept(self._supernode(), self.home, grace=_FAREWELL_SECONDS) as supernode:
            run = flower.Run([*executor.processes, supernode], self.log)
            while not run.is_over() and not self.stop.wait(0.2):
                polled = self.connected.stat().st_mtime if self.connected.exists() else 0
                lost = f"no connection to {self.kit.fleet_address}"
                self._report(READY if time.time() - polled < _SILENT_SECONDS else lost)
        if not self.stop.is_set():
            words = run.last_words()
            write_file(Path(self.settings.state) / "last-crash.log", words)
            self.log.write_bytes(b"")
            unknown = "Flower has stopped; see last-crash.log in the state directory"
            self._report(next((why for sign, why in _CAUSES.items() if sign in words), unknown))
            self.stop.wait(_RETRY_SECONDS)

    def _report(self, condition: str) -> None:
        unremarkable = condition.startswith("no connection") and self._told != READY
        if condition != self._told and not unremarkable:
            self._told = condition
            tell("Connected." if condition == READY else f"Trying again: {condition}.")
        self.pulse.beat(self._told if unremarkable and self._told else condition)

    def _supernode(self) -> list[str]:
        kit, config = self.kit, {"client-id": self.kit.client, **self.settings.flat()}
        # Flower's parser of --node-config ends a value at the next quote, even an escaped one.
        quoted = {
            k: json.dumps(v, ensure_ascii=False).replace('\\"', "\\u0022")
            for k, v in config.items()
        }
        return [
            *("env", "FLWR_LOG_LEVEL=WARNING"),  # or its log would grow with every message
            *(sys.executable, "-P", "-m", "fedforget.deploy.supernode", str(self.connected)),
            *("--superlink", kit.fleet_address),
            *("--root-certificates", str(kit.directory / "ca.crt")),
            *("--auth-supernode-private-key", str(kit.directory / "node.key")),
            *("--isolation", "process", "--host", "127.0.0.1", "--port", str(self.port)),
            *("--superexec-auth-secret-file", str(self.secret)),
            *("--node-config", " ".join(f"{key}={value}" for key, value in quoted.items())),
        ]
