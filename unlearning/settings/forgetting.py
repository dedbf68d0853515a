"""The settings by which a model's results are judged."""

from typing import Literal

from pydantic import Field, field_validator

from unlearning.errors import listing
from unlearning.settings.section import Section

AUDITS = ("membership", "distance", "relearning", "probe", "differencing")


class ForgettingSettings(Section):
    min_count: int = Field(10, ge=1, description="A metric over fewer samples is null.")
    max_drop: float = Field(
        5, ge=0, description="Points of the retained score that an approximate result may lose."
    )
    fallback: Literal["auto", "none", "retrain", "always"] = Field(
        "auto", description="When an exact retraining follows an approximate result."
    )
    audits: str = Field("all", description="The optional tests: `all`, `none`, or some by commas.")
    false_alarm: float = Field(
        0.05, ge=1e-6, le=0.5, description="Chance that all tests together flag a retrained model."
    )
    max_update_ratio: float = Field(
        100, ge=1, description="How many times larger than the others' a client's update may be."
    )

    @field_validator("audits")
    @classmethod
    def _known_audits(cls, value: str) -> str:
        names = [name.strip().lower() for name in value.split(",")]
        if names in (["all"], ["none"]) or set(names) <= set(AUDITS):
            return ",".join(names)
        raise ValueError(f"write all, none, or some of {listing(AUDITS)}")

    @property
    def chosen_audits(self) -> set[str]:
        return set(AUDITS) if self.audits == "all" else set(self.audits.split(",")) - {"none"}
