"""What a deployed site decides for itself, over the federation's recipe."""

from collections.abc import Mapping
from typing import Any

from client_app.state.database import Facts
from client_app.state.files import ModelFiles
from unlearning.errors import InputError, Unavailable, WorkError, listing
from unlearning.factories import require_allowed
from unlearning.protocol.headers import ServerHeader
from unlearning.protocol.places import DATA_SETS, of_model
from unlearning.protocol.policy import SitePolicy
from unlearning.protocol.steps import EXTRA_STEP, method_of
from unlearning.registry import load_method
from unlearning.settings import DataSettings, Recipe


def own_data_settings(config: Mapping[str, Any], remembered: Mapping[str, Any]) -> dict[str, Any]:
    """A start without them must not change whose rows are whose, so the state remembers them."""
    return {**remembered, **{key: config[key] for key in DataSettings.names() if key in config}}


def with_data_settings(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    checked = DataSettings.checked(settings)
    if not recipe.rules.takes_settings and (stated := checked.stated()):
        raise InputError(
            f"This federation reads its data by the first rules, without {listing(stated)}. "
            f"Unset that, as in {next(iter(stated))}=, and prepare the files to suit."
        )
    return recipe.model_copy(update=checked.model_dump(exclude_unset=True))


def own_policy(config: Mapping[str, Any]) -> SitePolicy:
    return SitePolicy.checked({key: config[key] for key in SitePolicy.names() if key in config})


def require_permitted(
    header: ServerHeader, recipe: Recipe, policy: SitePolicy, restarts: int
) -> None:
    if objection := policy.objection(recipe, restarts):
        raise Unavailable(objection)
    if recipe.summarised and load_method(recipe.method).hides_rows(recipe):
        raise WorkError("Where it is to hide its rows, it sends no totals for a summary.")
    steps = (header.step, header.arguments.get(EXTRA_STEP, ""))
    methods = [load_method(method_of(step)) for step in steps if method_of(step)]
    if recipe.epsilon and not all(method.takes_noise for method in methods):
        raise WorkError("With epsilon, it runs no step of a method that adds no noise.")


def data_set(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Its `data`, and the settings by which that is read."""
    prefix = f"{DATA_SETS}.{name}."
    return {key.removeprefix(prefix): config[key] for key in config if key.startswith(prefix)}


def as_configured(recipe: Recipe, config: Mapping[str, Any], files: ModelFiles) -> Recipe:
    """A deployed node reads and imports only what its own configuration names."""
    data = (data_set(config, recipe.data_set) if recipe.data_set else config).get("data")
    if not data:
        key = f"{DATA_SETS}.{recipe.data_set}.data" if recipe.data_set else "data"
        raise InputError(f"It does not offer this model's data. To do so, start it with {key}=PATH")
    allowed = [name.strip() for name in str(config.get("allow", "")).split(",")]
    require_allowed(recipe.factories, allowed)
    key = of_model("weights", files.name)
    weights = recipe.weights and str(config.get(key, ""))
    if recipe.weights and not weights:
        if not config.get(of_model("base", files.name)) and not (files.home / "base").exists():
            raise InputError(
                f"The model starts from a file of weights. Start it with {key}=ITS_COPY"
            )
        weights = "the server's file of weights"  # the pinned base stands in for it
    return recipe.model_copy(update={"data": str(data), "weights": weights})


def with_remembered(recipe: Recipe, facts: Facts) -> Recipe:
    """With the ways in which the site has read its files: formats, decimal marks, dates."""
    return recipe.model_copy(update={"remembered": tuple(sorted(facts.ways.items()))})
