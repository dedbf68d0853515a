"""What a site demands of a federation before it answers. The server has no say in it."""

import math
from collections.abc import Iterable
from typing import Self

from pydantic import Field

from unlearning.privacy import gaussian
from unlearning.registry import load_method
from unlearning.settings import USUAL_DELTA, USUAL_EPSILON, Recipe, Section

TRUSTING = "start the site with trust-server=true"
LEAST_EPSILON = 0.1  # less than this, left over of a budget, would give a model of noise


class SitePolicy(Section):
    trust_server: bool = Field(False, description="Whether the server may see what its rows add.")
    min_count: int | None = Field(None, ge=1, description="It reports no score over fewer rows.")
    max_epsilon: float | None = Field(
        None, gt=0, description="It answers only with noise, whose epsilon this bounds in all."
    )
    total_epsilon: float = Field(
        USUAL_EPSILON, ge=0, description="What its models with noise may spend together."
    )
    group_columns: str = Field("", description="Columns that scores may be grouped by, in CSV.")
    require_secure_aggregation: bool = Field(
        False, description="Whether it answers only with secure aggregation."
    )

    label_columns: str = Field("", description="Further columns that models may predict, in CSV.")
    decline: str = Field("", description="The models that it gives no rows to, by commas.")

    def after(self, spent: Iterable[float]) -> Self:
        """With the budget that other models have left. Each has spent a `noise_ratio`."""
        used = sum(ratio**2 for ratio in spent)
        if not used:
            return self
        left = {"total_epsilon": _left_of(self.total_epsilon, used)}
        if self.max_epsilon is not None:
            left["max_epsilon"] = _left_of(self.max_epsilon, used)
        return self.model_copy(update=left)

    @property
    def budget(self) -> float | None:
        """The most ε that it gives to a model that has had none of its rows yet."""
        if self.max_epsilon is not None or self.trust_server:
            return self.max_epsilon
        return self.total_epsilon

    def overspending(self, recipe: Recipe) -> str | None:
        """Its objection to such a model. Otherwise a server could average the noise away."""
        if self.max_epsilon is not None or self.budget is None or not recipe.epsilon:
            return None
        if (wanted := _epsilon(recipe, 0)) <= self.budget:
            return None
        less = f"Give epsilon={self.budget:g}" if self.budget >= LEAST_EPSILON else ""
        return (
            f"It has ε = {self.budget:g} left for all its models with noise, and this one needs "
            f"{wanted:g}. {less or 'Choose a method without noise, such as fedwiper'}, or have the "
            "site raise its total-epsilon."
        )

    def objection(self, recipe: Recipe, restarts: int = 0) -> str | None:
        """To any work. Each of the `restarts` of its noise has spent the budget once more."""
        if self.require_secure_aggregation and not recipe.secure_aggregation:
            return (
                "Its policy requires secure aggregation. Begin a model with "
                "secure-aggregation=true, or have the site change its policy."
            )
        if self.max_epsilon is None or _epsilon(recipe, restarts) <= self.max_epsilon:
            return None
        has = f"ε = {_epsilon(recipe, restarts):g}" if recipe.epsilon else "no noise"
        begin = f"Begin a model with epsilon={self.max_epsilon:g}"
        return (
            f"Its policy allows at most ε = {self.max_epsilon:g} at δ = {USUAL_DELTA:g}, and its "
            f"rows would have {has}. {'Restore its state' if restarts else begin}, or have the "
            "site raise its max-epsilon."
        )

    def distrust(self, recipe: Recipe) -> str | None:
        """Its objection to putting rows into the model."""
        method = load_method(recipe.method)
        if self.trust_server or method.hides_rows(recipe):
            return None
        needed = " and ".join(f"{key}={value}" for key, value in method.protection.items())
        way = needed if method.only_totals else f"another method than {method.name}"
        return (
            "It adds no rows, because the server could read a person's record from its answers. "
            f"If that is acceptable, {TRUSTING}. Otherwise begin a model with {way}."
        )


def _left_of(epsilon: float, used: float) -> float:
    left = gaussian.ratio_for(epsilon, USUAL_DELTA) ** 2 - used if epsilon else 0
    epsilon = gaussian.epsilon_of(math.sqrt(left), USUAL_DELTA) if left > 1e-8 else 0
    return math.floor(1000 * epsilon + 1e-3) / 1000


def noise_ratio(recipe: Recipe, restarts: int) -> float:
    """What a model with noise spends of a site's budget. The squares of these add up."""
    assert recipe.epsilon
    return gaussian.ratio_for(recipe.epsilon, recipe.delta) * math.sqrt(1 + restarts)


def _epsilon(recipe: Recipe, restarts: int) -> float:
    """At the usual δ or a smaller one, or a large δ would be a way around the limit."""
    if recipe.epsilon is None:
        return float("inf")
    epsilon = gaussian.repeated(recipe.epsilon, recipe.delta, 1 + restarts)
    if recipe.delta <= USUAL_DELTA:
        return epsilon
    return gaussian.epsilon_of(gaussian.ratio_for(epsilon, recipe.delta), USUAL_DELTA)
