"""A client's base model: pinned in its state, and checked against the server's digests."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from unlearning.errors import InputError
from unlearning.models.forms import Form
from unlearning.models.pinned import BaseDigests, pinned_form
from unlearning.protocol.documents import MAX_MODELS
from unlearning.protocol.headers import ServerHeader
from unlearning.settings import Recipe
from unlearning.tensors import size_in_bytes

_SMALL_BYTES = 16 * 2**20


@dataclass
class _Kept:
    """A worker serves many messages. It keeps the latest base, and other models' small ones."""

    key: tuple[str, BaseDigests]
    form: Form

    @cached_property
    def is_small(self) -> bool:
        return size_in_bytes(self.form.network.all_tensors()) < _SMALL_BYTES


_forms: dict[Path, _Kept] = {}  # by their directories, the latest used last


@dataclass(frozen=True)
class PinnedBase:
    recipe: Recipe
    header: ServerHeader
    directory: Path
    copy: str  # another party's base directory, for a site that cannot reach the hub

    def form(self) -> Form:
        expected = BaseDigests(self.header.base, self.header.text_base)
        recipe = self.recipe.model_dump_json(by_alias=True)
        kept = _forms.pop(self.directory, None)
        for other in [path for path, one in _forms.items() if not one.is_small]:
            del _forms[other]
        if kept is None or kept.key != (recipe, expected):
            kept = None  # or two would be in memory at once
            kept = _Kept((recipe, expected), self._built(recipe, expected))
        _forms[self.directory] = kept
        for oldest in list(_forms)[:-MAX_MODELS]:
            del _forms[oldest]
        return kept.form.under(self.header.summary)

    def _built(self, recipe: str, expected: BaseDigests) -> Form:
        source = Path(self.copy) if self.copy else None
        try:
            parsed = Recipe.model_validate_json(recipe)
            return pinned_form(parsed, self.directory, expected, source=source)[0]
        except InputError as error:  # the server puts the client's name before it
            raise InputError(str(error).replace("The base model", "Its base model", 1)) from None


def release_base(directory: Path) -> None:
    _forms.pop(directory, None)
