"""A dry run: what a request would match, and what serving it would take."""

from server_app.jobs.batch import cost_fields, guarantee_of, has_work
from server_app.jobs.planning import Planner
from server_app.ledger import lookup
from server_app.ledger.tables import Json, Version
from server_app.receipts.issuing import guarantee_fields
from server_app.server import Server
from strategies.messaging.context import Cost
from strategies.queries.data_checks import check_data
from strategies.queries.preconditions import batch_error
from unlearning.errors import FedforgetError, InputError, Unavailable
from unlearning.registry import load_method
from unlearning.targets import ALL_DELETED, DELETED, Target

_REQUEST = "dry-run"


def preview(server: Server, target: Target, method: str) -> Json:
    version = server.current()
    if version is None:
        raise InputError(
            "The first training is still running, so there is no model to try the request on. "
            "Submit it without --dry-run to queue it, or wait."
        )
    with server.ledger.read() as session:
        training = lookup.facts(session).training or {}
    server.federation.probe()
    document = {
        "dry_run": True,
        "method": method,
        **guarantee_fields(load_method(method).guarantee),
        "samples": 0,
        "unmatched": 0,
        "unmatched_positions": [],
        "note": None,
        "reconciled": [],
        "unconfirmed": [],
        "holders": {},
        "waiting_for": [],
        "error": None,
        "expected": _brief(Cost()),
        "training": {
            name: training[name] for name in ("rounds", "seconds", "bytes_up", "bytes_down")
        },
        "warnings": [],
    }
    try:
        _try(server, version, target, method, document)
    except FedforgetError as error:
        waiting = error.clients if isinstance(error, Unavailable) else []
        document |= {"error": str(error), "waiting_for": waiting}
    return document


def _try(server: Server, version: Version, target: Target, method: str, document: Json) -> None:
    """Fill in the document, and raise what would keep the request from being served now."""
    federation, context, model = (
        server.federation,
        server.context(),
        server.store.load(version.model),
    )
    if target.kind == DELETED and target.values == (ALL_DELETED,) and target.at not in context.gone:
        data = check_data(federation, context, [str(target.at)]).get(str(target.at))
        if data and data.readable and not data.reconciled:  # serving it would replace the manifest
            document["note"] = "The model would be trained again with the rows that it holds now."
            document["expected"] = {name: document["training"][name] for name in _brief(Cost())}
            return
    planner = Planner(server, method, version, context, {_REQUEST: target}, dry_run=True)
    planner.resolve_deletions()
    for error in planner.errors.values():
        raise error
    plan = planner.locate(model)
    strategy, target, found = plan.strategy, plan.targets[_REQUEST], plan.found[_REQUEST]
    document |= plan.claims.fields(_REQUEST, target, found, plan.survey)
    document |= {"holders": found.holders, "warnings": strategy.warnings(plan.survey)}
    document["waiting_for"] = sorted(found.silent)
    if target_error := planner.target_error(plan, _REQUEST):
        raise target_error
    document |= guarantee_fields(guarantee_of(plan, _REQUEST, working := has_work(plan)))
    if not working:
        return
    document["expected"] = _brief(strategy.estimate(model, plan.survey))
    if target_error := batch_error(strategy, model, plan.survey):
        raise target_error
    needed = strategy.needs(model, plan.survey, 0)
    checks = check_data(federation, strategy.context, needed)
    if unable := [client for client in needed if client not in checks or not checks[client].ready]:
        raise federation.waiting_for(unable)


def _brief(cost: Cost) -> Json:
    return {name: cost_fields(cost)[name] for name in ("rounds", "bytes_up", "bytes_down")}
