"""Running a server's kit: a SuperLink and the ServerApp, both started again when one dies."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

import httpx

from fedforget.arguments import absolute_model
from fedforget.deploy.admission import Admission
from fedforget.deploy.health import READY, Pulse
from fedforget.deploy.kits import Kit, Parties
from fedforget.flower.control import Control, superlink_command
from fedforget.launcher import processes
from fedforget.launcher.progress import tell
from fedforget.launcher.supervisor import supervise
from server_app import run_config
from server_app.ledger.read_only import read_only
from server_app.ledger.tables import Facts
from server_app.service.profile import is_loopback, joined
from server_app.state import State, holding, is_held
from server_app.superlink_database import drop_messages
from unlearning.errors import InputError
from unlearning.io.files import write_file
from unlearning.recipes.compatibility import require_private_as_stated
from unlearning.recipes.configuration import parse_settings
from unlearning.settings import Value

_SET_BY_THE_KIT = ("listen", "serve", "superlink-database")
_FOR_SIMULATION = ("data", "partition", "gpu-share")


def checked_state(given: Mapping[str, Value]) -> State:
    for key in given:
        if key in _SET_BY_THE_KIT:
            raise InputError(f"The kit decides {key}. Leave it out.")
        if key in _FOR_SIMULATION:
            raise InputError(f"{key} is for simulations: each site has its own data. Leave it out.")
    settings = parse_settings(given)
    state = State.for_run(settings.state, serve=True)
    if state.ledger.exists():
        with read_only(state) as ledger:
            run_config.settings_for(state, ledger, settings)
            with ledger.read() as session:
                if facts := session.get(Facts, 1):
                    run_config.require_same_clients(facts, None)
    else:
        require_private_as_stated(settings)
    return state


def default_bind(kit: Kit) -> str:
    if all(map(is_loopback, kit.hosts)):
        return "::1" if kit.hosts[0] == "::1" else "127.0.0.1"
    return "::" if any(":" in host for host in kit.hosts) else "0.0.0.0"


def require_free_ports(kit: Kit, bind: str) -> None:
    for port in (kit.fleet_port, kit.requests_port):
        try:
            family = socket.AF_INET6 if ":" in bind else socket.AF_INET
            socket.create_server((bind, port), family=family).close()
        except OSError as error:
            raise InputError(
                f"Cannot listen on {joined(bind, port)}: {error.strerror}. Stop what uses it, give "
                "--bind an address of this machine, or provision other ports."
            ) from None


def run(kit: Kit, given: Mapping[str, Value], bind: str | None) -> None:
    state = checked_state(given)
    bind = bind or default_bind(kit)
    os.umask(0o077)  # the directory may be a volume that cannot be closed
    state.create()
    with holding(state.launcher_lock):
        require_free_ports(kit, bind)
        _install_keys(kit, state)
        state.superlink.mkdir(exist_ok=True)
        config = {
            "min-clients": max(1, len(Parties.read(kit.directory).nodes)),
            **given,
            **absolute_model(given),
            "serve": True,
            "listen": joined(bind, kit.requests_port),
            "superlink-database": str(state.superlink / "state.db"),
        }
        tell(f"Starting the SuperLink on {joined(bind, kit.fleet_port)}.")
        pulse = Pulse(state.directory)
        supervise(config, state, lambda safe: _deployment(kit, state, safe, bind, pulse))


def _install_keys(kit: Kit, state: State) -> None:
    def own(name: str) -> bytes:
        return (kit.directory / name).read_bytes()

    if state.signing_key.exists() and state.signing_key.read_bytes() != own("receipts.key"):
        raise InputError(
            f"{state.directory} belongs to another kit. Give a new directory as state."
        )
    write_file(state.signing_key, own("receipts.key"))
    write_file(state.certificate, own("server.key") + own("server.crt"))
    write_file(state.authority, own("ca.crt"))


@contextmanager
def _deployment(
    kit: Kit, state: State, config: Mapping[str, Value], bind: str, pulse: Pulse
) -> Iterator[processes.Run]:
    home = processes.private_directory()
    database = state.superlink / "state.db"
    if database.exists() and state.ledger.exists():  # or Flower may not have made its tables yet
        drop_messages(database)
    with ExitStack() as stack:
        command = ["env", "FLWR_LOG_LEVEL=WARNING", *superlink_command(kit, database, bind)]
        link = stack.enter_context(processes.kept(command, home, owns_home=True))
        submit = processes.submission(home, config)
        processes.await_socket(home, link)
        control = stack.enter_context(closing(Control(home)))
        admission = Admission(kit, state, control)

        def on_poll() -> None:
            if len(running) > 1:
                admission.follow_kit()
            serving = READY if is_held(state.service_lock) else "starting"
            pulse.beat(admission.status.problem or serving)

        running = [link]
        try:
            control.stop_runs()
            admission.follow_kit()
            executor = processes.module("flower.server_executor", "flwr-serverapp")
            running += [
                stack.enter_context(processes.kept(one, home)) for one in (executor, submit)
            ]
        except httpx.HTTPError:  # the SuperLink is down, which its log explains
            link.communicate()
        yield processes.Run(running, home / "flower.log", on_poll)
