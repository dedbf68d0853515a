"""What the files showed of how to read them, for when they show it no more.

Deleting a person's lines may take the only cell that showed the decimal mark or the order of dates,
or the only row that had some key.
"""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from unlearning.data.layout import name_within
from unlearning.data.plan import Plan
from unlearning.data.reading import Reading
from unlearning.data.tables.cells import MARK, ORDER, Evidence, values_of
from unlearning.io.table import Table

# In `Plan.ways`, besides the ways themselves.
_NOT_SHOWN = ""
_NOT_TO_KEEP = "neither"
_OF_SOME_ROWS = "sparse"


def values_as_before(
    table: Table, names: Sequence[str], reading: Reading, plan: Plan
) -> NDArray[np.float32]:
    """`values_of`, with the file's remembered ways. The plan gets those that it shows now."""
    remembered = dict(reading.remembered)
    stated = reading.stated()
    file = name_within(table.path, plan.root)
    keys = {one: _hashed(file, table.sheet, one.setting) for one in (MARK, ORDER)}
    evidence = Evidence([remembered[key] for key in keys.values() if key in remembered])
    values, warnings = values_of(table, names, reading, evidence)
    plan.warnings += warnings
    for convention, key in keys.items():
        shown = [way for way in convention.ways if way in evidence.shown]
        # A setting may contradict the file, and taking it back must not change a value unseen.
        is_moot = len(shown) > 1 or convention.setting in stated
        plan.ways[key] = _NOT_TO_KEEP if is_moot else next(iter(shown), _NOT_SHOWN)
        for way in evidence.assumed.intersection(convention.ways):
            plan.assumed.add((key, way))
            plan.warn(
                f"{table} is read with {convention.setting}={way}, which it showed earlier and "
                f"shows no more. If it is written in the other way now, set {convention.setting}."
            )
    return values


def vanished_keys(
    tables: Sequence[Table], names: Sequence[str], reading: Reading, plan: Plan
) -> set[str]:
    """The features that only some rows of sparse tables had as keys, and that none has now."""
    if not all(table.sparse for table in tables):
        return set()
    vanished = set()
    for name in names:
        key = _hashed(name)
        rows = [has for table in tables for has in table.has_key(name)]
        if any(name in table.columns for table in tables):
            # A key of every row vanishes only if it is renamed, and that must be refused.
            plan.ways[key] = _NOT_TO_KEEP if all(rows) else _OF_SOME_ROWS
        elif (key, _OF_SOME_ROWS) in reading.remembered:
            plan.ways[key] = _NOT_SHOWN
            plan.assumed.add((key, _OF_SOME_ROWS))
            plan.warn(f"No row has the key {name} any more, so it is a gap in each.")
            vanished.add(name)
    return vanished


def to_remember(plan: Plan, earlier: Mapping[str, str]) -> dict[str, str]:
    """Nothing stays of a file that has gone, since its name may have been a person's."""
    ways = {key: way or earlier.get(key, _NOT_SHOWN) for key, way in plan.ways.items()}
    return {key: way for key, way in ways.items() if way not in (_NOT_SHOWN, _NOT_TO_KEEP)}


def _hashed(*facts: str) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
