"""`fedforget check`: every problem that can be found before a start, at once."""

import datetime
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import grpc
from cryptography import x509

from client_app.site_checks import stored_facts
from client_app.site_settings import own_data_settings, with_data_settings, with_remembered
from fedforget.cli.state_checks import checks_of
from fedforget.client.calling import Failed
from fedforget.client.channel import open_channel
from fedforget.client.connection import connect
from fedforget.deploy import node, server
from fedforget.deploy.kits import Kit, Parties
from fedforget.deploy.node_settings import NodeSettings
from fedforget.launcher import preflight
from server_app.state import State, is_held
from unlearning.data.inspection import inspect_data
from unlearning.data.reading import Reading
from unlearning.data.v1.rules import rules_of
from unlearning.devices import describe_device
from unlearning.errors import FedforgetError, InputError, listing
from unlearning.privacy.roster import read_key
from unlearning.protocol.documents import Json
from unlearning.recipes.configuration import parse_settings
from unlearning.settings import Recipe, Value
from unlearning.spelling import class_key

_CONNECT_SECONDS = 5
# The seconds beyond which Flower refuses a node.
_CLOCK_AHEAD = 5
_CLOCK_BEHIND = 300
_EXPIRY_NOTICE = datetime.timedelta(days=30)


class ChecksFailed(Failed):
    exit_status = InputError.exit_status


@dataclass
class _Findings:
    checks: list[Json] = field(default_factory=list)
    data: Json | None = None

    def run(self, name: str, check: Callable[[], str]) -> bool:
        try:
            self.checks.append({"name": name, "ok": True, "detail": check()})
        except (FedforgetError, OSError) as error:
            self.checks.append({"name": name, "ok": False, "detail": str(error)})
        return bool(self.checks[-1]["ok"])

    def read(self, recipe: Recipe) -> str:
        self.data = data_summary = inspect_data(recipe.data, recipe.task, Reading.of(recipe))
        if problems := data_summary["problems"]:
            raise InputError("\n".join([f"{len(problems):,} problems.", *problems]))
        held_out = data_summary["test_rows"]
        tested = f"{held_out:,} for testing" if held_out else "a tenth to be held out"
        subjects = f"{data_summary['subjects']:,} named subjects"
        return f"{data_summary['rows']:,} rows, {tested}, {subjects}."


def check(
    given: Mapping[str, Value], kit: Path | None, clients: int | None, state: Path | None = None
) -> Json:
    """Raises `ChecksFailed`, with the same document, if a check fails."""
    findings = _Findings()
    if state is not None:
        if given or kit or clients:
            raise InputError("--state checks a state as it is. Give nothing else with it.")
        for name, one in checks_of(state):
            findings.run(name, one)
    elif kit is None:
        _check_simulation(findings, preflight.with_absolute_paths(given), clients)
    elif (opened := Kit.read(kit)).role == "client":
        _check_client(findings, opened, given)
    else:
        _check_server(findings, opened, given)
    failed = [one["name"] for one in findings.checks if not one["ok"]]
    document = {"format": 1, "ok": not failed, "checks": findings.checks, "data": findings.data}
    if failed:
        raise ChecksFailed(document | {"error": f"These checks failed: {listing(failed)}."})
    return document


def _check_simulation(findings: _Findings, given: Mapping[str, Value], clients: int | None) -> None:
    settings = parse_settings(given)

    def whole() -> str:
        return f"They suit {preflight.check(given, clients, state, build=True).clients} clients."

    state = State.for_run(settings.state, settings.serve)
    readable = findings.run("data", lambda: findings.read(preflight.resumed(settings, state)[0]))
    if findings.run("device", lambda: describe_device(settings.device)) and readable:
        findings.run("settings", whole)


def _check_server(findings: _Findings, kit: Kit, given: Mapping[str, Value]) -> None:
    def ports() -> str:
        if is_held(State.for_run(str(given.get("state", "")), serve=True).launcher_lock):
            return "This server is running."
        server.require_free_ports(kit, server.default_bind(kit))
        return f"{kit.fleet_port} and {kit.requests_port} are free."

    findings.run("kit", lambda: _files(kit, "server.crt", "server.key", "receipts.key"))
    findings.run("clients", lambda: listing(Parties.read(kit.directory).nodes))
    findings.run("settings", lambda: f"The state is {server.checked_state(given).directory}.")
    findings.run("ports", ports)


def _check_client(findings: _Findings, kit: Kit, given: Mapping[str, Value]) -> None:
    status: Json = {}

    def version() -> str:
        node.require_approved(kit)
        return f"The installed code is the approved one, {kit.app}."

    def token() -> str:
        with connect(profile=kit.directory / "profile.json") as connection:
            connection.status(limit=1)  # so that the timed call needs no handshake
            start = time.time()
            status.update(connection.status(limit=1))
            status["ahead"] = (start + time.time()) / 2 - status["time"]
        return f"The server knows client {kit.client}, and is {status['phase']}."

    def clock() -> str:
        ahead = status["ahead"]
        words = f"It is {abs(ahead):.1f} s {'ahead of' if ahead > 0 else 'behind'} the server's."
        if not -_CLOCK_BEHIND < ahead < _CLOCK_AHEAD:
            raise InputError(f"{words} Flower refuses such a node. Set both clocks by NTP.")
        return words

    def classes() -> str:
        assert findings.data is not None
        key = class_key if rules_of(status["reading"]["version"]).joins_spellings else str
        known = {*map(key, status["classes"])}
        if strangers := [name for name in findings.data["classes"] if key(name) not in known]:
            raise InputError(
                f"The federation has no class {listing(strangers, 10)}. Its classes are: "
                f"{listing(status['classes'])}. Correct the labels, or have the operator add the "
                "class with `train --add-class`."
            )
        return "All are the federation's."

    def privacy() -> str:
        stated = status["privacy"] or {}
        fixed = {n: stated[n] for n in ("epsilon", "delta", "secure_aggregation") if stated.get(n)}
        if not status["method"]:
            return "The federation has yet to begin, and will take what this site's policy allows."
        recipe = Recipe.model_construct(method=status["method"], **fixed)
        plain = Recipe.model_construct(method=status["method"])
        distrust = settings.distrust(plain) if status["server_sees"] == "change" else None
        if objection := settings.objection(recipe) or distrust:
            raise InputError(objection)
        if stated.get("secure_aggregation") and read_key(kit.directory) is None:
            raise InputError(f"It needs a key of its own. Run: fedforget make-key {kit.directory}")
        return "The federation keeps to this site's policy, and the site has what it needs."

    of_node = {
        key: value for key, value in given.items() if key != "task"
    }  # for a server that is down
    settings = NodeSettings.checked(of_node)
    findings.run("kit", lambda: _files(kit, "ca.crt", "node.key", "profile.json"))
    findings.run("version", version)
    findings.run("device", lambda: describe_device(settings.device))
    findings.run("connection", lambda: _fleet(kit))
    if findings.run("token", token):
        findings.run("clock", clock)
    if "privacy" in status:
        findings.run("privacy", privacy)
    task = status.get("task", str(given.get("task", "classify")))
    reading = status.get("reading")
    findings.run("data", lambda: findings.read(_site_recipe(of_node, task, reading)))
    if findings.data and "classes" in status and task != "segment":
        findings.run("classes", classes)


def _site_recipe(given: Mapping[str, Value], task: str, reading: Json | None) -> Recipe:
    """What the site would read its data by. `reading` is the federation's, if it has begun."""
    settings = NodeSettings.given(given)
    recipe = parse_settings({"task": task, **(reading["settings"] if reading else {})}).recipe()
    fixed = {"reading": reading["version"], "features": (*reading["features"],)} if reading else {}
    facts = stored_facts(Path(settings.state))
    recipe = recipe.model_copy(update={"data": settings.data, **fixed})
    data_settings = own_data_settings(settings.node_config(), facts.data_settings)
    return with_remembered(with_data_settings(recipe, data_settings), facts)


def _files(kit: Kit, certificate: str, *private: str) -> str:
    for path in (kit.directory / name for name in private):
        if path.stat().st_mode & 0o004:
            raise InputError(f"Every user can read {path}. Run: chmod o-r {path}")
    try:
        content = (kit.directory / certificate).read_bytes()
        until = x509.load_pem_x509_certificate(content).not_valid_after_utc
    except ValueError:
        raise InputError(f"{kit.directory / certificate} is damaged. Copy the kit again.") from None
    if until < datetime.datetime.now(datetime.UTC) + _EXPIRY_NOTICE:
        raise InputError(f"{certificate} expires on {until:%Y-%m-%d}. Provision a new one.")
    return f"It is whole, and {certificate} is valid until {until:%Y-%m-%d}."


def _fleet(kit: Kit) -> str:
    with open_channel(kit.fleet_address, (kit.directory / "ca.crt").read_bytes()) as channel:
        try:
            grpc.channel_ready_future(channel).result(_CONNECT_SECONDS)
        except grpc.FutureTimeoutError:
            raise InputError(
                f"Cannot reach {kit.fleet_address}: it does not answer, or its certificate is not "
                "from this kit's authority. Check the server, the firewall and the kit."
            ) from None
    return f"{kit.fleet_address} answers, with a certificate from this kit's authority."
