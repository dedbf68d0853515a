"""The options and the output that commands share."""

import json
import sys
from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from fedforget.cli.waking import is_simulated, woken
from fedforget.client.calling import NotRunning
from fedforget.client.connection import Connection, connect
from server_app.report import terminal
from unlearning.protocol.documents import FILTERS, Json, Status, batch_in_words

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
StateDir = Annotated[Path | None, typer.Option("--state", help="A local federation's directory.")]
ProfileFile = Annotated[Path | None, typer.Option("--profile", help="A remote one's profile.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return when the work has ended.")]
Timeout = Annotated[float, typer.Option(help="Seconds after which to stop waiting.")]
RequestId = Annotated[str, typer.Argument(metavar="ID")]
Out = Annotated[Path | None, typer.Option(help="The file to write.")]
Only = Annotated[str | None, typer.Option(help=f"One of: {', '.join(FILTERS)}.")]
Client = Annotated[str | None, typer.Option(help="Only this client's requests.")]
Reference = Annotated[str | None, typer.Option(help="Only the requests with this reference.")]
Subject = Annotated[str | None, typer.Option(help="Only the requests about this person.")]
ModelName = Annotated[str | None, typer.Option("--model", help="The model, if there are several.")]
At = Annotated[str | None, typer.Option(help="Confine the target to this client.")]
Key = Annotated[str | None, typer.Option(help="Makes it safe to submit again.")]
Ticket = Annotated[str | None, typer.Option(help="A ticket's number. It is shown.")]
Received = Annotated[
    str | None, typer.Option(help="YYYY-MM-DD: the deadline runs from then.", metavar="DATE")
]
Clients = Annotated[int | None, typer.Option(help="Simulated clients.  [default: 5]")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
Assignments = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")]


def emit(document: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        show(document)


def connected(state: Path | None, profile: Path | None) -> Connection:
    connection = connect(state, profile=profile)
    last = None

    def report(document: Json) -> None:
        nonlocal last
        doing = "being measured" if document["status"] == Status.DONE else document["status"]
        detail = batch_in_words(document) or document.get("progress") or document["error"]
        line = f"{document['id']} is {doing}. {detail or ''}"
        if line != last:
            print(terminal.printable(last := line).rstrip(), file=sys.stderr)

    connection._on_poll = report
    return connection


def _shared(state: StateDir = None, profile: ProfileFile = None, as_json: AsJson = False) -> None:
    """The options of every command that talks to a federation."""


def talking(show: Callable[[Json], None]) -> Callable[[Callable[..., Json]], Callable[..., None]]:
    """Make a command of a function that takes a connection first and returns a document."""

    def decorate(act: Callable[..., Json]) -> Callable[..., None]:
        def command(
            state: Path | None, profile: Path | None, as_json: bool, **arguments: Any
        ) -> None:
            told = {"as_json": as_json} if "as_json" in takes else {}
            connection = connected(state, profile)
            try:
                document = act(connection, **arguments, **told)
            except NotRunning as stopped:
                if not is_simulated(stopped.state):
                    raise
                with woken(stopped.state, connection):
                    document = act(connection, **arguments, **told)
            emit(document, as_json, show)

        takes = signature(act).parameters
        _, *parameters = (parameter for name, parameter in takes.items() if name != "as_json")
        command.__name__ = act.__name__
        command.__doc__ = act.__doc__
        vars(command)["__signature__"] = Signature(
            [*parameters, *signature(_shared).parameters.values()]
        )
        return command

    return decorate
