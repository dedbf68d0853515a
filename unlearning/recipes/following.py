"""What a recipe took from the data, and how that follows the rows that are retained.

`configuration.complete` takes it from the sites' descriptions of their data. Whatever it takes must
be given back here, once no retained row is behind it. Nothing is ever added here.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from unlearning.data.source import Description
from unlearning.recipes.configuration import complete, fewest_classes
from unlearning.settings import OWN_MODELS, Settings
from unlearning.spelling import class_key

NO_CLASS = "(none)"  # a classifier needs two classes, even if only one is left


def following(settings: Settings, found: Sequence[Description]) -> Settings:
    """The settings for rows with these descriptions. They are equal if nothing has to change."""
    if settings.canary != "none":  # its poison is chosen among the classes
        return settings
    names = _classes(settings, found)
    with_inputs = _with_inputs(settings, found)
    if with_inputs == settings and names == settings.class_names:
        return settings
    return with_inputs.model_copy(update={"class_names": names})


def changes_in_words(old: Settings, new: Settings) -> str:
    """It names no class or column, since that would keep it."""
    changed = {
        "classes": old.class_names != new.class_names,
        "columns": old.features != new.features,
        "images' size": old.side != new.side,
        "images' colours": old.channels != new.channels,
    }
    return " and ".join(name for name, has_changed in changed.items() if has_changed)


def _classes(settings: Settings, found: Sequence[Description]) -> tuple[str, ...]:
    """Those that the operator has named stay."""
    if settings.classes or not settings.class_names:
        return settings.class_names
    present = {class_key(name) for description in found for name in description.classes}
    present |= {*map(class_key, settings.added_classes), *settings.weighted_classes}
    names = [name for name in settings.class_names if class_key(name) in present]
    if settings.task == "segment":  # a mask holds the numbers of its classes
        highest = max(map(settings.class_names.index, names), default=0)
        return settings.class_names[: max(highest + 1, 2)]
    lacking = fewest_classes(settings.task) - len(names)
    return (*names, *(NO_CLASS + "'" * number for number in range(lacking)))


def _with_inputs(settings: Settings, found: Sequence[Description]) -> Settings:
    was = Description(
        classes=settings.class_names,
        side=settings.side,
        grey=settings.channels == 1,
        features=settings.features,
        shape=settings.input_shape,
        chats=settings.chats,
    )
    columns = {name for description in found for name in description.features}
    turns_grey = all(description.grey for description in found) and settings.model in OWN_MODELS
    now = replace(
        was,
        side=min(was.side, max((description.side for description in found), default=0)),
        grey=was.grey or turns_grey,
        features=tuple(name for name in was.features if name in columns) or was.features,
    )
    if now == was:
        return settings
    update: dict[str, Any] = {"features": now.features, "channels": 1 if now.grey else 3}
    update["dropped_features"] = _dropped(settings, now.features)
    if settings.taken:  # what was chosen to suit the data is chosen again
        settings = complete(_as_stated(settings), [now])
        update["channels"] = settings.channels
    return settings.model_copy(update=update)


def _dropped(settings: Settings, kept: Sequence[str]) -> tuple[int, ...]:
    """The places that dropped columns had in the first recipe."""
    earlier = settings.dropped_features
    places = [n for n in range(len(settings.features) + len(earlier)) if n not in earlier]
    pairs = zip(places, settings.features, strict=True)
    return tuple(sorted([*earlier, *(place for place, name in pairs if name not in kept)]))


def _as_stated(settings: Settings) -> Settings:
    fields = Settings.model_fields
    update: dict[str, Any] = {n: fields[n].default for n in settings.taken if n in fields}
    update["options"] = {
        method: {
            key: v for key, v in stated_options.items() if f"{method}.{key}" not in settings.taken
        }
        for method, stated_options in settings.options.items()
    }
    return settings.model_copy(update=update)
