"""All the settings of one start of a server."""

from typing import Literal

from pydantic import Field

from unlearning.settings.forgetting import ForgettingSettings
from unlearning.settings.recipe import Recipe
from unlearning.settings.service import ServiceSettings
from unlearning.settings.sites import SiteSettings

_USUAL_BATCH_HOURS = 24  # with noise, of which each batch adds more


class Settings(ServiceSettings, SiteSettings, ForgettingSettings, Recipe):
    """The recipe, and the settings that may change from one start to the next."""

    state: str = Field("", description="The state directory. An existing one is resumed.")
    forget: str = Field("auto", description="A target to forget after training, or `none`.")
    compare: bool | None = Field(
        None, description="Also retrain without the target; true unless serving."
    )
    serve: bool | Literal["briefly"] = Field(
        False, description="Stay up after training and take requests."
    )

    @property
    def compares(self) -> bool:
        return not self.serve if self.compare is None else self.compare

    @property
    def falls_back(self) -> bool:
        """Whether a retraining follows when an inexact result is final, or does too much harm."""
        return self.serve is True if self.fallback == "auto" else self.fallback != "none"

    @property
    def batch_seconds(self) -> float:
        usual = _USUAL_BATCH_HOURS if self.epsilon else 0
        return 3600 * (usual if self.batch_hours is None else self.batch_hours)

    def recipe(self) -> Recipe:
        return Recipe.model_construct(**{name: getattr(self, name) for name in Recipe.model_fields})
