"""Finding code of the user's that does not repeat its results, before anything is trained on it."""

import copy

from torch import Tensor

from unlearning import factories
from unlearning.errors import InputError
from unlearning.local.evaluation import sample_of
from unlearning.local.objective import criterion
from unlearning.local.site import Site
from unlearning.local.training import fit, variables_from
from unlearning.models.optimisers import Choice
from unlearning.rows.table import Rows
from unlearning.tensors import Tensors, digest

_ROWS = 64
_BATCH = 16
_ADVICE = (
    "Draw only from the global generators of PyTorch, NumPy and Python, which fedforget seeds, and "
    "keep nothing between calls outside the object that a factory returns."
)


def require_repeatable(site: Site, rows: Rows) -> None:
    """Train the head on a few rows twice. The first value that differs shows whose fault it is."""
    recipe = site.recipe
    if not len(rows) or not (recipe.training_factories or (recipe.factory and recipe.dropout)):
        return
    rows = sample_of(rows, _ROWS)
    culprit = _first_to_differ(site, rows, recipe.schedule)
    if culprit == "optimizer" and _first_to_differ(site, rows, "constant") is None:
        culprit = "schedule"
    if culprit:
        raise InputError(
            f"{culprit}={getattr(recipe, culprit)} gave two results for the same rows and seed, so "
            f"its training could not be replayed or confirmed. {_ADVICE}"
        )


def _first_to_differ(site: Site, rows: Rows, schedule: str) -> str | None:
    trial = copy.copy(site)
    update = {"schedule": schedule, "local_epochs": 1, "batch_size": _BATCH}
    trial.recipe = site.recipe.model_copy(update=update)
    pairs = zip(_trace(trial, rows), _trace(trial, rows), strict=True)
    return next((first[0] for first, second in pairs if first != second), None)


def _trace(site: Site, rows: Rows) -> list[tuple[str, str]]:
    """The digest of each value that a training computes, with the setting that it comes from."""
    network = site.form.network
    examples = site.examples(rows, None)
    trace = []
    last = network.parameters_after(None)[-2:]
    variables = variables_from({name: network.weights[name] for name in last})
    loss_of = criterion(site, examples)

    def record(setting: str, tensors: Tensors) -> None:
        trace.append((setting, digest({name: t.double() for name, t in tensors.items()})))

    def loss(batch: Tensor) -> Tensor:
        record("optimizer", variables)
        record("augment", {"": (inputs := examples.inputs(batch))})
        with factories.blaming(site.recipe.model, "To train it as it predicts, set dropout=false."):
            record("model", {"": (outputs := network.run(variables, inputs))})
        record("loss", {"": (value := loss_of(outputs, examples.truth(batch)))})
        if not value.requires_grad:
            raise InputError(f"The loss of {site.recipe.loss} has no gradient. Do not detach it.")
        return value

    fit(site, "trial", len(examples), loss, variables, Choice("sgd", site.recipe.lr))
    record("optimizer", variables)
    return trace
