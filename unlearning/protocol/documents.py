"""The words that the ledger, the server's documents and the command line have in common."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Guarantee = Literal["exact", "approximate", "reversible"]
Seen = Literal["change", "totals", "noise"]
SEEN_IN_WORDS = {
    "change": "The central server could see what the removal changed in a site's contribution, "
    "and so could have worked out much of what the records held.",
    "totals": "The central server saw only totals over several sites, and no site's own "
    "contribution. It could see how those totals changed.",
    "noise": "The central server saw only totals with random noise in them, which limits what it "
    "could learn about the records.",
}


class Status(StrEnum):
    """Of a request. A job is only ever queued, running, done or failed."""

    QUEUED = "queued"
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    NOTHING_HELD = "nothing-held"
    ANSWERED = "answered"  # of a request for access
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNDONE = "undone"


class CaseState(StrEnum):
    """What the models hold of a case's person now. The one that holds most decides."""

    WAITING = "waiting"
    FAILED = "failed"
    INEXACT = "inexact"  # the data is suppressed, or its influence is reduced
    REMOVED = "removed"  # from the current model, while copies or the recipe may still hold it
    WRITTEN_OFF = "written-off"  # removed, but a site that may keep a copy is not waited for
    ERASED = "erased"
    NOTHING_HELD = "nothing-held"
    NO_MATCH = "no-match"  # of a category, a site or deleted rows: there was no such data
    WITHDRAWN = "withdrawn"
    # Of a request for access.
    ASKING = "asking"
    ANSWERED = "answered"


CASE_FILTERS = (
    *("to-do", "under-way", "overdue", "due-soon", "not-erased", "to-send"),
    *map(str, CaseState),
)
PAGE = 100
MAX_PAGE = 1000  # requests
FILTERS = (*map(str, Status), "open", "not-erased", "overdue", "fault")
OPEN = (Status.QUEUED, Status.WAITING, Status.RUNNING)
MAX_SHEET_ROWS = 10_000
MAX_SHEET_BYTES = 4 * 2**20
PERPLEXITY = "perplexity"  # the one score that is no percentage, and is better when lower
DEFAULT_MODEL = "default"  # the name of a federation's first model
MODEL_NAME = r"[a-z0-9][a-z0-9-]{0,39}"
MAX_MODELS = 50  # that are not retired
# In the place of a request's method.
LOOKUP = "lookup"
RETIRE = "retire"
RELEASES = "releases"  # a model's note of the noise that each client's sums hold


def shown_score(value: float | None, score: str | None) -> str:
    return "-" if value is None else f"{value:.1f}{'%' * (score != PERPLEXITY)}"


def is_final(request: Json) -> bool:
    """Whether a served request cannot be undone, even before its purge."""
    return bool(request.get("rebuilt") or (request.get("privacy") or {}).get("epsilon"))


def awaits_recipe(request: Json) -> bool:
    """Whether it is purged everywhere, but the model's classes or columns may still tell of it."""
    is_purged = request["purged_at"] and not request["purge_pending"]
    return bool(is_purged and request["guarantee"] == "exact" and request["advice"])


def batch_in_words(request: Json) -> str | None:
    due = request.get("batch_due")
    return due and f"It waits for others to share its batch, until {due} at most (batch-hours)."


def privacy_in_words(privacy: Json | None, score: str | None = None) -> list[str]:
    """The `privacy` of a federation, a request or a receipt, in sentences."""
    if not privacy:
        return []
    lines = ["The server sees only totals of the sites' updates."] * privacy["secure_aggregation"]
    if not privacy["epsilon"]:
        return lines
    lines.append(
        f"Noise protects each person with ε = {privacy['epsilon']:g} and δ = {privacy['delta']:g}, "
        f"however many requests follow. Draws of noise so far: {privacy['draws']:,}."
    )
    for client, epsilon in privacy["epsilon_raised"].items():
        lines.append(f"At client {client}, which lost its record of noise, ε is {epsilon:g}.")
    if (growth := privacy.get("noise_growth") or 1) > 1:
        lines.append(f"The noise is {growth:g} times as large as after a first training.")
    then, now = (privacy.get(name) for name in ("score_after_training", "score_now"))
    if growth > 1 and None not in (then, now):
        then = shown_score(then, score)
        now = shown_score(now, score)
        lines.append(f"The test {score} was {then} after the latest training, and is {now} now.")
    for client, rows in privacy.get("rows_withheld", {}).items():
        lines.append(f"Rows that client {client} withholds, since the budget is spent: {rows:,}.")
    return lines


def day_in_words(moment: str) -> str:
    date = datetime.fromisoformat(moment)
    return f"{date.day} {date:%B %Y}"


def change_in_words(change: Json) -> str:
    """One of a case's `changes`."""
    was, now = change.get("was", ""), change.get("now", "")
    match change["change"], change.get("field"):
        case "corrected", "site":
            return f"Corrected the site from {was or 'all sites'} to {now or 'all sites'}."
        case "corrected", "received":
            return f"Corrected the date of receipt from {day_in_words(was)} to {day_in_words(now)}."
        case "corrected", field:
            return f"Corrected the {'id' if field == 'subject' else field}."
        case "extended", _:
            return f"Extended the deadline to {day_in_words(now)}. The reason: {change['reason']}"
        case "retried", _:
            return "Included the near matches." if change["near"] else "Asked again."
        case "taken-back", _:
            return f"Took back request {change['request']}."
    return "Marked the letter as sent." if change["change"] == "sent" else "Withdrew the case."


def finding_in_words(row: Json) -> list[str]:
    """What is to be noted of a sheet's new row."""
    silent = ", ".join(row.get("waiting_for", ())) or "the sites"
    near = row.get("near_matches", 0)
    remarks = {
        "Nothing was found under this id.": row.get("found") == "not-found",
        "It has been forgotten already.": row.get("found") == "forgotten",
        f"No answer came from {silent}.": row.get("found") == "unknown" or row.get("waiting_for"),
        f"Records with a similar id or the same content: {near:,}.": near,
        f"The same person has case {row['first_case']}.": row["first_case"],
        "It is overdue already.": row["overdue"],
    }
    return [remark for remark, applies in remarks.items() if applies]


class SheetRow(NamedTuple):
    """One person in a sheet of requests."""

    number: int
    subject: str
    at: str = ""
    reference: str = ""
    received: str = ""
    problem: str = ""  # why it cannot be read
