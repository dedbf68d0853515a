"""The documents' fields in the words of someone who has no terminal."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from server_app.service.overview import SOON_DAYS
from unlearning.errors import listing
from unlearning.protocol.documents import (
    Json,
    Status,
    awaits_recipe,
    is_final,
    privacy_in_words,
    shown_score,
)
from unlearning.protocol.targets import PSEUDONYM_PREFIX

Badge = tuple[str, str]  # its tone and its text
_STATUSES = {
    "queued": ("plain", "Queued"),
    "running": ("info", "In progress"),
    "waiting": ("warn", "Waiting"),
    "nothing-held": ("plain", "Nothing held"),
    "failed": ("bad", "Failed"),
    "cancelled": ("plain", "Withdrawn"),
    "undone": ("plain", "Undone"),
    "done": ("good", "Done"),
}
_GUARANTEES = {
    "exact": ("info", "Removed, copies remain"),
    "approximate": ("warn", "Reduced, not erased"),
    "reversible": ("warn", "Suppressed, not erased"),
}
_VERDICTS = {
    "exact": ("good", "Identical to a model that never had the data"),
    "not-detected": ("good", "No trace found"),
    "detected": ("bad", "Traces found"),
    "over-forgotten": ("bad", "The model was harmed"),
    "inconclusive": ("plain", "The tests cannot tell"),
}
_WITHOUT_FLAGS = {
    "say which client holds it with --at CLIENT": "choose the site that holds it",
    "ask with --near": "remove the near matches",
    " `fedforget status` lists them.": "",
    " `fedforget audit` does that.": "",
    "as YYYY-MM-DD,": "with the year first,",
}


def standing(request: Json) -> Badge:
    if request["erased"]:
        is_partial = (
            request["near_matches"] or request["without_subject"] or request.get("unmatched")
        )
        return ("warn", "Erased, others may remain") if is_partial else ("good", "Erased")
    if request["status"] == Status.DONE:
        return _GUARANTEES[request["guarantee"]]
    if request["status"] == Status.FAILED and "repeated_as" in request:
        return "plain", "Failed, and sent again"
    if request.get("batch_due"):
        return "plain", "Waiting for its batch"
    if request["waiting_for"]:
        return "warn", f"Waiting for {listing(request['waiting_for'], 2)}"
    return _STATUSES[request["status"]]


def time_left(request: Json) -> Badge | None:
    """None once nothing is left to do."""
    is_served = request["status"] == Status.DONE
    if request["erased"] or (request["age_days"] is None and not is_served):
        return None
    days = (datetime.fromisoformat(request["deadline"]).date() - datetime.now(UTC).date()).days
    if request["erasure_overdue"]:
        return "bad", f"{counted(-days, 'day')} overdue" if days else "Overdue"
    if days < 0:  # a write-off has ended the wait
        return None
    return (
        "warn" if days <= SOON_DAYS else "quiet",
        f"{counted(days, 'day')} left" if days else "Due today",
    )


def verdict(audit: Json) -> Badge:
    if audit.get("pending"):
        return "info", "Being measured"
    return (
        ("good", "Exact by construction")
        if audit.get("by_construction")
        else _VERDICTS[audit["verdict"]]
    )


def about(request: Json) -> str:
    kind, _, values = str(request["target"]).partition(":")
    if kind in ("subject", "samples"):
        one, several = ("Person", "people") if kind == "subject" else ("Record", "records")
        code = values.removeprefix(PSEUDONYM_PREFIX)
        return f"{one} {code[:8]}" if code != values else values.replace("ids", several)
    return {"class": f"Category {values}", "client": f"All of site {values}"}.get(
        kind, "Deleted records"
    )


def day(moment: str) -> str:
    date = datetime.fromisoformat(moment)
    return f"{date.day} {date:%b %Y}".replace(" ", "\N{NO-BREAK SPACE}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def plainly(text: str) -> list[tuple[str, str]]:
    """A message's lines, each apart from the command that it advises."""
    for flag, instead in _WITHOUT_FLAGS.items():
        text = text.replace(flag, instead)
    text = re.sub(r"^sheet ", "Sheet ", text)
    text = re.sub(rf"The target \w+:{PSEUDONYM_PREFIX}\w+", "The id", text)
    lines = (line.partition(": fedforget ") for line in text.splitlines())
    return [(f"{said}:", f"fedforget {rest}") if rest else (said, "") for said, _, rest in lines]


FILTERS: dict[str, Callable[..., Any]] = {
    **{one.__name__: one for one in (standing, time_left, verdict, about, day, counted, plainly)},
    "moment": lambda moment: f"{day(moment)}, {datetime.fromisoformat(moment):%H:%M} UTC",
    "job_standing": lambda job: _STATUSES[job["status"]],
    "number": "{:,}".format,
    "score": shown_score,
    "listing": listing,
    "final": is_final,
    "awaits_recipe": awaits_recipe,
    "privacy": privacy_in_words,
}
