"""The summary, a request and a job, as the command and Flower's log show them."""

from typing import Any

from server_app.report.terminal import say, table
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
from unlearning.protocol.evaluations import headline

_GUARANTEES = {
    "exact": "exact",
    "approximate": "approximate (traces may remain; not erasure)",
    "reversible": "reversible (suppressed, not erased)",
}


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
        say(f"{name.replace('_', ' ').capitalize()}: {plain(value)}")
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


def plain(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {plain(inner)}" for name, inner in value.items())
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
