"""Recording that a model that was trained afresh has made earlier requests exact."""

from collections.abc import Iterable

from sqlalchemy.orm import Session

from server_app.jobs.claims import untested
from server_app.ledger.tables import Request, Version
from server_app.receipts.issuing import guarantee_fields
from server_app.server import Server
from unlearning.targets import Target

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
    weak = [request for request in requests if request.result["guarantee"] != "exact"]
    session.flush()  # gives the version its number
    context = server.context()
    for request in weak:
        earlier, target = request.result, Target.from_json(request.matched or request.target)
        result = earlier | {
            "guarantee": "exact",
            "model_after": version.digest,
            "reconciled": context.replaying(target),
            "upgraded_from": {
                "guarantee": earlier["guarantee"],
                "model": earlier["model_after"],
                "metrics": (earlier["metrics"] or {}).get("unlearned"),
                **{name: earlier["audit"][name] for name in ("verdict", "reason")},
            },
            "metrics": earlier["metrics"]
            and earlier["metrics"] | {"unlearned": dict.fromkeys(("fa", "ra", "ta"))},
        }
        request.result = result | {"audit": untested(result, RETRAINED)}
        request.exact_from = version.number
        server.receipts.add(
            session,
            request,
            "upgraded",
            by=by,
            method=method,
            model_after=version.digest,
            reconciled=result["reconciled"],
            **guarantee_fields("exact"),
        )
    return [request.id for request in weak]
