"""Cases and sheets, for people at a terminal."""

from server_app.report.terminal import say, table
from unlearning.errors import listing
from unlearning.protocol.answers import answer_in_words
from unlearning.protocol.documents import Json, change_in_words, finding_in_words

_LISTED_KNOWN = 5  # rows of a sheet
_COUNTS = {"to-do": "To do", "overdue": "Overdue", "to-send": "Letters to send", "all": "In all"}


def show_cases(document: Json) -> None:
    cases = document["cases"]
    if cases:
        table(
            ("Case", "Reference or target", "Site", "Deadline", "State", "Next step"),
            (
                (
                    case["id"],
                    case["reference"] or case["target"][:24],
                    case["client"] or "all",
                    _deadline(case),
                    case["outcome"],
                    case["step"] and case["step"]["what"],
                )
                for case in cases
            ),
            whole=1,
        )
    more = f" More: --after {document['next']}" if document["next"] else ""
    say(f"{len(cases):,} of {document['total']:,} are listed.{more}")
    say(" ".join(f"{name}: {document['counts'][only]:,}." for only, name in _COUNTS.items()))


def show_case(case: Json) -> None:
    at = f" at client {case['client']}" if case["client"] else ""
    say(f"Case {case['id']}: {'look up' if case['lookup'] else 'forget'} {case['target']}{at}")
    reference = f"Reference: {case['reference']}. " if case["reference"] else ""
    say(f"{reference}Received on {case['received_at'][:10]}. Deadline: {_deadline(case)}.")
    say(f"State: {case['outcome']}")
    for one in case["models"] if case["state"] != "withdrawn" else ():
        if case["lookup"]:
            say(f"The model {one['model_name']}: {' '.join(answer_in_words(one))}")
        elif len(case["models"]) > 1:
            say(f"In the model {one['model_name']}: {one['outcome']}")
    if case["first_case"]:
        say(f"Case {case['first_case']} is an earlier one for the same person.")
    if case["basis"] and case["basis"] not in {one["id"] for one in case["requests"]}:
        say(f"Request {case['basis']}, of another case, covers the same data.")
    if step := case["step"]:
        whose = "" if step["who"] == "nobody" else f" ({step['who']})"
        say(f"Next{whose}: {step['what']}")
    for line in filter(None, [case["error"], case["advice"]]):
        say(line)
    for request in case["requests"]:
        mistaken = ", from before a correction" if request["mistaken"] else ""
        say(f"Request {request['id']} is {request['status']}{mistaken}.")
    for change in case["changes"]:
        say(f"{change['time']} {change['by']}: {change_in_words(change)}")


def show_letters(document: Json) -> None:
    more = f" More: --after {document['next']}" if document["next"] else ""
    say(f"Wrote {document['count']:,} letters and their index to {document['letters']}.{more}")


def show_import(document: Json, asking: bool = False) -> None:
    say("Columns: " + listing(f"{name} ({role})" for role, name in document["columns"].items()))
    if document["unused"]:
        say(f"Not used: {listing(document['unused'])}")
    for warning in document["warnings"]:
        say(f"Warning: {warning}")
    rows = document["rows"]
    known = [row for row in rows if row["outcome"] == "known"][:_LISTED_KNOWN]
    for row in [*known, *(row for row in rows if row["outcome"] == "bad")]:
        say(f"Row {row['row']}: {row['note']}")
    for row in (row for row in rows if row["outcome"] == "new"):
        if remarks := finding_in_words(row):
            say(f"Row {row['row']}: {' '.join(remarks)}")
    new = "Would be recorded" if document["dry_run"] else "Recorded"
    say(f"{new}: {document['new']:,}. Known: {document['known']:,}. Bad: {document['bad']:,}.")
    if document["dry_run"] and (document["new"] or document["dated"]) and not asking:
        say("Nothing was recorded. To go ahead, add --yes.")
    elif document["new"] and not document["dry_run"]:
        say(f"The commands under `case` select these with --sheet {document['sheet']}.")


def _deadline(case: Json) -> str:
    return f"{case['deadline'][:10]}{', OVERDUE' if case['overdue'] else ''}"
