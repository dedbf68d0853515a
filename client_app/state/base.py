"""A client's base model: pinned in its state, and checked against the server's digests."""

import functools
from dataclasses import dataclass
from pathlib import Path

from unlearning.errors import InputError
from unlearning.models.forms import Form
from unlearning.models.pinned import BaseDigests, pinned_form
from unlearning.protocol.headers import ServerHeader
from unlearning.settings import Recipe


@dataclass(frozen=True)
class PinnedBase:
    recipe: Recipe
    header: ServerHeader
    state: Path
    copy: str  # another party's base directory, for a site that cannot reach the hub

    def form(self) -> Form:
        expected = BaseDigests(self.header.base, self.header.text_base)
        form = _form(self.recipe.model_dump_json(by_alias=True), self.state, expected, self.copy)
        return form.under(self.header.summary)


@functools.lru_cache(maxsize=1)
def _form(recipe_json: str, state: Path, expected: BaseDigests, copy: str) -> Form:
    """A worker serves many messages, and builds the base for the first alone."""
    recipe = Recipe.model_validate_json(recipe_json)
    source = Path(copy) if copy else None
    try:
        return pinned_form(recipe, state / "base", expected, source=source)[0]
    except InputError as error:  # the server puts the client's name before it
        raise InputError(str(error).replace("The base model", "Its base model", 1)) from None
