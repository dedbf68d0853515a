"""Scoring a model that has been trained, and making a version of it."""

from server_app.ledger.tables import Version
from server_app.server import Server
from strategies.messaging.context import JobContext
from strategies.messaging.model import Model
from strategies.queries import scoring
from unlearning.protocol.documents import Json


def trained_version(
    server: Server, model: Model, before: Version | None, context: JobContext
) -> tuple[Version, Json]:
    """The version after the last round of `context.history`, and its entry in the results."""
    (scores,) = scoring.evaluate(server.federation, context, model)
    rows = {client: n for client, n in server.clients.rows.items() if client not in context.gone}
    version = Version(
        digest=model.digest(server.federation.base),
        model=server.model.store.save(model),
        rounds=len(context.history),
        rows=(before.rows if before else {}) | rows,
        requests=[],
        score=scores.ta,
    )
    return version, {"model": version.digest} | scores.overall
