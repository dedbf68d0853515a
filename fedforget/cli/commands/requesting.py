"""Commands that talk to a federation."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedforget import display
from fedforget.cli.case_display import show_case
from fedforget.cli.commands.options import (
    AsJson,
    At,
    Client,
    Key,
    ModelName,
    Only,
    Out,
    Received,
    Reference,
    RequestId,
    Subject,
    Ticket,
    Timeout,
    Wait,
    emit,
    talking,
)
from fedforget.client.calling import DEFAULT_TIMEOUT
from fedforget.client.connection import Connection
from fedforget.client.verifying import verify as verify_receipt
from server_app.report import results, terminal
from unlearning.protocol.documents import PAGE, Json

app = typer.Typer()

OptionalId = Annotated[str | None, typer.Argument(metavar="[ID]")]
Awaited = Annotated[bool, typer.Option(help="Return when the purge has ended.")]
Rounds = Annotated[int, typer.Option(help="Rounds to add.")]
Head = Annotated[str | None, typer.Option(help="A tree_head or receipt_head saved earlier.")]


@app.command()
@talking(results.show_document)
def forget(
    federation: Connection,
    target: str,
    at: At = None,
    method: Annotated[str | None, typer.Option(help="Another than each model's own.")] = None,
    key: Key = None,
    wait: Wait = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would happen.")] = False,
    near: Annotated[bool, typer.Option("--near", help="Take the near matches too.")] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    reference: Ticket = None,
    received: Received = None,
    model: ModelName = None,
) -> Json:
    """Ask a running federation to forget something.

    \b
    TARGET is one of:
      client:ID      all of a client's data
      class:NAME     a class
      subject:ID     all samples of one person
      subjects:FILE  all samples of the people whose ids are in a file
      samples:FILE   the samples whose ids are in a file
      deleted:COUNT  up to COUNT rows that the client of --at has deleted or edited
    """
    return federation.forget(
        target,
        at=at,
        method=method,
        key=key,
        wait=wait,
        dry_run=dry_run,
        timeout=timeout,
        near=near,
        reference=reference,
        received=received,
        model=model,
    )


@app.command()
@talking(show_case)
def lookup(
    federation: Connection,
    target: Annotated[str, typer.Argument(metavar="subject:ID")],
    at: At = None,
    key: Key = None,
    wait: Annotated[bool, typer.Option(help="Return when every site has answered.")] = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
    reference: Ticket = None,
    received: Received = None,
) -> Json:
    """Say which models have learnt from a person. It changes nothing."""
    return federation.lookup(
        target, at=at, key=key, wait=wait, timeout=timeout, reference=reference, received=received
    )


@app.command()
@talking(results.show_document)
def status(
    federation: Connection,
    request: OptionalId = None,
    limit: Annotated[int | None, typer.Option(help="List only so many of the latest.")] = None,
    before: Annotated[str | None, typer.Option(help="List those before this request.")] = None,
    only: Only = None,
    client: Client = None,
    reference: Reference = None,
    subject: Subject = None,
    model: ModelName = None,
    as_json: AsJson = False,
) -> Json:
    """Show the federation, or one request or job."""
    limit = PAGE if limit is None and not (request or as_json) else limit
    return federation.status(
        request,
        limit=limit,
        before=before,
        only=only,
        client=client,
        reference=reference,
        subject=subject,
        model=model,
    )


@app.command()
@talking(results.show_request)
def cancel(federation: Connection, request: RequestId) -> Json:
    """Withdraw a request that is queued or waiting, or has failed."""
    return federation.cancel(request)


@app.command()
@talking(lambda request: results.show_job(request["job"]))
def undo(
    federation: Connection,
    request: RequestId,
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> Json:
    """Take back a request that is done but not yet purged."""
    return federation.undo(request, wait=wait, timeout=timeout)


@app.command()
@talking(results.show_job)
def purge(federation: Connection, wait: Awaited = True, timeout: Timeout = DEFAULT_TIMEOUT) -> Json:
    """Make the served requests final, and delete all earlier models and caches."""
    return federation.purge(wait=wait, timeout=timeout)


@app.command()
@talking(results.show_job)
def train(
    federation: Connection,
    rounds: Rounds,
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    add_class: Annotated[list[str] | None, typer.Option(help="A class to add first.")] = None,
    model: ModelName = None,
) -> Json:
    """Train further, with any new rows and without what was forgotten."""
    added = add_class or ()
    return federation.train(rounds, wait=wait, timeout=timeout, add_classes=added, model=model)


@app.command()
@talking(results.show_job)
def retrain(
    federation: Connection,
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    model: ModelName = None,
) -> Json:
    """Train again once, which makes all approximate requests exact."""
    return federation.retrain(wait=wait, timeout=timeout, model=model)


@app.command()
@talking(results.show_job)
def write_off(federation: Connection, client: str, timeout: Timeout = DEFAULT_TIMEOUT) -> Json:
    """Stop waiting for a client that will never purge. Receipts say so."""
    return federation.write_off(client, timeout=timeout)


@app.command()
@talking(results.show_audit)
def audit(
    federation: Connection,
    request: RequestId,
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    model: ModelName = None,
) -> Json:
    """Test whether the current model still holds a request's data."""
    return federation.audit(request, wait=wait, timeout=timeout, model=model)


@app.command()
@talking(lambda written: terminal.say(written["report"]))
def report(federation: Connection, out: Out = None, model: ModelName = None) -> Json:
    """Write the report: one HTML file with the requests and their evidence."""
    return federation.report(out, model=model)


@app.command()
@talking(lambda receipt: print(json.dumps(receipt, indent=2)))
def receipt(federation: Connection, request: RequestId, head: Head = None) -> Json:
    """Print a request's signed receipt, as JSON."""
    return federation.receipt(request, head=head)


@app.command()
def verify(
    file: Path,
    public_key: Annotated[Path, typer.Option(help="The federation's receipts.pub.")],
    head: Head = None,
    subject: Annotated[str | None, typer.Option(help="The id that it must be about.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a receipt, or the one in a letter, offline."""
    emit(verify_receipt(file, public_key, head, subject=subject), as_json, display.show_verified)
