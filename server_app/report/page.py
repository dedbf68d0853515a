"""Gathering what the report shows, and putting it into words."""

import time
from collections.abc import Sequence

from jinja2 import Environment, StrictUndefined

from server_app.ledger import documents, lookup
from server_app.ledger.database import Ledger
from server_app.receipts.issuing import GUARANTEES
from server_app.report.template import TEMPLATE
from server_app.state import State
from unlearning.documents import OPEN, Json, Status
from unlearning.io.files import write_file

_LISTED, _DETAILED = 500, 20  # requests


def write_report(state: State, ledger: Ledger) -> None:
    write_file(state.report, render(ledger))


def _removed_rows(request: Json) -> bool:
    """Otherwise the model had nothing of its data left, or never had any."""
    return bool(request["samples"] or request.get("rebuilt"))


def render(ledger: Ledger, more_plots: Sequence[Json] = ()) -> str:
    """`more_plots` join those of the latest request."""
    from server_app.report import figures  # slow to import

    with ledger.read() as session:
        summary = documents.summary(session, running=False)
        initialised = summary["method"] is not None
        settings = documents.stored_settings(session) if initialised else None
        curve = lookup.facts(session).curve if initialised else []
        requests = summary["requests"][::-1]
        done = [request for request in requests if request["status"] == Status.DONE]
        measured = [request for request in done if request["metrics"]][:_DETAILED]
        evidence = [lookup.request(session, request["id"]).evidence for request in measured]
    plots = [figures.plots(own, r["metrics"]) for r, own in zip(measured, evidence, strict=True)]
    plots[:1] = [[*own, *more_plots] for own in plots[:1]]
    exact = [request for request in done if request["guarantee"] == "exact"]
    counts = {
        "exact": sum(map(_removed_rows, exact)),
        "erased": sum(request["erased"] for request in exact if _removed_rows(request)),
        "weaker": len(done) - len(exact),
        "detected": sum(r["audit"]["verdict"] == "detected" for r in done),
        "open": sum(request["status"] in OPEN for request in requests),
        "failed": sum(request["status"] == Status.FAILED for request in requests),
        "overdue": summary["erasure_overdue"],
    }
    needing_attention = sorted(requests, key=lambda r: not (r["erasure_overdue"] or r["error"]))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(TEMPLATE).render(
        summary=summary,
        settings=settings,
        counts=counts,
        listed=needing_attention[:_LISTED],
        detailed=list(zip(measured, plots, strict=True)),
        detailed_ids={request["id"] for request in measured},
        training_plot=curve and figures.training_plot(curve),
        meanings=GUARANTEES,
        removed_rows=_removed_rows,
        written=documents.timestamp(time.time()),
    )
