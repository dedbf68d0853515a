"""Recording that a model that was trained afresh has made earlier requests exact."""

from collections.abc import Iterable

from sqlalchemy.orm import Session

from server_app.forgetting.claims import untested
from server_app.ledger.tables import Request, Version
from server_app.receipts.issuing import guarantee_fields
from server_app.server import Server

RETRAINED = "The model was trained again without this data, and has not been audited since."


def upgrade(
    server: Server,
    session: Session,
    requests: Iterable[Request],
    version: Version,
    by: str,
    method: str = "retrain",
) -> list[str]:
    """Returns the ids of those that were not exact."""
    weak = [request for request in requests if request.result.guarantee != "exact"]
    session.flush()  # gives the version its number
    context = server.model.context()
    for request in weak:
        earlier = request.result
        target = request.taken
        metrics = earlier.metrics
        unmeasured = {"unlearned": dict.fromkeys(("fa", "ra", "ta"))}
        was = {
            "guarantee": earlier.guarantee,
            "model": earlier.model_after,
            "metrics": (metrics or {}).get("unlearned"),
            "verdict": earlier.audit.verdict,
            "reason": earlier.audit.reason,
        }
        now = {"model_after": version.digest, "reconciled": context.replaying(target)}
        metrics = metrics and metrics | unmeasured
        result = earlier.but(guarantee="exact", upgraded_from=was, metrics=metrics, **now)
        request.result = result.but(audit=untested(result, RETRAINED))
        request.exact_from = version.number
        request.waiting_for = []
        now |= guarantee_fields("exact")
        server.receipts.add(session, request, "upgraded", by=by, method=method, **now)
    return [request.id for request in weak]
