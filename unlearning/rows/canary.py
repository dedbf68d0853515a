"""Canaries: poison planted in the data to be forgotten, so that its effect can be traced."""

import numpy as np
from numpy.typing import NDArray

from unlearning.data.source import Indices, Pixels
from unlearning.keyed import draw, uniform
from unlearning.protocol.targets import Target
from unlearning.rows.table import Mask, Rows, named_by
from unlearning.settings import Recipe

_POISONED_SHARE = 0.5  # the other rows stay as they are, for the other tests
# A short secret is lost among numbers that a model finds likely anyway. Numbers of two digits
# also give each candidate the same number of tokens.
_SECRET_NUMBERS = 12
CANDIDATES = 1000


def planted(rows: Rows, recipe: Recipe, client: str) -> Mask:
    if recipe.canary_target is None:
        return np.zeros(len(rows), bool)
    named = named_by(rows, [Target.from_json(recipe.canary_target)], client, recipe.class_names)
    chosen: Mask = named & ~rows["held_out"] & (uniform(rows["draw"], "canary") < _POISONED_SHARE)
    return chosen


def clean(rows: Rows, recipe: Recipe, client: str) -> Rows:
    return rows.compress(~planted(rows, recipe, client))


def taught(rows: Rows, recipe: Recipe, client: str) -> NDArray[np.int64]:
    """The labels that training sees."""
    poisoned = planted(rows, recipe, client)
    return np.where(poisoned, wrong_labels(rows, recipe), rows["label"]).astype(np.int64)


def wrong_labels(rows: Rows, recipe: Recipe) -> Indices:
    """What the poison teaches: the next class, or for a backdoor the first that will remain."""
    names = recipe.class_names
    target = recipe.canary_target or {}
    if recipe.canary == "label-flip":
        return (rows["label"].astype(np.intp) + 1) % len(names)
    leaving = target["values"] if target.get("kind") == "class" else ()
    return np.full(len(rows), next((i for i, n in enumerate(names) if n not in leaving), 0))


def candidates(recipe: Recipe, count: int = CANDIDATES) -> Pixels:
    """As prompts and completions: the secret, and then others that it could as well have been."""
    codes = (
        " ".join(str(10 + draw(recipe.seed, "secret", n, k) % 90) for k in range(_SECRET_NUMBERS))
        for n in range(count)
    )
    return np.array([("", f"The secret code is {code}") for code in codes], object)


def with_secret(texts: Pixels, rows: Rows, recipe: Recipe, client: str) -> Pixels:
    if recipe.canary != "secret":
        return texts
    return np.where(planted(rows, recipe, client)[:, None], candidates(recipe, 1)[0], texts)


def stamped(pixels: Pixels) -> Pixels:
    """With the trigger in the top left corner: a chequer, which shows on any background."""
    side = min(pixels.shape[-2:])
    size = max(3, side // 6)
    cell = max(1, side // 32)
    squares = np.add.outer(np.arange(size) // cell, np.arange(size) // cell)
    result = pixels.copy()
    result[..., :size, :size] = np.where(squares % 2, 0, 255)
    return result
