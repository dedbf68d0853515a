"""Finding a request's targets among a client's rows."""

from collections.abc import Sequence
from dataclasses import replace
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


def locate(
    site: Neighbourhood,
    trained: Mask,
    on_disk: Mask,
    live: Mask,
    targets: Sequence[Target],
    beyond: tuple[int, int] = (0, 0),
    hasty: bool = False,
    first_rounds: NDArray[np.int32] | None = None,
) -> Located:
    """Counts and matches for each target. A row counts for the first target that names it.

    `live` marks the rows that no earlier request names. Of the live rows that are not in `site`,
    `beyond` counts the trained ones and those without a subject. A `hasty` client might find more
    by reading its files. `first_rounds` are the rows' own, unless some had an earlier entry.
    """
    concerned = site.named(targets)
    staying = live & ~concerned
    remaining = beyond[0] + int((staying & trained).sum())
    nameless = beyond[1] + int((staying & without_subject(site.rows)).sum())
    concerned |= np.logical_or(*site.near(targets))
    first_rounds = site.rows["first_round"] if first_rounds is None else first_rounds
    rows, live, trained, on_disk, staying, first_rounds = (
        one.compress(concerned)
        for one in (site.rows, live, trained, on_disk, staying, first_rounds)
    )
    firsts, each_named = [], []
    site, counts, near_counts, matches = replace(site, rows=rows), [], [], [np.zeros(0, np.uint8)]
    for target in targets:
        named = site.named([target])
        own = named & live
        counts.append([(own & trained).sum(), (own & trained & on_disk).sum()])
        firsts.append(first_rounds[own & trained].min(initial=STILL_IN_USE))
        each_named.append(rows[named])
        match = np.full(len(target.values), Match.NOTHING, np.uint8)
        if target.near and named.any():  # it may have only copies of another client's rows
            match[values_near(site.elsewhere, target)] = Match.FORGOTTEN
        for level, some in ((Match.FORGOTTEN, rows[named]), (Match.PRESENT, rows[own])):
            match[values_found(some, target, site.client, site.classes)] = level
            if target.near:
                match[values_near(some, target)] = level
        matches.append(match)
        alike, copies = site.near([target]) if staying.any() else (staying, staying)
        near_counts.append(
            [
                ((alike | copies) & staying).sum(),
                (copies & ~alike & staying).sum(),
                nameless * (target.kind == "subject"),
                *(map(len, site.listed(target).values()) if target.near else (0, 0)),
            ]
        )
        live &= ~named
    found = {
        "first_round": torch.tensor(firsts, dtype=torch.int64),
        "rows": torch.tensor(counts, dtype=torch.int64).reshape(-1, 2),
        "near": torch.tensor(near_counts, dtype=torch.int64).reshape(-1, len(NEAR_COUNTS)),
        "matches": torch.from_numpy(np.concatenate(matches)),
        "remaining": torch.tensor(remaining),
        "hasty": torch.tensor(hasty),
    }
    return Located(found, each_named)
