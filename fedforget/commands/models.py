"""Commands that take a model out of a federation, and use it."""

from pathlib import Path
from typing import Annotated

import typer

from fedforget import display
from fedforget.commands.options import AsJson, StateDir, connected, emit

app = typer.Typer()

Directory = Annotated[Path, typer.Argument(metavar="DIR")]


@app.command()
def export(
    directory: Directory,
    onnx: Annotated[bool, typer.Option("--onnx", help="Write a classifier as ONNX too.")] = False,
    unconfirmed: Annotated[
        bool, typer.Option("--unconfirmed", help="Even from a copied state.")
    ] = False,
    state: StateDir = None,
    as_json: AsJson = False,
) -> None:
    """Write the current model, with its classes, digest and receipts."""
    document = connected(state, None).export(directory, onnx=onnx, unconfirmed=unconfirmed)
    emit(document, as_json, display.show_export)


@app.command()
def predict(
    directory: Directory,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    text: Annotated[
        list[str] | None, typer.Option(help="For retrieval: a text to compare.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(help="A directory to draw boxes or masks in.")
    ] = None,
    allow: Annotated[list[str] | None, typer.Option(help="A factory that may be imported.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run an exported model on images, or on the rows of CSV files."""
    from fedforget import predicting

    document = predicting.predict(directory, files, text or (), draw, allow or ())
    emit(document, as_json, display.show_predictions)
