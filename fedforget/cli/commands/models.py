"""Commands that take a model out of a federation, and use it."""

from pathlib import Path
from typing import Annotated

import typer

from fedforget import display
from fedforget.arguments import gather_settings
from fedforget.cli.commands.options import AsJson, emit, talking
from fedforget.client.calling import Failed
from fedforget.client.connection import Connection
from unlearning.protocol.documents import Json

app = typer.Typer()

Directory = Annotated[Path, typer.Argument(metavar="DIR")]
Allow = Annotated[list[str] | None, typer.Option(help="A factory that may be imported.")]


@app.command()
@talking(display.show_export)
def export(
    federation: Connection,
    directory: Directory,
    onnx: Annotated[bool, typer.Option("--onnx", help="Write the model as ONNX too.")] = False,
    unconfirmed: Annotated[
        bool, typer.Option("--unconfirmed", help="Even from a copied state.")
    ] = False,
    allow: Allow = None,
) -> Json:
    """Write the current model, with its classes, digest and receipts."""
    return federation.export(directory, onnx=onnx, unconfirmed=unconfirmed, allow=allow or ())


@app.command()
@talking(display.show_export_check)
def check_export(federation: Connection, directory: Directory) -> Json:
    """Say whether data has been forgotten since an export, and exit with 1 if so."""
    document = federation.check_export(directory)
    if not document["outdated"]:
        return document
    cause = f"Requests that have removed data since this export: {document['erasures']}."
    if document["erasures"] is None:
        cause = (
            "The server's log lacks this export's place in it, or is catching up after a restore."
        )
    raise Failed(document | {"error": f"{cause} Delete the export, and fetch a new one."})


@app.command()
@talking(display.show_evaluation)
def evaluate(
    federation: Connection,
    threshold: Annotated[float, typer.Option(help="The risk from which a row counts.")] = 0.5,
    positive: Annotated[str, typer.Option(help="The class that the threshold is for.")] = "",
    by: Annotated[str, typer.Option(help="A column to group the rows by.")] = "",
) -> Json:
    """Judge the current model on the sites' held-out rows."""
    return federation.evaluate(threshold=threshold, positive=positive, by=by)


@app.command()
def predict(
    directory: Directory,
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...")] = None,
    text: Annotated[
        list[str] | None, typer.Option(help="A text to compare with images, or to go on with.")
    ] = None,
    prompt: Annotated[list[str] | None, typer.Option(help="For a language model.")] = None,
    draw: Annotated[
        Path | None, typer.Option(help="A directory to draw boxes or masks in.")
    ] = None,
    allow: Allow = None,
    out: Annotated[Path | None, typer.Option(help="A CSV file to write, with the ids.")] = None,
    read: Annotated[
        list[str] | None, typer.Option(help="KEY=VALUE: how to read the files, as for data.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show what each column of a table adds.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run an exported model on images, on the rows of tables, or on prompts."""
    from fedforget.cli import predicting

    settings = gather_settings(None, read or ())
    inputs = files or (), text or (), prompt or ()
    document = predicting.predict(directory, *inputs, draw, allow or (), out, settings, explain)
    emit(document, as_json, display.show_predictions)
