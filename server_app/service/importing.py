"""Recording a sheet's rows as requests, each only once, whoever sends the sheet again."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from server_app.ledger import lookup
from server_app.ledger.standing import timestamp
from server_app.ledger.tables import Request, Subject, new_id
from server_app.service.drafting import Drafts
from server_app.service.tokens import Caller
from unlearning.errors import InputError
from unlearning.protocol.documents import MAX_SHEET_ROWS, Json, SheetRow, Status
from unlearning.protocol.targets import Target
from unlearning.registry import load_method
from unlearning.spelling import plain

Identity = tuple[str, str | None, str | float | None]
OUTCOMES = ("new", "known", "bad")


def import_rows(
    drafts: Drafts, caller: Caller, rows: Sequence[SheetRow], method: str, dry_run: bool
) -> Json:
    caller.require("operator", "client")
    if not 1 <= len(rows) <= MAX_SHEET_ROWS:
        raise InputError(f"Give from 1 to {MAX_SHEET_ROWS:,} rows.")
    ledger = drafts.server.ledger
    settings = drafts.server.settings
    load_method(method or settings.method)
    drafted = [_drafted(drafts, caller, row, method) for row in rows]
    with ledger.read() if dry_run else ledger.write() as session:
        known = _recorded(session, [one for one in drafted if isinstance(one, Request)])
        number = lookup.last_request_number(session)
        results = list[Json]()
        first_rows: dict[Identity, int] = {}
        for row, draft in zip(rows, drafted, strict=True):
            results.append(result := {"row": row.number, "outcome": "bad", "id": None})
            if isinstance(draft, str):
                result["note"] = draft
                continue
            request = known.setdefault(identity := _identity(draft), draft)
            if request is draft:
                first_rows[identity] = row.number
                draft.number = number = number + 1
                draft.id = "" if dry_run else new_id()
                session.add_all([] if dry_run else [draft])
            result |= {
                "outcome": "new" if request is draft else "known",
                "id": request.id or None,
                "note": None if request is draft else _why_known(request, draft, first_rows),
                "client": request.client,
                "deadline": timestamp(request.due_at),
            }
    counts = Counter(result["outcome"] for result in results)
    return {"format": 1, "dry_run": dry_run, **{o: counts[o] for o in OUTCOMES}, "rows": results}


def _drafted(drafts: Drafts, caller: Caller, row: SheetRow, method: str) -> Request | str:
    if row.problem:
        return row.problem
    known = drafts.server.provisioned
    alike = [client for client in known if plain(client) == plain(row.at)]
    at = alike[0] if len(alike) == 1 else row.at
    try:
        target = Target("subject", (row.subject.strip(),), at or None)
        return drafts.draft(caller, target, method, row.reference, row.received)
    except InputError as error:
        return str(error)


def _identity(request: Request) -> Identity:
    """A person may ask twice, and then has another reference or, without one, another date."""
    occasion = request.reference.casefold() if request.reference else request.received_at
    return request.target["values"][0], request.client, occasion


def _recorded(session: Session, drafts: Sequence[Request]) -> dict[Identity, Request]:
    people = Subject.pseudonym.in_({draft.target["values"][0] for draft in drafts})
    query = select(Request).where(Request.number.in_(select(Subject.request).where(people)))
    found = session.scalars(query.order_by(Request.number).options(undefer(Request.target)))
    return {_identity(one): one for one in found if len(one.target["values"]) == 1}


def _why_known(request: Request, draft: Request, first_rows: dict[Identity, int]) -> str:
    is_same_day = request.received_at == draft.received_at
    dates = "" if is_same_day else " The first date of receipt stands."
    if first := first_rows.get(_identity(draft)):
        return f"It repeats row {first}.{dates}"
    outcome = (
        "nothing was held" if request.status == Status.NOTHING_HELD else f"it is {request.status}"
    )
    return f"It was recorded before, and {outcome}.{dates}"
