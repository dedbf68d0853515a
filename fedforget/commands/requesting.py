"""Commands that talk to a federation."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedforget import display
from fedforget.client import DEFAULT_TIMEOUT
from fedforget.commands.options import (
    AsJson,
    ProfileFile,
    RequestId,
    StateDir,
    Timeout,
    Wait,
    connected,
    emit,
)
from fedforget.verifying import verify as verify_receipt

app = typer.Typer()


@app.command()
def forget(
    target: str,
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
    """Ask a running federation to forget something.

    \b
    TARGET is one of:
      client:ID      all of a client's data
      class:NAME     a class
      subject:ID     all samples of one person
      samples:FILE   the samples whose ids are in a file
      deleted:COUNT  up to COUNT rows that the client of --at has deleted or edited
    """
    document = connected(state, profile).forget(
        target, at=at, method=method, key=key, wait=wait, dry_run=dry_run, timeout=timeout
    )
    emit(document, as_json, display.show_preview if dry_run else display.show_request)


@app.command()
def status(
    request: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Show the federation, or one request or job."""
    document = connected(state, profile).status(request)
    one = display.show_job if "kind" in document else display.show_request
    emit(document, as_json, display.show_summary if "phase" in document else one)


@app.command()
def cancel(
    request: RequestId, state: StateDir = None, profile: ProfileFile = None, as_json: AsJson = False
) -> None:
    """Withdraw a request that is queued or waiting."""
    emit(connected(state, profile).cancel(request), as_json, display.show_request)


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
    document = connected(state, profile).undo(request, wait=wait, timeout=timeout)
    emit(document, as_json, lambda shown: display.show_job(shown["job"]))


@app.command()
def purge(
    wait: Annotated[bool, typer.Option(help="Return when the purge has ended.")] = True,
    timeout: Timeout = DEFAULT_TIMEOUT,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Make the served requests final, and delete all earlier models and caches."""
    emit(connected(state, profile).purge(wait=wait, timeout=timeout), as_json, display.show_job)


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
    job = connected(state, profile).train(rounds, wait=wait, timeout=timeout)
    emit(job, as_json, display.show_job)


@app.command()
def retrain(
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Train again once, which makes all approximate requests exact."""
    emit(connected(state, profile).retrain(wait=wait, timeout=timeout), as_json, display.show_job)


@app.command()
def write_off(
    client: str,
    timeout: Timeout = DEFAULT_TIMEOUT,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Stop waiting for a client that will never purge. Receipts say so."""
    emit(connected(state, profile).write_off(client, timeout=timeout), as_json, display.show_job)


@app.command()
def audit(
    request: RequestId,
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Test whether the current model still holds a request's data."""
    document = connected(state, profile).audit(request, wait=wait, timeout=timeout)
    emit(document, as_json, display.show_request if wait else lambda d: display.show_job(d["job"]))


@app.command()
def report(
    out: Annotated[Path | None, typer.Option(help="The file to write.")] = None,
    state: StateDir = None,
    profile: ProfileFile = None,
    as_json: AsJson = False,
) -> None:
    """Write the report: one HTML file with the requests and their evidence."""
    emit(connected(state, profile).report(out), as_json, lambda shown: display.say(shown["report"]))


@app.command()
def receipt(
    request: RequestId, state: StateDir = None, profile: ProfileFile = None, as_json: AsJson = True
) -> None:
    """Print a request's signed receipt, as JSON."""
    print(json.dumps(connected(state, profile).receipt(request), indent=2))


@app.command()
def verify(
    file: Path,
    public_key: Annotated[Path, typer.Option(help="The federation's receipts.pub.")],
    head: Annotated[str | None, typer.Option(help="A hash that the chain must contain.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a receipt offline."""
    emit(verify_receipt(file, public_key, head), as_json, display.show_verified)
