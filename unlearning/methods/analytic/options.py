"""The analytic method's own settings."""

from typing import Self

from pydantic import Field

from unlearning.errors import InputError
from unlearning.models.features.random import width_for
from unlearning.settings import AUTO, RANDOM_FEATURES, Options, Recipe

NOISY_WIDTH = 256  # more features take more noise, and gained nothing on validation rows
_MOST_NOISY_WIDTH = 2048  # a draw takes a minute then
MAX_WIDTH = 8192  # whose sums take 128 MiB
PENALTY = 0.01


class AnalyticOptions(Options):
    shape_training = ("stages", "penalty", "width")
    stages: int = Field(3, ge=1, description="How many of the last stages give features.")
    penalty: float = Field(AUTO, ge=1e-6, description="The least λ, by a row's squared length.")
    width: int = Field(AUTO, ge=0, le=MAX_WIDTH, description="The number of random features.")

    def suited_to(self, recipe: Recipe) -> Self:
        width = self.width or (NOISY_WIDTH if recipe.epsilon else AUTO)
        if recipe.epsilon and width > _MOST_NOISY_WIDTH:
            raise InputError(f"With epsilon, give an analytic.width of up to {_MOST_NOISY_WIDTH}.")
        if not recipe.has_random_features:
            if self.width and not recipe.epsilon:
                raise InputError(
                    f"analytic.width is for random features, and {recipe.model} has features of "
                    "its own. Leave out one of the two."
                )
            return self.model_copy(update={"penalty": self.penalty or PENALTY, "width": width})
        if "stages" in self.model_fields_set:
            raise InputError("Random features have no stages. Leave out analytic.stages.")
        penalty, usual = PENALTY, width_for(recipe)
        if has_table_features(recipe):
            penalty, usual = 1e-6, min(max(usual, 2 * len(recipe.features) + 256), MAX_WIDTH)
        elif recipe.features:  # a table often has few rows for so many features
            penalty = 0.5
        return self.model_copy(update={"penalty": self.penalty or penalty, "width": width or usual})


def has_table_features(recipe: Recipe) -> bool:
    return recipe.model == RANDOM_FEATURES and bool(recipe.summarised_features)
