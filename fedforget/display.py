"""Results for people. Everything is printed as plain text: names may hold any characters."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unlearning.errors import listing
from unlearning.protocol.documents import (
    DEFAULT_MODEL,
    LOOKUP,
    MAX_PAGE,
    PERPLEXITY,
    Json,
    Status,
    batch_in_words,
    is_final,
    privacy_in_words,
    shown_score,
)
from unlearning.protocol.evaluations import evaluation_tables, headline
from unlearning.protocol.targets import KINDS

_LISTED_CLASSES = 50
_NAMED_FILES = 4
_GUARANTEES = {
    "exact": "exact",
    "approximate": "approximate (traces may remain; not erasure)",
    "reversible": "reversible (suppressed, not erased)",
}
_out = Console(soft_wrap=False, highlight=False)


def printable(text: object) -> str:
    """Text with its control characters made visible, so that none can steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def say(text: str = "") -> None:
    _out.print(Text(printable(text)), soft_wrap=True)


def table(columns: Iterable[str], rows: Iterable[Iterable[object]], whole: int = 0) -> None:
    """The first `whole` columns are never folded, so that their ids can be copied."""
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for place, column in enumerate(columns):
        shown.add_column(column, overflow="fold", no_wrap=place < whole)
    for row in rows:
        shown.add_row(*(Text("-" if cell is None else printable(cell)) for cell in row))
    _out.print(shown)


def show_document(document: Json) -> None:
    other = show_preview if "dry_run" in document else show_request
    (show_summary if "phase" in document else show_job if "kind" in document else other)(document)


def show_audit(request: Json) -> None:
    show_request(request) if request["job"]["status"] == Status.DONE else show_job(request["job"])


def show_summary(summary: Json, detailed: bool = False) -> None:
    say(f"Phase: {summary['phase']}")
    if summary["method"]:
        absent = "".join(
            f"; {state.replace('_', ' ')}: {listing(summary[state])}"
            for state in ("offline", "unresponsive", "revoked", "written_off")
            if summary.get(state)
        )
        say(f"Method: {summary['method']}, {_number(len(summary['clients']), 'client')}{absent}")
        if others := [name for name in summary["models"] if name != summary["model_name"]]:
            say(f"This is the model {summary['model_name']}. The others: {listing(others)}")
        if summary.get("console"):
            say(f"Console: {summary['console']}")
    elif "online" in summary:
        say(f"Connected so far: {listing(summary['online']) or 'no client'}")
    for why in summary.get("refused_nodes", ()):
        say(f"A node was turned away. {why}")
    for client, problem in summary.get("client_problems", {}).items():
        say(f"Client {client}: {problem}")
    for client, count in summary.get("holding_up", {}).items():
        say(f"Requests that wait for client {client}: {count}")
    for problem in summary.get("server_problems", ()):
        say(problem)
    if summary.get("catching_up"):
        say("The state is from a backup. Its model holds forgotten data until it is retrained.")
    if training := summary["training"]:
        score = _score(training["ta"], summary) or "not measured"
        say(
            f"Training: {_number(training['rounds'], 'round')} in {training['seconds']:.1f} s, "
            f"test {summary['score']} {score}"
        )
        say(f"Model: {summary['model']}")
        _show_privacy(summary)
    for job in reversed(summary.get("jobs", [])[:3]):
        if job["status"] != Status.DONE:
            show_job(job)
    requests = summary["requests"]
    if requests and (detailed or summary["total"] == 1):
        say()
        show_request(requests[-1], with_privacy=False)  # the federation's has been shown
    elif requests:
        table(
            ("Request", "Reference or target", "Method", "Status", "Guarantee", "Age"),
            (
                (
                    r["id"],
                    r["reference"] or r["target"][:24],
                    r["method"],
                    _status(r),
                    r["guarantee"],
                    _age(r),
                )
                for r in requests[-MAX_PAGE:]
            ),
        )
    if summary.get("next"):
        say(f"{len(requests)} of {summary['total']:,} are listed. More: --before {summary['next']}")
    if summary.get("not_erased"):
        unerased = _number(summary["not_erased"], "request")
        late = summary["erasure_overdue"]
        say(f"Not erased: {unerased}, with {late} past the deadline.")
        if summary["next"]:
            say("To list them: --only not-erased, or --only overdue")
    if evaluation := summary.get("evaluation"):
        say(f"On held-out rows: {headline(evaluation)}. `fedforget evaluate` says more.")
        for note in evaluation["notes"]:
            say(note)


def show_request(request: Json, with_privacy: bool = True) -> None:
    confined = request["client"] and not request["target"].startswith("client:")
    at = f" at client {request['client']}" if confined else ""
    age = _age(request)
    open_for = "" if request["age_days"] is None else "open for "
    parts = request.get("models", {})
    how = "in every model" if len(parts) > 1 else f"by {request['method']}"
    asked = f"forget {request['target']}{at} {how}"
    asked = f"look up {request['target']}{at}" if request["method"] == LOOKUP else asked
    say(f"Request {request['id']}: {asked}")
    if request["reference"]:
        say(f"Reference: {request['reference']}, received on {request['received_at'][:10]}")
    if request["case"] != request["id"]:
        say(f"It is a further attempt of case {request['case']}.")
    say(f"Status: {_status(request)}" + (f", {open_for}{age}" if age else ""))
    for line in filter(None, [request["error"], batch_in_words(request)]):
        say(line)
    if request["nothing_held"]:
        say("Every client in scope has confirmed that. The request has a receipt and a letter.")
        _show_notes(request)
    if request["status"] == Status.FAILED and request["advice"]:
        say(request["advice"])
    if len(parts) > 1 and request["method"] != LOOKUP:
        table(
            ("Model", "Method", "Status", "Guarantee", "Samples"),
            (
                (name, one["method"], _status(one), one["guarantee"], one["samples"])
                for name, one in parts.items()
            ),
        )
        if request["status"] == Status.DONE:
            say(f"In the model {request['model_name']} (--model shows another):")
    if request["status"] != Status.DONE:
        return
    if request.get("retired"):
        say(request["advice"] or "The data went with the whole model, which is retired.")
        return
    say(f"Guarantee: {_GUARANTEES[request['guarantee']]}")
    if with_privacy:
        _show_privacy(request)
    if earlier := request.get("upgraded_from"):
        first = f"'s result was {earlier['verdict']}" if earlier["verdict"] else " was not used"
        say(f"It was retrained exactly. {request['method']}{first}. {earlier['reason']}")
    if request["fallback"] == "pending":
        say("An exact retraining will follow.")
    say(f"Samples: {request['samples']}")
    _show_notes(request)
    for name, value in (request.get("findings") or {}).items():
        say(f"{name.replace('_', ' ').capitalize()}: {_plain(value)}")
    if metrics := request["metrics"]:
        if request.get("score") == PERPLEXITY:
            say("The scores are perplexities: the lower, the better the model knows the text.")
        costs = {"unlearned": request, "retrain": metrics.get("retrain")}
        scores = {"fa": "Forgotten", "ra": "Retained", "ta": "Test"}
        scores |= {"asr": "Attack"} if "asr" in metrics["original"] else {}
        table(
            ("Model", *scores.values(), "Rounds", "Seconds", "Traffic"),
            (
                (
                    "retrained" if name == "retrain" else name,
                    *(_score(metrics[name].get(score), request) for score in scores),
                    *_cost(costs.get(name)),
                )
                for name in ("original", "unlearned", "retrain")
                if name in metrics
            ),
        )
        if "secret_rank" in metrics["original"]:
            ranks = (f"{one['secret_rank']:,} ({name})" for name, one in metrics.items())
            say(f"The planted secret's rank: {listing(ranks)}")
    audit = request["audit"]
    stale = " It is stale: the model has been trained since." if audit.get("stale") else ""
    verdict = "" if audit.get("by_construction") else f"Verdict: {audit['verdict']}. "
    say(f"{verdict}{audit['reason']}{stale}")
    if request["erased"]:
        what = "What it matched" if request["near_matches"] or request["without_subject"] else "It"
        say(f"{what} is erased: exact, and purged on the server and at every site.")
    elif request["advice"]:
        say(request["advice"])
    if request["undo_until"]:
        until = "is purged at" if is_final(request) else "can be undone until"
        say(f"It {until} {request['undo_until']}.")


def show_preview(preview: Json) -> None:
    expected = preview["expected"]
    training = preview["training"]
    say(f"Dry run: forget {preview['target']} by {preview['method']}. Nothing was queued.")
    holders = listing(f"{count} at client {client}" for client, count in preview["holders"].items())
    say(f"Matches: {preview['samples']} training samples" + (f" ({holders})" if holders else ""))
    if runs := preview.get("models"):
        table(
            ("Model", "Method", "Samples", "Guarantee"),
            ((name, r["method"], r["samples"], r["guarantee"]) for name, r in runs.items()),
        )
        say(f"The rest is of the model {preview['model_name']}.")
    if preview["untrained"]:
        say(f"Further rows, which the model is not trained on: {preview['untrained']}")
    _show_notes(preview)
    say(f"Guarantee: {preview['guarantee']}. {preview['meaning']}")
    say(
        f"Expected cost: up to {_number(expected['rounds'], 'round')} and {_traffic(expected)}. "
        f"Training took {_number(training['rounds'], 'round')}, {_traffic(training)} and "
        f"{training['seconds']:.1f} s."
    )
    for warning in preview["warnings"]:
        say(f"Warning: {warning}")
    if preview["error"]:
        say(f"It could not be served now. {preview['error']}")


def show_job(job: Json) -> None:
    purged = f": {_number(len(job['purged']), 'request')} purged" if "purged" in job else ""
    purged += (
        f": {_number(len(job['upgraded']), 'request')} made exact" if "upgraded" in job else ""
    )
    if "written_off" in job:
        purged = f": {len(job['written_off'])} requests no longer wait for client {job['client']}"
    is_of_one = job["model_name"] != DEFAULT_MODEL and job["kind"] == "train"
    what = f"{job['kind']} {job['model_name']}" if is_of_one else job["kind"]
    say(f"Job {job['id']} ({what}) is {job['status']}{purged}. {job['error'] or ''}".rstrip())
    if "admitted" in job:
        if "classes" in job:
            say(f"Classes added: {listing(job['classes'])}")
        admitted = listing(f"{rows} at client {client}" for client, rows in job["admitted"].items())
        say(f"Rows admitted: {admitted or 'none'}")
        before, after = (_score(job["scores"][n], job) or "none" for n in ("before", "after"))
        say(f"Test score: {before} before, {after} after")
    for client, why in job.get("left_out", {}).items():
        say(f"Left out at client {client}: {why}")
    for client, rows in job.get("kept_out", {}).items():
        renamed = job["recognised"].get(client)
        others = f", of which {renamed} have other ids or subjects by now" if renamed else ""
        say(f"Rows that stay out at client {client}, because of requests: {rows}{others}")
    for client, why in job.get("still_held", {}).items():
        say(f"Client {client}: {why}")
    if "warning" in job:
        say(f"Warning: {job['warning']}")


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


def _show_privacy(document: Json) -> None:
    for sentence in privacy_in_words(document.get("privacy"), document.get("score")):
        say(sentence)


def _show_notes(document: Json) -> None:
    if document["note"]:
        say(document["note"])
    if document.get("unmatched_values"):
        say(f"Not found: {listing(document['unmatched_values'])}")
    for sentence in document["unconfirmed"]:
        say(f"Not confirmed: {sentence}")


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_plain(inner)}" for name, inner in value.items())
    return listing(value) if isinstance(value, list) else str(value)


def _status(request: Json) -> str:
    if request["nothing_held"]:
        return "nothing held"
    if request["purge_pending"] and request["purged_at"]:
        return f"purged, except at client {listing(request['purge_pending'])}"
    if request["waiting_for"]:
        return f"waiting for client {listing(request['waiting_for'])}"
    if request["erased"]:
        return "purged, erased"
    return "purged" if request["purged_at"] else str(request["status"])


def _age(request: Json) -> str | None:
    if request["age_days"] is None:
        return "OVERDUE, not erased" if request["erasure_overdue"] else None
    late = ", OVERDUE" if request["overdue"] else ""
    return f"{request['age_days']:.1f} of {request['deadline_days']:g} days{late}"


def _score(value: float | None, document: Json) -> str | None:
    return None if value is None else shown_score(value, document.get("score"))


def _number(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _traffic(cost: Json) -> str:
    return f"{(cost['bytes_up'] + cost['bytes_down']) / 2**20:.2f} MiB"


def _cost(cost: Json | None) -> tuple[object, ...]:
    return (cost["rounds"], f"{cost['seconds']:.1f}", _traffic(cost)) if cost else (None,) * 3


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
            return _plain(Counter(box["class"] for box in one["boxes"])) or "nothing"
        if "embedding" in one:
            return "a vector, which --json prints; or give --text to compare it with"
        if "value" in one:
            return str(one["value"])
        if "classes" in one:
            return _plain(one["probabilities"])
        return _plain(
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
