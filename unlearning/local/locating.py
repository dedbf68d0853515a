"""Finding a request's targets among a client's rows."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import torch

from unlearning.data.rows import Mask, Rows, named_by, values_found
from unlearning.targets import Target
from unlearning.tensors import Tensors


class Match(IntEnum):
    """What one value of a target names. Across clients the highest counts."""

    NOTHING = 0
    FORGOTTEN = 1
    PRESENT = 2


def locate(
    rows: Rows,
    trained: Mask,
    on_disk: Mask,
    excluded: Sequence[Target],
    targets: Sequence[Target],
    client: str,
    classes: Sequence[str],
) -> Tensors:
    """Counts and matches for each target. A row counts for the first target that names it."""
    live = ~named_by(rows, excluded, client, classes)
    concerned = named_by(rows, targets, client, classes)
    remaining = int((live & trained & ~concerned).sum())
    rows, live, trained, on_disk = (
        one.compress(concerned) for one in (rows, live, trained, on_disk)
    )
    counts, matches = [], [np.zeros(0, np.uint8)]
    for target in targets:
        named = named_by(rows, [target], client, classes)
        own = named & live
        counts.append([(own & trained).sum(), (own & trained & on_disk).sum()])
        match = np.full(len(target.values), Match.NOTHING, np.uint8)
        match[values_found(rows[named], target, client, classes)] = Match.FORGOTTEN
        match[values_found(rows[own], target, client, classes)] = Match.PRESENT
        matches.append(match)
        live &= ~named
    return {
        "rows": torch.tensor(counts, dtype=torch.int64).reshape(-1, 2),
        "matches": torch.from_numpy(np.concatenate(matches)),
        "remaining": torch.tensor(remaining),
    }
