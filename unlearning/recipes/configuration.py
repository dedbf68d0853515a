"""From the keys that a user gave to complete settings, for a new or a resumed federation."""

import csv
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unlearning.data.identity import class_names
from unlearning.data.source import Description
from unlearning.errors import InputError, listing
from unlearning.models.text.encoders import width_of
from unlearning.models.text.language import longest_input
from unlearning.protocol.targets import MAX_ID_LENGTH, natural_order
from unlearning.recipes.choosing import chosen_method, chosen_model
from unlearning.recipes.compatibility import (
    require_honoured,
    require_label_scale,
    require_private_as_stated,
    require_suited,
)
from unlearning.registry import METHODS, load_method
from unlearning.rows.table import MAX_SHOWN
from unlearning.settings import (
    AUTO,
    OWN_MODELS,
    RANDOM_FEATURES,
    USUAL_TOKENS,
    Recipe,
    Settings,
    Value,
    unknown_setting,
)
from unlearning.spelling import class_key, composed
from unlearning.tasks.base import task_kind

MAX_CLASSES = 10_000
_USUAL_RANK = 8
_WITH_LORA = {"lr": 1e-3, "local_epochs": 1, "batch_size": 32}
_EACH_START = ("state", "serve", "forget", "compare", "track")


def all_keys() -> list[str]:
    of_methods = [f"{name}.{key}" for name in METHODS for key in load_method(name).options.names()]
    return Settings.names() + of_methods


def parse_settings(given: Mapping[str, Value]) -> Settings:
    """Check flat keys. An empty string counts as not given."""
    general: dict[str, Value] = {}
    options: dict[str, dict[str, Value]] = {}
    for key, value in given.items():
        method, dot, option = key.partition(".")
        if key not in Settings.names() and not (dot and method in METHODS):
            raise unknown_setting(key, all_keys())
        if value == "":
            continue
        if dot:
            options.setdefault(method, {})[option] = value
        else:
            general[key] = value
    settings = Settings.checked(general)
    if settings.method != "auto":
        load_method(settings.method)
    for method, stated_options in options.items():
        checked = load_method(method).options.checked(stated_options, f"{method}.")
        options[method] = checked.model_dump(by_alias=True, exclude_unset=True)
    return settings.model_copy(update={"options": options})


def complete(settings: Settings, found: Sequence[Description]) -> Settings:
    """Fill in all that is `auto`, from the kind of data that the clients describe.

    `following.py` gives back what it takes from the data, once those rows have been forgotten.
    """
    settings = settings.model_copy(update={"method": chosen_method(settings, found)})
    filled = _filled(settings, found)
    fields = (name for name in Recipe.model_fields if name != "options")
    taken = [name for name in fields if getattr(filled, name) != getattr(settings, name)]
    method = settings.method
    keys = filled.options[method].keys() - settings.options.get(method, {}).keys()
    taken += [f"{method}.{key}" for key in sorted(keys)]
    return filled.model_copy(update={"taken": tuple(taken)})


def _filled(settings: Settings, found: Sequence[Description]) -> Settings:
    require_private_as_stated(settings)
    method = load_method(settings.method)
    features = found[0].features
    side = max(description.side for description in found)  # 0 for image files of any size
    text = any(description.text for description in found)
    model = chosen_model(settings, found)
    shape = found[0].shape
    rank = _lora_rank(settings, text)
    chosen = {"model": model, "features": features, "input_shape": shape, "lora_rank": rank}
    chosen["stores_features"] = method.random_features and model != RANDOM_FEATURES
    require_suited(settings := settings.model_copy(update=chosen), found)
    chats = any(description.chats for description in found)
    settings = settings.model_copy(update={"summarised": _is_summarised(settings), "chats": chats})
    require_label_scale(settings)
    if rank:
        settings = settings.model_copy(update={"lora_alpha": settings.lora_alpha or 2.0 * rank})
    if text:
        settings = settings.model_copy(update=_for_texts(settings))
    cosines = features and settings.expands_cells
    suited: dict[str, Any] = {
        "image_size": _image_size(settings, side),
        "rounds": 15,
        "local_epochs": 2 if model == "mlp" else 1,
        "batch_size": 32 if model == "mlp" or settings.pretrained else 64,
        "lr": 0.05 if model == "mlp" and not cosines else 0.01 if settings.pretrained else 0.02,
        "freeze": "none",
    }
    task = task_kind(settings.task)
    suited |= (_WITH_LORA if rank else {}) | method.defaults(settings) | task.defaults
    update = {k: v for k, v in suited.items() if getattr(settings, k) in (AUTO, "auto")}
    grey = all(description.grey for description in found) and model in OWN_MODELS
    update["channels"] = 1 if grey else 3
    update["side"] = side
    update["class_names"] = class_list(settings, found)
    update |= task.facts(settings)
    update["dropout"] = bool(method.honours) if settings.dropout is None else settings.dropout
    settings = settings.model_copy(update=update)
    require_honoured(settings)
    # Stored in full, so that a later change of a default cannot alter this federation.
    suited_options = settings.options_for(method.name, method.options).suited_to(settings).flat()
    fixed = {key: suited_options[key] for key in method.options.shape_training}
    stated = settings.options.get(method.name, {})
    return settings.model_copy(update={"options": settings.options | {method.name: stated | fixed}})


def _is_summarised(settings: Settings) -> bool:
    """Its totals would show a forgotten row to the server, so they are not taken where that is
    to be prevented."""
    has_columns = settings.features and settings.expands_cells and not settings.stores_features
    has_use = settings.task == "regress" or bool(has_columns)
    is_hidden = load_method(settings.method).hides_rows(settings)
    return has_use and settings.rules.takes_summary and not is_hidden


def _lora_rank(settings: Settings, text: bool) -> int | None:
    """Texts need LoRA, unless the method can classify them by a frozen encoder's vectors."""
    method = load_method(settings.method)
    needed = text and (settings.task == "generate" or not method.random_features)
    return settings.lora_rank or (_USUAL_RANK if needed and "lora-rank" in method.honours else None)


def _for_texts(settings: Settings) -> dict[str, int]:
    if not settings.lora_rank:
        return {"text_width": width_of(settings.model.removeprefix("hf:"))}
    most = longest_input(settings) or settings.max_tokens or USUAL_TOKENS
    if settings.max_tokens and settings.max_tokens > most:
        raise InputError(f"{settings.model} takes up to {most:,} tokens. Lower max-tokens.")
    return {"max_tokens": settings.max_tokens or min(USUAL_TOKENS, most)}


def _image_size(settings: Settings, side: int) -> int:
    if settings.model.startswith("hf:"):
        return 224
    if settings.from_hub:
        return 64 if side else 96
    if settings.model == "resnet18" or settings.factory:
        return max(side, 32) if side else 64
    return max(side, 16 if settings.model == "lenet" else 4) if side else 32


def _class_key(recipe: Recipe) -> Callable[[str], str]:
    return class_key if recipe.rules.joins_spellings else str


def fewest_classes(task: str) -> int:
    return {"regress": 0, "retrieve": 0, "generate": 0, "detect": 1, "multilabel": 1}.get(task, 2)


def class_list(recipe: Recipe, found: Sequence[Description]) -> tuple[str, ...]:
    if recipe.classes:
        stated = next(csv.reader([recipe.classes], skipinitialspace=True))
        names = [composed(name.strip()) for name in stated]
        if len({*map(_class_key(recipe), names)}) < len(names) or not all(names):
            raise InputError("classes has an empty or repeated name. List each class once.")
    elif recipe.task == "segment" and all(name.isdecimal() for d in found for name in d.classes):
        highest = max((int(name) for d in found for name in d.classes), default=0)
        names = [str(number) for number in range(highest + 1)]
    elif all(description.classes == found[0].classes for description in found):
        names = list(found[0].classes)
    else:
        names = list(class_names(name for description in found for name in description.classes))
    fewest = fewest_classes(recipe.task)
    most = MAX_SHOWN if recipe.task in ("detect", "segment", "multilabel") else MAX_CLASSES
    if not fewest <= len(names) <= most:
        raise InputError(
            f"There are {len(names)} classes ({listing(names, 5)}), and a federation needs from "
            f"{fewest} to {most:,}. Check the label column, or set classes."
        )
    return tuple(names)


def with_classes(settings: Settings, names: Sequence[str]) -> Settings:
    """With those of these classes that it lacks. A list that was sorted stays so."""
    if settings.task != "classify" or settings.canary != "none":
        raise InputError("Classes can be added only with task=classify, and without a canary.")
    key = _class_key(settings)
    wanted = [composed(name.strip()) for name in names]
    known = {*map(key, settings.class_names)}
    if not all(0 < len(name) <= MAX_ID_LENGTH and name.isprintable() for name in wanted):
        raise InputError("A class's name is empty, too long, or has a control character.")
    new = [
        name for folded, name in {key(name): name for name in wanted}.items() if folded not in known
    ]
    classes = [*settings.class_names, *new]
    if len(classes) > MAX_CLASSES:
        raise InputError(f"A federation may have up to {MAX_CLASSES:,} classes.")
    if natural_order(settings.class_names) == list(settings.class_names):
        classes = natural_order(classes)
    update = {"class_names": tuple(classes), "added_classes": (*settings.added_classes, *new)}
    return settings.model_copy(update=update)


def to_store(settings: Settings) -> dict[str, Any]:
    """The whole recipe, and those other settings that were stated."""
    stated = settings.model_dump(by_alias=True, mode="json", exclude_unset=True)
    recipe = settings.recipe().model_dump(by_alias=True, mode="json")
    return {key: value for key, value in stated.items() if key not in _EACH_START} | recipe


def resume(stored: Mapping[str, Any], given: Settings) -> Settings:
    """The stored settings under the newly given ones, which must not contradict the recipe."""
    stated = given.model_dump(by_alias=True, exclude_unset=True, exclude={"options"})
    method = load_method(name := stored["method"])
    recipe = Settings.model_validate(stored)
    was = recipe.flat()
    stored_options = recipe.options_for(name, method.options).flat()
    pairs = [(key, was[key], stated[key]) for key in Recipe.names() if key in stated]
    fixed = [key for key in given.options.get(name, {}) if key in method.options.shape_training]
    pairs += [(f"{name}.{key}", stored_options[key], given.options[name][key]) for key in fixed]
    joins = pairs.count(("dicom-issuers", "auto", "join"))  # as `auto` did, before it refused
    pairs = [pair for pair in pairs if not (joins and pair[0] == "dicom-issuers")]
    clashes = [f"{key}={old} (not {new})" for key, old, new in pairs if new not in (old, "auto")]
    if clashes:
        raise InputError(
            f"The state directory was made with {listing(clashes)}. Leave these settings out to "
            "resume it, or give another directory as state."
        )
    options = {
        name: stored["options"].get(name, {}) | given.options.get(name, {})
        for name in {*stored["options"], *given.options}
    }
    changed = {key: value for key, value in stated.items() if key not in Recipe.names()}
    changed |= {"dicom-issuers": "join"} if joins else {}
    return Settings.model_validate({**stored, **changed, "options": options})
