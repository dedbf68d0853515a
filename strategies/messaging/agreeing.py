"""Comparing the sites' data before a federation begins, so that each difference names its site."""

from collections.abc import Mapping

from unlearning.data.source import Description
from unlearning.data.tables.agreement import differences, outsiders, without_common_class
from unlearning.errors import listing
from unlearning.protocol.headers import Hello
from unlearning.settings import Settings


def obstacles(hellos: Mapping[str, Hello], settings: Settings) -> dict[str, str]:
    """By client: why its data cannot be trained on with the others'."""
    found = {client: hello.data for client, hello in hellos.items() if hello.data}
    if not found:
        return {}
    usual, others = outsiders(found, lambda one, other: one.features == other.features)
    reasons = {client: _other_columns(found[client], found[usual], usual) for client in others}
    return reasons | other_labels(hellos, settings)


def other_labels(hellos: Mapping[str, Hello], settings: Settings) -> dict[str, str]:
    """They stop the start, since it is not known whose labels are the right ones."""
    found = {client: hello.data for client, hello in hellos.items() if hello.data}
    reasons: dict[str, str] = {}
    if not found or settings.classes or settings.task not in ("classify", "multilabel"):
        return reasons
    strangers = without_common_class({client: one.classes for client, one in found.items()})
    theirs = {name for c, one in found.items() if c not in strangers for name in one.classes}
    for client in strangers:
        reasons[client] = (
            f"Its labels ({listing(found[client].classes, 5)}) have nothing in common with the "
            f"other sites' ({listing(sorted(theirs), 5)}). If they mean the same, start it with "
            "recode, as in recode=label:1=yes,label:0=no. If they are other classes, list all of "
            "them in the server's classes."
        )
    return reasons


def doubts(hellos: Mapping[str, Hello], settings: Settings) -> list[str]:
    features = settings.features
    sketches = {
        client: hello.sketches
        for client, hello in hellos.items()
        if hello.data and hello.data.features == features and len(hello.sketches) == len(features)
    }
    return [
        f"Warning: Against site {usual}, the column {column} of site {client} {how}"
        for client, column, usual, how in differences(features, sketches)
    ]


def _other_columns(own: Description, usual: Description, whose: str) -> str:
    lacking = [name for name in usual.features if name not in own.features]
    extra = [name for name in own.features if name not in usual.features]
    said = [f"lacks the column {listing(lacking)}"] if lacking else []
    said += [f"has the column {listing(extra)}"] if extra else []
    fix = "Give all the same columns, or name the common ones in feature-columns."
    if lacking and extra:
        fix = f"If they are the same, start it with rename-columns={extra[0]}:{lacking[0]}"
    return f"Unlike site {whose}, it {' and '.join(said)}. {fix}"
