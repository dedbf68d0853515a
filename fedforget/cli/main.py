"""The `fedforget` command."""

import importlib.metadata
import json
import sys
from typing import Annotated

import typer
import typer.core

from fedforget.cli.commands import cases, deploying, models, requesting, simulating, tracking
from fedforget.client.calling import Failed
from server_app.report import terminal
from unlearning.errors import FedforgetError, InputError

# Or Typer would escape the brackets in its plain help for Rich, which never gets to read them.
vars(typer.core)["HAS_RICH"] = False
app = typer.Typer(
    help="Train across clients, then forget a client, a class, a person or some samples.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (simulating, requesting, tracking, cases, models, deploying):
    app.add_typer(group.app)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"fedforget {importlib.metadata.version('fedforget')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None: ...


def main() -> None:
    try:
        app(prog_name="fedforget")
    except (FedforgetError, OSError) as cause:
        error = cause if isinstance(cause, FedforgetError) else InputError(f"{cause}.")
        if "--json" in sys.argv:
            document = error.document if isinstance(error, Failed) else {}
            print(json.dumps({**document, "error": str(error)}, indent=2))
        print(f"Error: {terminal.printable(error)}", file=sys.stderr)
        sys.exit(error.exit_status)
