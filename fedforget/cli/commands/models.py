"""Commands that add and retire models, take one out of a federation, and use it."""

from pathlib import Path
from typing import Annotated

import typer

from fedforget import display
from fedforget.arguments import absolute_model, gather_settings
from fedforget.cli.commands.options import (
    AsJson,
    Assignments,
    Config,
    ModelName,
    Timeout,
    Wait,
    emit,
    talking,
)
from fedforget.cli.model_display import show_models, show_retirement
from fedforget.client.calling import DEFAULT_TIMEOUT, Failed
from fedforget.client.connection import Connection
from server_app.report import results
from unlearning.protocol.documents import Json

app = typer.Typer()
group = typer.Typer(help="Keep several models on the same sites.", no_args_is_help=True)
app.add_typer(group, name="model")

Directory = Annotated[Path, typer.Argument(metavar="DIR")]
Allow = Annotated[list[str] | None, typer.Option(help="A factory that may be imported.")]


@group.command("add")
@talking(results.show_job)
def add_model(
    federation: Connection,
    name: str,
    settings: Assignments = None,
    config: Config = None,
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> Json:
    """Train another model. What its settings leave out about the data is as in the first."""
    given = gather_settings(config, settings or ())
    if federation._state:  # then its paths are this machine's
        given |= absolute_model(given)
        if Path(data := str(given.get("data", ""))).exists() and data:
            given["data"] = str(Path(data).absolute())
    return federation.add_model(name, given, wait=wait, timeout=timeout)


@group.command("list")
@talking(show_models)
def list_models(federation: Connection) -> Json:
    """List the models, with their scores side by side."""
    return federation.models()


@group.command("retire")
@talking(show_retirement)
def retire_model(
    federation: Connection,
    name: str,
    wait: Annotated[bool, typer.Option(help="Return when the connected sites have purged.")] = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> Json:
    """Delete a model at the server and at every site, for good."""
    return federation.retire_model(name, wait=wait, timeout=timeout)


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
    model: ModelName = None,
) -> Json:
    """Write the current model, with its classes, digest and receipts."""
    return federation.export(
        directory, onnx=onnx, unconfirmed=unconfirmed, allow=allow or (), model=model
    )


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
    if document.get("retired"):
        raise Failed(document | {"error": "Its model has been retired. Delete the export."})
    raise Failed(document | {"error": f"{cause} Delete the export, and fetch a new one."})


@app.command()
@talking(display.show_evaluation)
def evaluate(
    federation: Connection,
    threshold: Annotated[float, typer.Option(help="The risk from which a row counts.")] = 0.5,
    positive: Annotated[str, typer.Option(help="The class that the threshold is for.")] = "",
    by: Annotated[str, typer.Option(help="A column to group the rows by.")] = "",
    model: ModelName = None,
) -> Json:
    """Judge the current model on the sites' held-out rows."""
    return federation.evaluate(threshold=threshold, positive=positive, by=by, model=model)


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


@app.command()
def host(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A site's `publish` directory.")],
    listen: Annotated[
        str, typer.Option(help="HOST:PORT. Beyond this machine it uses TLS.")
    ] = "127.0.0.1:50560",
    secrets: Annotated[Path, typer.Option(help="Where its token and certificate are kept.")] = Path(
        "fedforget-host"
    ),
    name: Annotated[
        list[str] | None, typer.Option(help="A name by which callers reach it.")
    ] = None,
    allow: Allow = None,
) -> None:
    """Serve predictions over HTTP from a site's published model, until SIGINT or SIGTERM."""
    from fedforget.hosting import listener

    listener.run(
        directory.expanduser().absolute(), listen, secrets.expanduser(), name or (), allow or ()
    )
