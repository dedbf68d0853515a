"""Where a model's things lie, in a server's state and among a site's settings."""

from pathlib import Path

from unlearning.protocol.documents import DEFAULT_MODEL

ADDED = "added"  # it has a folder for each model but the first
DATA_SETS = "data-sets"  # a site's settings `data-sets.NAME.KEY`
OF_A_MODEL = ("weights", "base", "publish")  # a site's settings that are written `KEY.MODEL`


def home_of(state: Path, model: str) -> Path:
    """The directory that has a model's `base`."""
    return state if model == DEFAULT_MODEL else state / ADDED / model


def of_model(key: str, model: str) -> str:
    """The first model's settings go without its name."""
    return key if model == DEFAULT_MODEL else f"{key}.{model}"
