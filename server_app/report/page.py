"""Gathering what the report shows, and putting it into words."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from jinja2 import Environment, StrictUndefined
from sqlalchemy import ColumnElement, func, or_, select
from sqlalchemy.orm import Session

from server_app.ledger import documents, lookup, paging
from server_app.ledger.database import Ledger
from server_app.ledger.paging import Page
from server_app.ledger.standing import timestamp
from server_app.ledger.tables import Request
from server_app.receipts.issuing import GUARANTEES
from server_app.report.evaluation import as_html
from server_app.report.template import TEMPLATE
from server_app.state import State
from unlearning.io.files import write_file
from unlearning.protocol.documents import PERPLEXITY, Json, Status, is_final
from unlearning.settings import Settings

_LISTED = 500
_DETAILED = 20  # requests
_DONE = Request.status == Status.DONE


def write_report(state: State, ledger: Ledger) -> None:
    write_file(state.report, render(ledger))


def _removed_rows(request: Json) -> bool:
    """Otherwise the model had nothing of its data left, or never had any."""
    return bool(request["samples"] or request.get("rebuilt"))


def _field(path: str) -> ColumnElement[Any]:
    return func.json_extract(Request.result, f"$.{path}")


def _counts(session: Session, settings: Settings, client: str | None) -> dict[str, int]:
    removing = _DONE & ~lookup.IS_INEXACT & or_(_field("samples") > 0, _field("rebuilt") > 0)
    conditions = {
        "exact": removing,
        "erased": removing & ~paging.matching("not-erased"),
        "weaker": _DONE & lookup.IS_INEXACT,
        "detected": _DONE & (_field("audit.verdict") == "detected"),
        **{only: paging.matching(only) for only in ("open", "overdue", "nothing-held")},
        "failed": paging.matching("fault"),
    }
    visible = paging.of_client(client)
    return {name: paging.count(session, *visible, one) for name, one in conditions.items()}


def render(
    ledger: Ledger,
    more_plots: Sequence[Json] = (),
    client: str | None = None,
    shown: Callable[[Json], Json] = dict,
) -> str:
    """`more_plots` join those of the latest request. A `client` gets its own, as `shown`."""
    from server_app.report import figures  # slow to import

    with ledger.read() as session:
        summary = documents.summary(session, False, client, Page(1))
        begun = bool(summary["method"])  # until then there are no requests either
        settings = lookup.settings(session) if begun else Settings.model_construct()
        curve = lookup.model(session).curve if begun else []

        def latest(limit: int, *conditions: ColumnElement[bool]) -> list[Json]:
            query = select(Request).where(*paging.of_client(client), *conditions)
            found = session.scalars(paging.latest(query, limit))
            return [shown(documents.request_document(one, settings)) for one in found]

        troubled = Request.error.is_not(None) & (Request.status != Status.NOTHING_HELD)
        urgent = troubled | paging.matching("overdue")
        listed = latest(_LISTED, urgent)
        listed += latest(_LISTED - len(listed), ~urgent)
        measured = latest(_DETAILED, _DONE, _field("metrics").is_not(None))
        evidence = [lookup.request(session, request["id"]).evidence for request in measured]
        counts = _counts(session, settings, client)
        evaluation = lookup.evaluation(session, client) if begun else None
    in_percent = summary.get("score") != PERPLEXITY
    pairs = zip(measured, evidence, strict=True)
    plots = [
        figures.plots(of_request, request["metrics"], in_percent) for request, of_request in pairs
    ]
    plots[:1] = [[*first_plots, *more_plots] for first_plots in plots[:1]]
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(TEMPLATE).render(
        summary=summary,
        client=client,
        settings=settings,
        counts=counts,
        listed=listed,
        detailed=list(zip(measured, plots, strict=True)),
        detailed_ids={request["id"] for request in measured},
        training_plot=curve and figures.training_plot(curve, in_percent),
        evaluation=as_html(evaluation),
        in_percent=in_percent,
        meanings=GUARANTEES,
        removed_rows=_removed_rows,
        is_final=is_final,
        written=timestamp(time.time()),
    )
