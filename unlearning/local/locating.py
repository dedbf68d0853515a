"""Finding a request's targets among a client's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from unlearning.local.near import LISTED, Neighbourhood
from unlearning.protocol.targets import Target
from unlearning.rows.table import (
    STILL_IN_USE,
    Mask,
    Rows,
    values_found,
    values_near,
    without_subject,
)
from unlearning.tensors import Tensors


class Match(IntEnum):
    """What one value of a target names. Across clients the highest counts."""

    NOTHING = 0
    FORGOTTEN = 1
    PRESENT = 2


# What `locate` counts for each target, besides its own rows.
MISSES = ("near_matches", "same_content", "without_subject")
NEAR_COUNTS = (*MISSES, *LISTED)


class Located(NamedTuple):
    found: Tensors  # counts and matches, for the server
    named: list[Rows]  # for each target: all rows that it names


@dataclass(frozen=True)
class KnownRows:
    """A client's rows, with a mask for each thing that a count depends on."""

    site: Neighbourhood
    trained: Mask
    on_disk: Mask
    live: Mask  # whether no earlier request names it
    # Of the live rows that are left out here: the trained ones, and those without a subject.
    other_trained: int = 0
    other_nameless: int = 0


def locate(known: KnownRows, targets: Sequence[Target], hasty: bool = False) -> Located:
    """Counts and matches for each target. A row counts for the first target that names it.

    A `hasty` client might find more by reading its files.
    """
    site = known.site
    concerned = site.named(targets)
    staying = known.live & ~concerned
    remaining = known.other_trained + int((staying & known.trained).sum())
    nameless = known.other_nameless + int((staying & without_subject(site.rows)).sum())

    concerned |= np.logical_or(*site.near(targets))
    rows, live, trained, on_disk, staying = (
        one.compress(concerned)
        for one in (site.rows, known.live, known.trained, known.on_disk, staying)
    )
    site = replace(site, rows=rows)
    first_rounds = []
    counts = []
    near_counts = []
    each_named = []
    matches = [np.zeros(0, np.uint8)]
    for target in targets:
        named = site.named([target])
        leaving = named & live & trained
        untrained = named & live & ~trained & on_disk
        counts.append([leaving.sum(), (leaving & on_disk).sum(), untrained.sum()])
        first_rounds.append(rows["first_round"][leaving].min(initial=STILL_IN_USE))
        each_named.append(rows[named])
        matches.append(_matches(site, target, named, live))
        near_counts.append(_near_counts(site, target, staying, nameless))
        live &= ~named
    found = {
        "first_round": torch.tensor(first_rounds, dtype=torch.int64),
        "rows": torch.tensor(counts, dtype=torch.int64).reshape(-1, 3),
        "near": torch.tensor(near_counts, dtype=torch.int64).reshape(-1, len(NEAR_COUNTS)),
        "matches": torch.from_numpy(np.concatenate(matches)),
        "remaining": torch.tensor(remaining),
        "hasty": torch.tensor(hasty),
    }
    return Located(found, each_named)


def _matches(site: Neighbourhood, target: Target, named: Mask, live: Mask) -> NDArray[np.uint8]:
    """A `Match` for each of the target's values."""
    matches = np.full(len(target.values), Match.NOTHING, np.uint8)
    if target.near and named.any():  # it may have only copies of another client's rows
        matches[values_near(site.elsewhere, target)] = Match.FORGOTTEN
    for level, mask in ((Match.FORGOTTEN, named), (Match.PRESENT, named & live)):
        rows = site.rows[mask]
        matches[values_found(rows, target, site.client, site.classes)] = level
        if target.near:
            matches[values_near(rows, target)] = level
    return matches


def _near_counts(site: Neighbourhood, target: Target, staying: Mask, nameless: int) -> list[int]:
    """In the order of `NEAR_COUNTS`."""
    alike, copies = site.near([target]) if staying.any() else (staying, staying)
    return [
        int(((alike | copies) & staying).sum()),
        int((copies & ~alike & staying).sum()),
        nameless if target.kind == "subject" else 0,
        *(map(len, site.listed(target).values()) if target.near else (0, 0)),
    ]
