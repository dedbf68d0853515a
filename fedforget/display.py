"""The results that only the command shows to people."""

from collections import Counter

from server_app.report.results import plain
from server_app.report.terminal import say, table
from unlearning.errors import listing
from unlearning.protocol.documents import (
    Json,
    privacy_in_words,
)
from unlearning.protocol.evaluations import evaluation_tables
from unlearning.protocol.targets import KINDS

_LISTED_CLASSES = 50
_NAMED_FILES = 4


def show_verified(result: Json) -> None:
    whose = f"request {result['request']}" if result["request"] else "all requests"
    say(f"The receipt of {whose} is valid up to {result['head']}.")
    if result.get("about_subject"):
        say("It is about the id that you gave.")
    for event in result["events"]:
        detail = event.get("meaning") or event.get("reason") or ""
        clients = listing(event.get("clients_pending", ()))
        pending = f" Still to purge: client {clients}." if clients else ""
        where = f" (model {event['model_name']})" if "model_name" in event else ""
        say(f"{event['time']} {event['event']}{where}. {detail}{pending}".rstrip())
        if event["event"] == "looked-up" and not event.get("retired"):
            held = listing(f"{rows} at client {c}" for c, rows in event["holders"].items())
            say(f"  Rows that it is trained on: {held or 'none'}")
        for sentence in filter(None, map(event.get, ("note", "server_saw_meaning"))):
            say(f"  {sentence}")
        privacy = event.get("privacy", {})
        for sentence in filter(None, [*privacy_in_words(privacy), privacy.get("meaning")]):
            say(f"  {sentence}")
        for sentence in event.get("unconfirmed", ()):
            say(f"  Not confirmed: {sentence}")
    for name, one in result.get("models", {}).items():
        say(f"In the model {name} it is {'erased' if one['erased'] else one['status']}.")


def show_methods(document: Json) -> None:
    table(
        ("Method", "Targets", "Guarantee", "Prepared in training", "Needs the data"),
        (
            (
                method["name"],
                "all" if len(method["targets"]) == len(KINDS) else listing(method["targets"]),
                method["guarantee"],
                method["preparation"] or "no",
                "yes" if method["needs_data"] else "no",
            )
            for method in document["methods"]
        ),
    )


def show_tokens(document: Json) -> None:
    rows = (
        (t["name"], t["role"], t["client"], "yes" if t["revoked"] else "no")
        for t in document["tokens"]
    )
    table(("Token", "Role", "Client", "Revoked"), rows)


def show_kits(document: Json) -> None:
    say(f"Clients: {listing(document['clients'], 100) or 'none'}")
    say("Give each of these to its party:" if document["changed"] else "Nothing has changed.")
    for path in document["changed"]:
        say(f"  {path}")


def show_key(document: Json) -> None:
    say("The secret half stays in this kit. Have the holder of the kits' authority run:")
    say(f"  fedforget provision --out DIR --key {document['client']}={document['public_key']}")


def show_checks(document: Json) -> None:
    if data := document["data"]:
        _show_plan(data["plan"])
        if data["classes"]:
            table(("Class", "Rows"), list(data["classes"].items())[:_LISTED_CLASSES])
        for warning in data["warnings"]:
            say(f"Warning: {warning}")
    for check in document["checks"]:
        say(f"{'ok    ' if check['ok'] else 'FAILED'} {check['name']}: {check['detail']}")


def _show_plan(plan: Json) -> None:
    def role(use: Json) -> str:
        because = ", since " if use["role"] == "unused" else ": "
        return str(use["role"] + (because + use["detail"] if use["detail"] else ""))

    def files(use: Json) -> str:
        names: list[str] = use["names"]
        many = f"{use['count']:,} files, such as {names[0]}"
        return many if use["count"] > _NAMED_FILES else listing(names)

    columns: dict[str, list[str]] = {}
    for use in plan["columns"]:
        columns.setdefault(role(use), []).append(use["name"])
    if plan["files"]:
        table(("Files", "Role"), ((files(use), role(use)) for use in plan["files"]))
    if columns:
        table(("Columns", "Role"), ((listing(names), use) for use, names in columns.items()))


def show_bench(document: Json) -> None:
    if "markdown" in document:
        say(f"{document['markdown']}\nThe CSV, the plot and the reports: {document['directory']}")
    else:
        say(f"{document['results']} results need {document['trainings']} trainings.")
        say(f"{document['trainings_due']} of those are still to be run.")


def show_export(document: Json) -> None:
    say(f"Wrote {listing(document['files'])} to {document['directory']}.")
    say(f"Model: {document['model']}")
    if weaker := [one["id"] for one in document["forgotten"] if one["guarantee"] != "exact"]:
        say(f"Warning: the data of these requests is not erased from it: {listing(weaker)}.")
    if waiting := document["not_yet_forgotten"]:
        say(f"Warning: it still has the data of these open requests: {listing(waiting)}.")
    if any((others := document.get("elsewhere", {})).values()):
        weak = others["not_exact"]
        unserved = others["not_yet_forgotten"]
        say(f"Warning: of the other requests, {weak} are not exact and {unserved} are open.")


def show_export_check(document: Json) -> None:
    newer = "" if document["current"] else " There is a newer model all the same."
    say(f"No data has been forgotten since this export.{newer}")


def show_predictions(document: Json) -> None:
    def answer(one: Json) -> str:
        if "completion" in one:
            return f"{one['completion']}{' [cut off]' * one['cut_off']}"
        if "boxes" in one:
            return plain(Counter(box["class"] for box in one["boxes"])) or "nothing"
        if "embedding" in one:
            return "a vector, which --json prints; or give --text to compare it with"
        if "value" in one:
            return str(one["value"])
        if "classes" in one:
            return plain(one["probabilities"])
        return plain(
            one.get("shares") or one.get("similarities") or {one["class"]: one["probability"]}
        )

    if "out" in document:
        say(f"Wrote {len(document['predictions']):,} predictions to {document['out']}.")
        return
    for one in document["predictions"]:
        line = f", line {one['line']}" if "line" in one else ""
        line += f" ({one['id']})" if one.get("id") else ""
        drawing = f" (drawn in {one['drawing']})" if "drawing" in one else ""
        say(f"{one['file']}{line}: {answer(one)}{drawing}" if "file" in one else answer(one))
        if explanation := one.get("explanation"):
            say(f"  The {explanation['of']}: {explanation['baseline']:g} for a typical row, and")
            for name, part in explanation["columns"].items():
                say(f"  {part:+10.3g} from {name}")


def show_evaluation(evaluation: Json) -> None:
    say(f"Model: {evaluation['model']}")
    for title, columns, rows in evaluation_tables(evaluation):
        say(title)
        table(columns, rows)
    for note in evaluation["notes"]:
        say(note)
