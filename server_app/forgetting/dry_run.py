"""A dry run: what a request would match, and what serving it would take."""

from collections.abc import Mapping

from pydantic import BaseModel

from server_app.forgetting.absence import NothingHeld
from server_app.forgetting.ledger_batch import LedgerBatch
from server_app.ledger import lookup
from server_app.ledger.tables import Version
from server_app.receipts.issuing import guarantee_fields
from server_app.server import Server
from strategies.queries.data_checks import check_data
from unlearning.audits.differencing import FEW_ROWS
from unlearning.errors import FedforgetError, InputError, Unavailable
from unlearning.local.locating import Match
from unlearning.privacy.masks import TOO_FEW_SITES
from unlearning.protocol.documents import Guarantee, Json
from unlearning.protocol.targets import ALL_DELETED, DELETED, Target
from unlearning.registry import load_method

_REQUEST = "dry-run"
_COMPARABLE = (
    "This request is small, so whoever has the models from before and after may be able to pick "
    "out its rows. `fedforget audit` measures that. Serving requests together (batch-hours) makes "
    "it harder, and the default method publishes its models with noise."
)
_EXPECTED = ("rounds", "bytes_up", "bytes_down")


class NoModelYet(InputError):
    pass


class DryRun(BaseModel, extra="forbid"):
    dry_run: bool = True
    method: str
    guarantee: Guarantee
    meaning: str
    samples: int = 0
    untrained: int = 0
    forgotten: bool = False  # whether an earlier request has taken all that it names
    unmatched: int = 0
    unmatched_positions: list[int] = []
    near_matches: int = 0
    same_content: int = 0
    without_subject: int = 0
    note: str | None = None
    reconciled: list[str] = []
    unconfirmed: list[str] = []
    holders: dict[str, int] = {}
    waiting_for: list[str] = []
    error: str | None = None
    nothing_held: bool = False
    expected: Json = dict.fromkeys(_EXPECTED, 0)
    training: Json
    warnings: list[str] = []


def current_version(server: Server) -> Version:
    if (version := server.model.current()) is None:
        raise NoModelYet(
            "The first training is still running, so there is no model to try the request on. "
            "Submit it without --dry-run to queue it, or wait."
        )
    return version


def dry_run_of_all(methods: Mapping[Server, str], target: Target) -> Json:
    """That of the model which stands most in the way, or else of the one that has most."""
    runs = {server.name: dry_run(server, target, method) for server, method in methods.items()}

    def weight(name: str) -> tuple[object, ...]:
        one = runs[name]
        is_blocked = bool(one["error"]) and not one["nothing_held"]
        return is_blocked, not one["nothing_held"], one["guarantee"] != "exact", one["samples"]

    first = max(runs, key=weight)
    return runs[first] | {"model_name": first} | ({"models": runs} if len(runs) > 1 else {})


def dry_run(server: Server, target: Target, method: str) -> Json:
    version = current_version(server)
    with server.ledger.read() as session:
        training = lookup.model(session).training or {}
    server.clients.probe()
    found = guarantee_fields(load_method(method).guarantee)
    found["training"] = {name: training[name] for name in ("seconds", *_EXPECTED)}
    try:
        _try(server, version, target, method, found)
    except FedforgetError as error:
        waiting = error.clients if isinstance(error, Unavailable) else []
        found |= {"error": str(error), "waiting_for": waiting}
        found["nothing_held"] = isinstance(error, NothingHeld)
    return DryRun(method=method, **found).model_dump()


def _try(server: Server, version: Version, target: Target, method: str, fields: Json) -> None:
    """Fill in the fields, and raise what would keep the request from being served now."""
    federation = server.federation
    context = server.model.context()
    if target.kind == DELETED and target.values == (ALL_DELETED,) and target.at not in context.gone:
        data = check_data(federation, context, [str(target.at)]).get(str(target.at))
        if data and data.readable and not data.reconciled:  # serving it would replace the manifest
            fields["note"] = "The model would be trained again with the rows that it holds now."
            fields["expected"] = {name: fields["training"][name] for name in _EXPECTED}
            return
    batch = LedgerBatch(server, method, version, context, {_REQUEST: target})
    batch.dry_run = True
    batch.resolve()
    if errors := batch.errors or batch.locate_fully():
        raise errors[_REQUEST]
    strategy = batch.strategy
    survey = batch.survey
    found = batch.found[_REQUEST]
    fields |= batch.claims.fields(_REQUEST, batch.targets[_REQUEST], found, survey)
    fields |= {"holders": found.holders, "warnings": strategy.warnings(batch.model, survey)}
    fields["forgotten"] = bool(found.matches.max() == Match.FORGOTTEN)
    has_noise = server.model.form.has_noised_head
    if target.personal and 0 < found.samples <= FEW_ROWS and not has_noise:
        fields["warnings"].append(_COMPARABLE)
    fields["waiting_for"] = sorted(found.silent)
    if error := batch.error(_REQUEST):
        raise error
    fields |= guarantee_fields(batch.guarantee(_REQUEST, working := batch.has_work()))
    if not working:
        return
    if strategy.is_too_small:
        fields["warnings"].append(TOO_FEW_SITES)
        return
    cost = strategy.estimate(batch.model, survey).fields()
    fields["expected"] = {name: cost[name] for name in _EXPECTED}
    if error := batch.batch_error():
        raise error
    needed = strategy.needs(batch.model, survey, 0)
    checks = check_data(federation, strategy.context, needed)
    if unable := [client for client in needed if client not in checks or not checks[client].ready]:
        raise federation.waiting_for(unable)
