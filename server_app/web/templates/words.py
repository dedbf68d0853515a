"""The documents' fields in the words of someone who has no terminal."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from server_app.ledger.cases.holding import DUE
from server_app.ledger.cases.listing import SOON_DAYS
from server_app.letters.wording import in_sites_words, unconfirmed_in_words
from server_app.service.access import may_withdraw
from server_app.service.tokens import Caller
from unlearning.errors import listing
from unlearning.protocol.advice import with_options
from unlearning.protocol.answers import answer_in_words
from unlearning.protocol.documents import (
    CaseState,
    Json,
    change_in_words,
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
    "answered": ("good", "Answered"),
    "failed": ("bad", "Failed"),
    "cancelled": ("plain", "Taken back"),
    "undone": ("plain", "Undone"),
    "done": ("good", "Done"),
}
_TONES = {
    CaseState.FAILED: "bad",
    CaseState.INEXACT: "warn",
    CaseState.REMOVED: "info",
    CaseState.WRITTEN_OFF: "warn",
    CaseState.ERASED: "good",
    CaseState.ANSWERED: "good",
}
_VERDICTS = {
    "exact": ("good", "Identical to a model that never had the data"),
    "not-detected": ("good", "No trace found"),
    "detected": ("bad", "Traces found"),
    "over-forgotten": ("bad", "The model was harmed"),
    "inconclusive": ("plain", "The tests cannot tell"),
}
SHEET_FIELDS = {
    "subject-column": "Column of the people's ids",
    "reference-column": "Column of the references",
    "received-column": "Column of the dates",
    "site-column": "Column of the sites",
    "sheet": "Sheet of the workbook",
    "date-order": "01/02/2026 means",
    "encoding": "A CSV file's text",
}
_FIELD = "|".join(SHEET_FIELDS)
_INSTEAD: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"say which client holds it with --at CLIENT": "choose the site that holds it",
    r"Say which model is meant, with --model NAME": "Choose the model",
    r"Leave out --model\.": "Leave the model at All models.",
    r"Leave out --at\.": "Leave the site at All sites.",
    r"--near is for .*": "Near matches are only for people, records and categories.",
    r",? or name the rows with samples:FILE": ", or name single records",
    r"as YYYY-MM-DD,": "with the year first,",
    r"\b([Uu]nknown|[Tt]he) class(es)?\b": lambda m: f"{m[1]} categor{'ies' if m[2] else 'y'}",
    r"\b([Cc])lient(s?)\b": lambda m: f"{'S' if m[1] == 'C' else 's'}ite{m[2]}",
    r"^sheet ": "Sheet ",
    rf"(?:Set|Or name|Choose|Give|Say)\b[^.]*?\b({_FIELD})=\S*[^.]*\.": lambda m: (
        f"Choose below, under “{SHEET_FIELDS[m[1]]}”."
    ),
    r"\b(\w+-column)\b": lambda m: f"“{SHEET_FIELDS[m[1]]}”" if m[1] in SHEET_FIELDS else m[1],
}
_TECHNICAL = re.compile(
    r"`|(?<!\w)--[a-z]|\b[a-z][a-z.-]*=\S|\bfedforget [a-z]|\([a-z]+(-[a-z]+)+\)"
)


def standing(case: Json) -> Badge:
    if case["state"] in (CaseState.WAITING, CaseState.ASKING) and case.get("held_by"):
        return "warn", f"Waiting for {listing(case['held_by'], 2)}"
    if case.get("batch_due"):
        return "plain", "Waiting for its batch"
    is_partial = "others" in case["outcome"]
    return "warn" if is_partial else _TONES.get(case["state"], "plain"), case["outcome"]


def time_left(case: Json) -> Badge | None:
    """None once nothing is left to do."""
    if case["state"] not in DUE:
        return None
    days = (datetime.fromisoformat(case["deadline"]).date() - datetime.now(UTC).date()).days
    if case["overdue"]:
        return "bad", f"{counted(-days, 'day')} overdue" if days else "Overdue"
    is_soon = days <= SOON_DAYS
    return "warn" if is_soon else "quiet", f"{counted(days, 'day')} left" if days else "Due today"


def whose_step(case: Json, reader: Caller) -> str:
    match case["step"]["who"]:
        case "site" if case["held_by"] == [reader.client]:
            return "Your site's engineer"
        case "site":
            return f"The engineer at {listing(case['held_by'], 3)}"
        case "operator":
            return "You" if reader.role == "operator" else "The operator"
        case "officer":
            is_able = reader.role != "auditor" and case["step"]["action"] == "send"
            return (
                "You" if is_able or may_withdraw(reader, case["requester"]) else case["requester"]
            )
    return "Nobody"


def verdict(audit: Json) -> Badge:
    if audit.get("pending"):
        return "info", "Being measured"
    return (
        ("good", "Exact by construction")
        if audit.get("by_construction")
        else _VERDICTS[audit["verdict"]]
    )


def about(case: Json) -> str:
    kind, _, values = str(case["target"]).partition(":")
    if kind in ("subject", "samples"):
        one, several = ("Person", "people") if kind == "subject" else ("Record", "records")
        code = values.removeprefix(PSEUDONYM_PREFIX)
        return f"{one} {code[:8]}" if code != values else values.replace("ids", several)
    wholes = {"class": "Category", "client": "All of site", "model": "All of the model"}
    return f"{wholes[kind]} {values}" if kind in wholes else "Deleted records"


def records(found: Json) -> str:
    """Of a case, a dry run or a sheet's row."""
    samples = found["samples"]
    untrained = found["untrained"]
    total = counted(samples + untrained, "record")
    return f"{total}, of which the model learnt from {samples:,}" if untrained else total


def day(moment: str) -> str:
    date = datetime.fromisoformat(moment)
    return f"{date.day} {date:%b %Y}".replace(" ", "\N{NO-BREAK SPACE}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def plainly(text: str) -> tuple[str, str]:
    """What an officer can use of a refusal, and its sentences that only an engineer can."""
    for pattern, instead in _INSTEAD.items():
        text = re.sub(pattern, instead, text)
    sentences = re.split(r"(?<=\.) (?=[A-Z`])|\n", text)
    technical = [one for one in sentences if _TECHNICAL.search(one)]
    plain = [one for one in sentences if one not in technical]
    return " ".join(plain) or "That cannot be done.", "\n".join(technical)


def with_commands(text: str, options: list[str]) -> list[tuple[str, str]]:
    """A message's lines, each apart from the command that it advises, which works as pasted."""
    lines = (line.partition(": fedforget ") for line in with_options(text, options).splitlines())
    return [(f"{said}:", f"fedforget {rest}") if rest else (said, "") for said, _, rest in lines]


FILTERS: dict[str, Callable[..., Any]] = {
    **{one.__name__: one for one in (standing, time_left, whose_step, verdict, about, records)},
    **{one.__name__: one for one in (day, counted, plainly, with_commands, in_sites_words)},
    "moment": lambda moment: f"{day(moment)}, {datetime.fromisoformat(moment):%H:%M} UTC",
    "sort_by_time": lambda events: sorted(events, key=lambda e: e.get("submitted_at") or e["time"]),
    "status": lambda work: _STATUSES[work["status"]],
    "number": "{:,}".format,
    "score": shown_score,
    "listing": listing,
    "change": change_in_words,
    "answer": answer_in_words,
    "unconfirmed": unconfirmed_in_words,
    "privacy": privacy_in_words,
}
