"""Every setting, its default and its checks. Each module has those of one owner."""

from unlearning.settings.data import DataSettings
from unlearning.settings.forgetting import AUDITS
from unlearning.settings.recipe import (
    EARLIER_DEFAULTS,
    LABELLED_TASKS,
    NEWEST_READING,
    OUTCOME_TASKS,
    OWN_MODELS,
    RANDOM_FEATURES,
    SCORES,
    TRAINING,
    USUAL_DELTA,
    USUAL_EPSILON,
    USUAL_TOKENS,
    WITHOUT_LORA,
    WRITERS,
    Options,
    Recipe,
)
from unlearning.settings.section import AUTO, Section, Value, unknown_setting
from unlearning.settings.sites import MAX_CLIENTS, Device
from unlearning.settings.whole import Settings

__all__ = [
    "AUDITS",
    "AUTO",
    "EARLIER_DEFAULTS",
    "LABELLED_TASKS",
    "MAX_CLIENTS",
    "NEWEST_READING",
    "OUTCOME_TASKS",
    "OWN_MODELS",
    "RANDOM_FEATURES",
    "SCORES",
    "TRAINING",
    "USUAL_DELTA",
    "USUAL_EPSILON",
    "USUAL_TOKENS",
    "WITHOUT_LORA",
    "WRITERS",
    "DataSettings",
    "Device",
    "Options",
    "Recipe",
    "Section",
    "Settings",
    "Value",
    "unknown_setting",
]
