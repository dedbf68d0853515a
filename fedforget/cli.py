"""The `fedforget` command. Slow imports stay inside the commands that need them."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fedforget import display
from fedforget.arguments import gather_settings
from fedforget.client import DEFAULT_TIMEOUT, Connection, Failed, connect
from fedforget.verifying import verify as verify_receipt
from unlearning.errors import FedforgetError, InputError

Json = dict[str, Any]
app = typer.Typer(
    help="Train across clients, then forget a client, a class, a person or some samples.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
token_app = typer.Typer(help="Create, list and revoke tokens, on the server.", no_args_is_help=True)
app.add_typer(token_app, name="token")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
StateDir = Annotated[Path | None, typer.Option("--state", help="A local federation's directory.")]
ProfileFile = Annotated[Path | None, typer.Option("--profile", help="A remote one's profile.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return when the work has ended.")]
Timeout = Annotated[float, typer.Option(help="Seconds after which to stop waiting.")]
RequestId = Annotated[str, typer.Argument(metavar="ID")]
Clients = Annotated[int | None, typer.Option(help="Simulated clients.  [default: 5]")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
Assignments = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")]


def _emit(document: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        show(document)


def _connected(state: Path | None, profile: Path | None) -> Connection:
    connection, last = connect(state, profile=profile), None

    def report(document: Json) -> None:
        nonlocal last
        doing = "being measured" if document["status"] == "done" else document["status"]
        line = f"{document['id']} is {doing}. {document.get('progress') or document['error'] or ''}"
        if line != last:
            print(display.printable(last := line).rstrip(), file=sys.stderr)

    connection._on_poll = report
    return connection


def _launch(given: Json, clients: int | None, as_json: bool) -> None:
    from fedforget.launcher.supervisor import launch

    state, summary = launch(given, clients)
    _emit(
        summary, as_json, lambda shown: display.show_summary(shown, detailed=not given.get("serve"))
    )
    print(f"State: {state.directory}", file=sys.stderr)


@app.command()
def run(
    settings: Assignments = None,
    clients: Clients = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a federation: train, forget, and compare with retraining."""
    _launch(gather_settings(config, settings or []), clients, as_json)


@app.command()
def serve(
    settings: Assignments = None,
    clients: Clients = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a federation, and keep it running for requests."""
    _launch(gather_settings(config, settings or []) | {"serve": True}, clients, as_json)


@app.command()
def forget(
    target: Annotated[
        str, typer.Argument(help="client:ID, class:NAME, subject:ID or samples:FILE")
    ],
    at: Annotated[str | None, typer.Option(help="Confine the target to this client.")] = None,
    method: Annotated[str | None, typer.Option(help="Another than the federation's.")] = None,
    key: Annotated[str | None, typer.Option(help="Makes it safe to submit again.")] = None,
    wait: Wait = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would happen.")] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Ask a running federation to forget something."""
    document = _connected(state, profile).forget(
        target, at=at, method=method, key=key, wait=wait, dry_run=dry_run, timeout=timeout
    )
    _emit(document, as_json, display.show_preview if dry_run else display.show_request)


@app.command()
def status(
    request: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Show the federation, or one request or job."""
    document = _connected(state, profile).status(request)
    one = display.show_job if "kind" in document else display.show_request
    _emit(document, as_json, display.show_summary if "phase" in document else one)


@app.command()
def cancel(
    request: RequestId, state: StateDir = None, profile: ProfileFile = None, as_json: AsJson = False
) -> None:
    """Withdraw a request that is queued or waiting."""
    _emit(_connected(state, profile).cancel(request), as_json, display.show_request)


@app.command()
def undo(
    request: RequestId,
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Take back a request that is done but not yet purged."""
    document = _connected(state, profile).undo(request, wait=wait, timeout=timeout)
    _emit(document, as_json, lambda shown: display.show_job(shown["job"]))


@app.command()
def purge(
    wait: Annotated[bool, typer.Option(help="Return when the purge has ended.")] = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Make the served requests final, and delete all earlier models and caches."""
    _emit(_connected(state, profile).purge(wait=wait, timeout=timeout), as_json, display.show_job)


@app.command()
def train(
    rounds: Annotated[int, typer.Option(help="Rounds to add.")],
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Train further, with any new rows and without what was forgotten."""
    job = _connected(state, profile).train(rounds, wait=wait, timeout=timeout)
    _emit(job, as_json, display.show_job)


@app.command()
def receipt(
    request: RequestId, state: StateDir = None, profile: ProfileFile = None, as_json: AsJson = True
) -> None:
    """Print a request's signed receipt, as JSON."""
    print(json.dumps(_connected(state, profile).receipt(request), indent=2))


@app.command()
def verify(
    file: Path,
    public_key: Annotated[Path, typer.Option(help="The federation's receipts.pub.")],
    head: Annotated[str | None, typer.Option(help="A hash that the chain must contain.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a receipt offline."""
    _emit(verify_receipt(file, public_key, head), as_json, display.show_verified)


@app.command()
def methods(as_json: AsJson = False) -> None:
    """List the methods and what each can do."""
    from unlearning.registry import METHODS, load_method

    listed = [
        {
            "name": method.name,
            "summary": method.summary,
            "targets": list(method.targets),
            "guarantee": method.guarantee,
            "preparation": method.preparation,
            "needs_data": method.needs_data,
            "settings": [f"{method.name}.{key}" for key in method.options.names()],
        }
        for method in map(load_method, METHODS)
    ]
    _emit({"format": 1, "methods": listed}, as_json, display.show_methods)


@token_app.command("create")
def create_token(
    name: Annotated[str, typer.Argument(help="Appears in receipts as the requester.")],
    role: Annotated[str, typer.Option(help="operator, client or auditor")],
    out: Annotated[Path, typer.Option(help="The profile to write. It holds the token.")],
    client: Annotated[str | None, typer.Option(help="The client that it speaks for.")] = None,
    state: StateDir = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and write a profile for its holder."""
    from fedforget import tokens

    _emit(tokens.create(state, name, role, client, out), as_json, display.show_tokens)


@token_app.command("list")
def list_tokens(state: StateDir = None, as_json: AsJson = False) -> None:
    """List the tokens."""
    from fedforget import tokens

    _emit(tokens.listed(state), as_json, display.show_tokens)


@token_app.command("revoke")
def revoke_token(name: str, state: StateDir = None, as_json: AsJson = False) -> None:
    """Revoke a token. A running server refuses it at once."""
    from fedforget import tokens

    _emit(tokens.revoke(state, name), as_json, display.show_tokens)


def main() -> None:
    try:
        app(prog_name="fedforget")
    except (FedforgetError, OSError) as cause:
        error = cause if isinstance(cause, FedforgetError) else InputError(f"{cause}.")
        if "--json" in sys.argv:
            document = error.document if isinstance(error, Failed) else {}
            print(json.dumps({**document, "error": str(error)}, indent=2))
        print(f"Error: {display.printable(error)}", file=sys.stderr)
        sys.exit(error.exit_status)
