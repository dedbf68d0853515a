"""What a deployed site decides for itself, over the federation's recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from strategies.codec import ServerHeader
from unlearning.errors import InputError, Unavailable, WorkError, listing
from unlearning.factories import require_allowed
from unlearning.protocol.policy import SitePolicy
from unlearning.settings import DataSettings, Recipe


def own_data_settings(config: Mapping[str, Any], remembered: Mapping[str, Any]) -> dict[str, Any]:
    """A start without them must not change whose rows are whose, so the state remembers them."""
    return {**remembered, **{key: config[key] for key in DataSettings.names() if key in config}}


def with_data_settings(recipe: Recipe, own: Mapping[str, Any]) -> Recipe:
    checked = DataSettings.checked(own)
    if recipe.reading == 1 and (stated := checked.stated()):
        raise InputError(
            f"This federation reads its data as release 0.1.0 did, without {listing(stated)}. "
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
    steps = header.step, header.arguments.get("extra_step", "")
    if recipe.epsilon and {step.rpartition(".")[0] for step in steps} - {"", "analytic"}:
        raise WorkError("With epsilon, it runs no step of a method that adds no noise.")


def as_configured(recipe: Recipe, config: Mapping[str, Any]) -> Recipe:
    """A deployed node reads and imports only what its own configuration names."""
    allowed = [name.strip() for name in str(config.get("allow", "")).split(",")]
    require_allowed(recipe.factories, allowed)
    weights = recipe.weights and str(config.get("weights", ""))
    if recipe.weights and not weights:
        if not config.get("base") and not (Path(str(config["state"])) / "base").exists():
            raise InputError(
                "The model starts from a file of weights. Start it with weights=ITS_COPY"
            )
        weights = "the server's file of weights"  # the pinned base stands in for it
    return recipe.model_copy(update={"data": str(config["data"]), "weights": weights})
