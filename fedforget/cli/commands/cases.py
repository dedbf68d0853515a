"""The commands under `fedforget case`."""

from typing import Annotated

import typer

from fedforget.cli.case_display import show_case, show_cases, show_letters
from fedforget.cli.commands.options import Out, Timeout, Wait, talking
from fedforget.client.calling import DEFAULT_TIMEOUT
from fedforget.client.connection import Connection
from server_app.report import terminal
from unlearning.protocol.documents import CASE_FILTERS, PAGE, Json

app = typer.Typer()
group = typer.Typer(
    help="Follow and change cases: one person, one deadline, one answer.", no_args_is_help=True
)
app.add_typer(group, name="case")

CaseId = Annotated[str, typer.Argument(metavar="ID", help="A case's, or any of its requests'.")]
Only = Annotated[str | None, typer.Option(help=f"One of: {', '.join(CASE_FILTERS)}.")]
Client = Annotated[str | None, typer.Option(help="Only the cases that concern this client.")]
Sheet = Annotated[str | None, typer.Option(help="Only the cases that this import has opened.")]
After = Annotated[str | None, typer.Option(help="Go on after this case.")]


@group.command("list")
@talking(show_cases)
def list_cases(
    federation: Connection,
    only: Only = None,
    client: Client = None,
    held_by: Annotated[
        str | None, typer.Option(help="Only those that this client holds up.")
    ] = None,
    sheet: Sheet = None,
    search: Annotated[str | None, typer.Option(help="A reference, or a person's id.")] = None,
    limit: Annotated[int, typer.Option(help="List only so many.")] = PAGE,
    after: After = None,
) -> Json:
    """List cases, with their next steps."""
    return federation.cases(
        only=only,
        client=client,
        held_by=held_by,
        sheet=sheet,
        search=search,
        limit=limit,
        after=after,
    )


@group.command()
@talking(show_case)
def show(federation: Connection, case: CaseId) -> Json:
    """Show a case, with its requests and its changes."""
    return federation.case(case)


@group.command()
@talking(show_case)
def correct(
    federation: Connection,
    case: CaseId,
    subject: Annotated[str | None, typer.Option(help="The person's right id.")] = None,
    at: Annotated[str | None, typer.Option(help="The right client, or '*' for all.")] = None,
    received: Annotated[str | None, typer.Option(help="YYYY-MM-DD.", metavar="DATE")] = None,
    reference: Annotated[str | None, typer.Option(help="The right reference.")] = None,
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> Json:
    """Correct a case, and take back what it had asked for by mistake."""
    return federation.correct_case(
        case,
        subject=subject,
        at=at,
        received=received,
        reference=reference,
        wait=wait,
        timeout=timeout,
    )


@group.command()
@talking(show_case)
def retry(
    federation: Connection,
    case: CaseId,
    near: Annotated[bool, typer.Option("--near", help="Take the near matches too.")] = False,
    method: Annotated[str | None, typer.Option(help="Another than its last attempt's.")] = None,
    wait: Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> Json:
    """Ask anew for what a case asks."""
    return federation.retry_case(case, near=near, method=method, wait=wait, timeout=timeout)


@group.command()
@talking(show_case)
def withdraw(
    federation: Connection, case: CaseId, wait: Wait = False, timeout: Timeout = DEFAULT_TIMEOUT
) -> Json:
    """Cancel or undo a case's requests."""
    return federation.withdraw_case(case, wait=wait, timeout=timeout)


@group.command()
@talking(show_case)
def extend(
    federation: Connection,
    case: CaseId,
    until: Annotated[str, typer.Option(help="YYYY-MM-DD: the new deadline.", metavar="DATE")],
    reason: Annotated[str, typer.Option(help="It is stored, and the letter gives it.")],
) -> Json:
    """Extend a case's deadline."""
    return federation.extend_case(case, until, reason)


@group.command()
@talking(show_case)
def sent(federation: Connection, case: CaseId) -> Json:
    """Record that a case's letter has been sent."""
    return federation.mark_sent(case)


@group.command()
@talking(lambda written: terminal.say(f"Wrote {written['cases']:,} to {written['register']}"))
def register(
    federation: Connection, out: Out = None, only: Only = None, client: Client = None
) -> Json:
    """Write the register of cases, as CSV."""
    return federation.case_register(out, only=only, client=client)


@group.command()
@talking(show_letters)
def letters(
    federation: Connection,
    out: Out = None,
    only: Only = None,
    client: Client = None,
    sheet: Sheet = None,
    after: After = None,
) -> Json:
    """Write up to 1,000 letters and their index, as a ZIP file."""
    return federation.letters(out, only=only, client=client, sheet=sheet, after=after)
