"""What fedforget's ServerApp would do around a Strategy, for one that is used without it."""

import secrets
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.serverapp import Grid

from strategies.messaging import codec
from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.model import Model
from strategies.messaging.startup import descriptions, wait_for_clients
from strategies.queries import scoring
from strategies.queries.preconditions import batch_error, require_unambiguous, target_error
from unlearning.configuration import complete, parse_settings
from unlearning.errors import InputError
from unlearning.models.forms import Form
from unlearning.registry import Method, require_able
from unlearning.settings import Settings, Value
from unlearning.targets import DELETED, Target, resolve

if TYPE_CHECKING:
    from strategies.base.strategy import UnlearningStrategy

_OF_THE_SERVER = ("forget", "exclude", "canary", "fallback", "serve")


def initialised(
    method: Method, grid: Grid, settings: Mapping[str, Value]
) -> tuple[Federation, Form]:
    given = parse_settings({**settings, "method": method.name})
    for name in _OF_THE_SERVER:
        if getattr(given, name) != Settings.model_fields[name].default:
            raise InputError(f"{name} needs fedforget's own ServerApp. Leave it out.")
    state = Path(given.state or tempfile.mkdtemp(prefix="fedforget-")).absolute()
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    given = given.model_copy(update={"state": str(state)})
    federation = Federation(grid, given, secrets.token_bytes(32))
    wait_for_clients(federation, new=True)
    federation.settings = complete(given, descriptions(federation))
    form = method.form(federation.settings.recipe())
    form.require_usable()
    federation.base, federation.initialised = form.network.digest, True
    return federation, form


def unlearned(
    strategy: "UnlearningStrategy", before: Model, target: Target
) -> tuple[Model, JobContext, dict[str, Any]]:
    """The new model, the work that leaves the target out from now on, and the result."""
    federation, settings, context = strategy.federation, strategy.settings, strategy.context
    if target.kind == DELETED:
        raise InputError("deleted: needs fedforget's own ServerApp. Name the rows with samples:.")
    target = federation.pseudonymised(resolve(target, settings.class_names, federation.known))
    require_unambiguous(target, settings, bool(federation.simulated))
    require_able(strategy.method.name, target, settings)
    worker = type(strategy)(federation, strategy.form, replace(context, targets=[target]))
    survey = worker.locate(before, federation.rows)
    (found,) = survey.found
    if error := target_error(worker, target, found) or batch_error(worker, before, survey):
        raise error
    after = worker.released(worker.forget(before, survey)) if found.samples else before
    original, changed = scoring.evaluate(federation, worker.context, [before, after])
    result = {
        "guarantee": strategy.method.guarantee,
        "samples": found.samples,
        "model_after": after.digest(federation.base),
        "arrays": codec.to_record(after.tensors()),
        "metrics": {"original": original.of(0), "unlearned": changed.of(0)},
    }
    return after, replace(context, undoable=[*context.undoable, target]), result
