"""A dry run: what a request would match, and what serving it would take."""

from server_app.batch import cost_fields, match_fields
from server_app.ledger import lookup
from server_app.ledger.tables import Json
from server_app.receipts import guarantee_fields
from server_app.server import Server
from strategies.obstacles import batch_obstacle, obstacle
from strategies.work import Cost
from unlearning.errors import InputError
from unlearning.targets import Target


def preview(server: Server, target: Target, method: str) -> Json:
    version = server.current()
    if version is None:
        raise InputError(
            "The first training is still running, so there is no model to try the request on. "
            "Submit it without --dry-run to queue it, or wait."
        )
    model = server.store.load(version.model)
    strategy = server.strategy(method, server.work([target]))
    survey = strategy.survey(model, version.rows, dry_run=True)
    (found,) = survey.found
    error = obstacle(strategy, target, found)
    if found.samples:
        error = error or batch_obstacle(strategy, model, survey)
    expected = cost_fields(strategy.estimate(model, survey) if found.samples else Cost())
    with server.ledger.read() as session:
        training = lookup.facts(session).training or {}
    warnings = strategy.warnings(survey)
    return {
        "dry_run": True,
        "method": method,
        **guarantee_fields(strategy.method.guarantee),
        **match_fields(found),
        "holders": found.holders,
        "waiting_for": sorted(found.silent),
        "error": error and str(error),
        "expected": {name: expected[name] for name in ("rounds", "bytes_up", "bytes_down")},
        "training": {
            name: training[name] for name in ("rounds", "seconds", "bytes_up", "bytes_down")
        },
        "warnings": warnings,
    }
