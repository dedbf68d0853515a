"""The base model that a party's state holds, so that it outlasts a hub and an initialiser."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unlearning.errors import InputError
from unlearning.models.architectures import Saved, build_network
from unlearning.models.base_files import Damaged, read_base, write_base
from unlearning.models.forms import Form
from unlearning.models.text.encoders import TextModel
from unlearning.registry import load_method
from unlearning.settings import Recipe

_COPY = "copy the directory `base` from the state of a party that has it"


class BaseDigests(NamedTuple):
    network: str
    text: str = ""  # of the text model; empty if there is none, or if it is not known

    def admits(self, found: "BaseDigests") -> bool:
        return found.network == self.network and self.text in ("", found.text)


def pinned_form(
    recipe: Recipe,
    directory: Path,
    expected: BaseDigests | None = None,
    *,
    source: Path | None = None,
    store: bool = True,
) -> tuple[Form, BaseDigests]:
    """The form on the expected base: from `directory`, else from `source`, else built anew.

    `source` is a copy of another party's directory. Without `expected` a federation is being
    founded, and neither is read, since nothing would show that they are of this recipe.
    """
    directory = directory.absolute()
    if expected is None:
        form = _new_form(recipe)
    elif isinstance(from_state := _stored_form(recipe, directory, expected), Form):
        return from_state, _digests(from_state)
    else:
        faults = [from_state] if directory.exists() else []
        form = _for_other_classes(recipe, directory, expected) or _replacement(
            recipe, expected, source, faults
        )
    if store:
        store_form(form, directory)
    return form, _digests(form)


def store_form(form: Form, directory: Path) -> None:
    _use_text_model(form, write_base(directory.absolute(), form.network, _text_model(form)))


def with_new_head(recipe: Recipe, old: Form) -> Form:
    """The base for other classes, as a new federation would build it."""
    if not _keeps_its_body(recipe):
        return _new_form(recipe)
    network = old.network
    saved = Saved(network.all_tensors(), network.mean, network.spread, network.description)
    form = restored_form(recipe, saved)
    _use_text_model(form, _text_model(old))
    return form


def _keeps_its_body(recipe: Recipe) -> bool:
    """Whether a stored base with another head gives this one, so that no hub or file is needed."""
    return recipe.reads_text or (recipe.pretrained and not recipe.model.startswith("hf:"))


def verify_base(directory: Path) -> str:
    """The network's digest, if every file is as it was stored. No model's code is imported."""
    return read_base(directory).listed.network


def restored_form(recipe: Recipe, saved: Saved) -> Form:
    form = load_method(recipe.method).form(recipe, build_network(recipe, saved))
    form.network.restore(saved.tensors)  # again, for the layers that a task or a method has added
    return form


def _new_form(recipe: Recipe) -> Form:
    return load_method(recipe.method).form(recipe)


def _stored_form(recipe: Recipe, directory: Path, expected: BaseDigests) -> Form | str:
    """The form, or a sentence on why the directory does not give it."""
    try:
        stored = read_base(directory)
    except Damaged as error:
        return error.cause
    text = stored.text_model.digest if stored.text_model else ""
    if not expected.admits(BaseDigests(stored.listed.network, text)):
        return f"{directory} holds another base model."
    form = restored_form(recipe, stored.saved())
    if form.network.digest != expected.network:
        return (
            f"The tensors in {directory} do not fit {recipe.model} as the installed code builds "
            "it, which needs its earlier version."
        )
    _use_text_model(form, stored.text_model)
    return form


def _for_other_classes(recipe: Recipe, directory: Path, expected: BaseDigests) -> Form | None:
    with suppress(Damaged, InputError):
        if _keeps_its_body(recipe):
            stored = read_base(directory)
            form = restored_form(recipe, stored.saved())
            _use_text_model(form, stored.text_model)
            return form if expected.admits(_digests(form)) else None
    return None


def _replacement(
    recipe: Recipe, expected: BaseDigests, source: Path | None, faults: list[str]
) -> Form:
    if source is not None:
        if isinstance(given := _stored_form(recipe, source.absolute(), expected), Form):
            return given
        faults = [*faults, given]
    try:
        form = _new_form(recipe)
        found = _digests(form)
    except InputError as error:
        raise InputError(" ".join([*faults, str(error), f"Or {_COPY}."])) from None
    if expected.admits(found):
        return form
    if found.network == expected.network:
        cause = f"{recipe.text_encoder} has other files"
        fix = "Restore its earlier files"
    elif recipe.pretrained:
        cause = f"{recipe.weights or recipe.model} has other weights, or PyTorch draws another head"
        fix = "Restore the earlier weights and version of PyTorch"
    else:
        cause = f"{recipe.model} is built with other weights here"
        fix = "Use the same code and version of PyTorch"
    differs = f"The base model differs from the federation's: {cause}."
    raise InputError(" ".join([differs, *faults, f"{fix}, or {_COPY}."]))


def _digests(form: Form) -> BaseDigests:
    text_model = _text_model(form)
    return BaseDigests(form.network.digest, text_model.digest if text_model else "")


def _text_model(form: Form) -> TextModel | None:
    return form.task.text_model if form.recipe.text_encoder else None


def _use_text_model(form: Form, text_model: TextModel | None) -> None:
    if text_model:
        form.task.text_model = text_model
