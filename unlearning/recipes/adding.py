"""The settings of a model that is added to a federation."""

from collections.abc import Mapping, Sequence
from typing import Any

from unlearning.errors import InputError, listing
from unlearning.factories import is_factory
from unlearning.io.table import column_name
from unlearning.recipes.configuration import parse_settings
from unlearning.settings import DataSettings, Recipe, Settings, Value
from unlearning.settings.data import entries_in

# Besides its recipe, a model may have these of its own.
_OWN = (
    "max-drop",
    "fallback",
    "audits",
    "false-alarm",
    "max-update-ratio",
    "min-clients",
    "quorum",
)
_OF_THE_FIRST_ONLY = ("exclude", "canary")
_DEALING = ("partition", "seed")  # they decide which simulated client has a row
_OF_THE_LABEL = ("task", "classes", "label-range")


def settings_beside(
    given: Mapping[str, Value],
    shared: Mapping[str, Any],
    lead: Settings,
    others: Sequence[Settings],
    is_simulated: bool,
) -> Settings:
    """What is not `given` of its data is as in the `lead` model. `shared` is the federation's."""
    stated = {key: value for key, value in given.items() if value != ""}
    own = parse_settings(stated)
    _require_its_own(stated, is_simulated)
    _require_allowed(own, lead, others)
    was = lead.flat()
    source = {key: stated.get(key, was[key]) for key in ("data", "data-set")}
    source["data-set"] = stated.get("data-set", "")  # without one it is the sites' own `data`
    alike = next((o for o in (lead, *others) if source.items() <= o.flat().items()), None)
    taken = [*_DEALING, "threads"]
    if alike:
        was |= alike.flat()
        taken += [*DataSettings.names(), "limit"]
        label = stated.get("label-column", was["label-column"])
        is_same_label = column_name(str(label)) == column_name(alike.label_column)
        taken += _OF_THE_LABEL if is_same_label and "task" not in stated else ()
        _require_same_people(own, alike)
    defaults = Settings.model_construct().flat()
    inherited = {key: was[key] for key in taken if was[key] != defaults[key]}
    settings = parse_settings(inherited | source | stated)
    common = Settings.model_validate(shared)
    unstated = common.model_fields_set - settings.model_fields_set
    return settings.model_copy(update={name: getattr(common, name) for name in unstated})


def own_settings(settings: Settings, given: Mapping[str, Value]) -> dict[str, Any]:
    """What is stored with the model."""
    whole = settings.flat()
    recipe = settings.recipe().model_dump(by_alias=True, mode="json")
    return recipe | {key: whole[key] for key in _OWN if key in given}


def _require_its_own(stated: Mapping[str, Value], is_simulated: bool) -> None:
    allowed = {*Recipe.names(), *_OWN} - {*_OF_THE_FIRST_ONLY}
    if shared := [key for key in stated if key not in allowed and "." not in key]:
        raise InputError(
            f"An added model cannot have its own {listing(shared)}. Leave that out, or give it "
            "when the server starts."
        )
    if is_simulated and (dealing := [key for key in (*_DEALING, "data-set") if key in stated]):
        raise InputError(
            f"A simulation's clients keep the rows that they have. Leave out {listing(dealing)}."
        )
    if not is_simulated and (theirs := [key for key in ("data", "partition") if key in stated]):
        raise InputError(
            f"Each site names its own files, so leave out {listing(theirs)}. To choose among the "
            "sets that the sites offer, give data-set=NAME."
        )


def _require_allowed(own: Settings, lead: Settings, others: Sequence[Settings]) -> None:
    """A token must not be a way to run code on the server."""
    known = {*entries_in(lead.allow), *(name for one in others for name in _factories(one))}
    if new := [name for name in _factories(own) if name not in known]:
        raise InputError(
            f"The server may not import {listing(new)}. Once you have read that code, start the "
            f"server with allow={','.join(new)}"
        )


def _factories(settings: Settings) -> list[str]:
    return [*settings.factories, *([settings.data] if is_factory(settings.data) else [])]


def _require_same_people(own: Settings, alike: Settings) -> None:
    for name in ("subject_column", "id_column"):
        usual = getattr(alike, name) or name.partition("_")[0]
        if column_name(getattr(own, name) or usual) != column_name(usual):
            raise InputError(
                f"With another {name.replace('_', '-')}, it could learn from rows that have been "
                "forgotten under their present ids. Leave that out."
            )
