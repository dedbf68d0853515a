"""Commands for the people who keep track of requests: sheets, the register and letters."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fedforget.arguments import gather_settings
from fedforget.cli.case_display import show_import
from fedforget.cli.commands.options import (
    AsJson,
    Client,
    Only,
    Out,
    Reference,
    RequestId,
    Subject,
    talking,
)
from fedforget.client.calling import Failed
from fedforget.client.connection import Connection
from server_app.report import terminal
from unlearning.protocol.documents import Json

app = typer.Typer()


@app.command("import")
@talking(show_import)
def import_sheet(
    federation: Connection,
    file: Path,
    at: Annotated[str | None, typer.Option(help="The client of rows that name none.")] = None,
    method: Annotated[str | None, typer.Option(help="Another than the federation's.")] = None,
    read: Annotated[list[str] | None, typer.Option(help="KEY=VALUE: how to read it.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Record them without asking.")] = False,
    as_json: AsJson = False,
) -> Json:
    """Open a case for each row of a CSV or Excel file. It is safe to repeat.

    Without --yes it shows what it would do, and asks if it runs in a terminal.
    """
    settings = gather_settings(None, read or ())

    def send(dry_run: bool) -> Json:
        return federation.import_sheet(
            file, at=at, method=method, settings=settings, dry_run=dry_run
        )

    document = send(dry_run=not yes)
    if not yes and (document["new"] or document["dated"]) and sys.stdin.isatty() and not as_json:
        show_import(document, asking=True)
        typer.confirm(f"Record {document['new']:,} requests?", abort=True)
        document = send(dry_run=False)
    if document["bad"]:
        if not as_json:
            show_import(document)
        error = "Not every row can be used. Correct the bad ones, and import the file again."
        raise Failed(document | {"error": error})
    return document


@app.command()
@talking(lambda written: terminal.say(f"Wrote {written['requests']:,} to {written['register']}"))
def register(
    federation: Connection,
    out: Out = None,
    only: Only = None,
    client: Client = None,
    reference: Reference = None,
    subject: Subject = None,
) -> Json:
    """Write the register of requests, as CSV."""
    return federation.register(out, only=only, client=client, reference=reference, subject=subject)


@app.command()
@talking(lambda written: terminal.say(f"{written['title']}: {written['letter']}"))
def letter(
    federation: Connection,
    request: RequestId,
    out: Out = None,
    subject: Annotated[str | None, typer.Option(help="The id of the person to write to.")] = None,
) -> Json:
    """Write a case's letter: one printable HTML file, with its receipt inside."""
    return federation.letter(request, out, subject=subject)
