"""Tables: a label, and a feature in every column that has no other role."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unlearning.data.identity import RowChecks, with_subjects_joined
from unlearning.data.plan import UNUSED, Use
from unlearning.data.reading import NUMBERED, PERSON, ROLES, names_in
from unlearning.data.source import Description, Indices, Pixels, Source
from unlearning.data.tables.adapting import code_columns
from unlearning.data.tables.agreement import point_out_differences
from unlearning.data.tables.cells import CODED, GAP
from unlearning.data.tables.doubts import doubt_about
from unlearning.data.tables.records import Records, no_such_column
from unlearning.data.tables.ways import values_as_before, vanished_keys
from unlearning.errors import InputError, listing
from unlearning.io.table import Cell, text_of
from unlearning.protocol.targets import natural_order

_ROW_INDEX = re.compile(r"unnamed: \d+|_*index(_level_\d+)?_*|idx|level_\d|rownames?|\.\.\.1")
_ID = re.compile(
    r"(.*[ _.-])?(id|uid|uuid|guid|mrn)|id[ _.-].*"
    rf"|{PERSON.pattern}|(record|sample|case|row|encounter|study){NUMBERED}"
)
_RENAME = "Add it or, if it has another name there, set rename-columns."
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def from_tables(records: Records) -> Source:
    plan = records.plan
    features = _features(records)
    values = np.concatenate(
        [values_as_before(table, features, records.reading, plan) for table in records.tables]
    )
    for place, name in enumerate(features):
        plan.columns[name] = Use("feature", _kinds(values[:, place]))
        cells = [cell for table in records.tables for cell in table.columns.get(name, ())]
        if len(cells) == len(values) and (doubt := doubt_about(values[:, place], cells)):
            plan.warn(f"The column {name} {doubt[0]}", doubt[1])
    point_out_differences(records, features, values)
    checks = RowChecks.without_paths(records.place, len(records))
    source = table_source(records, features, values, checks)
    if not records.reading.feature_columns:
        rows = {name: _rows_behind(name, records) for name in features}
        source = replace(source, feature_rows={n: r for n, r in rows.items() if r is not None})
    # Without ids, rows with the same values may be different people's.
    return with_subjects_joined(source) if "id" in records.names else source


def table_source(
    records: Records, features: Sequence[str], values: NDArray[np.float32], checks: RowChecks
) -> Source:
    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        yield values[rows]

    as_numbers = {*features} - {records.reading.group_column}
    columns = {name: records.texts(name) for name in records.names if name not in as_numbers}
    contents = contents_of(values, records.reading.dropped_features)
    checks.require_filled("label", labels := columns.get("label", []))
    classes = tuple(natural_order({*labels} - {""}))
    description = Description(classes, side=0, features=tuple(features))
    return records.source(description, labels, contents, decode, columns, checks)


def contents_of(values: NDArray[np.float32], dropped: Sequence[int]) -> list[str]:
    """With a gap for each dropped column, so that the rows that left it empty keep their hashes."""
    if dropped:
        widened = np.full((len(values), values.shape[1] + len(dropped)), GAP, np.float32)
        widened[:, np.delete(np.arange(widened.shape[1]), dropped)] = values
        values = widened
    return [hashlib.sha256(row).hexdigest() for row in values]


def _features(records: Records) -> list[str]:
    """They go by the header and the settings, so that no row has a say in them."""
    reading = records.reading
    plan = records.plan
    if chosen := sorted(reading.features or names_in(reading.feature_columns)):
        if taken := [name for name in chosen if name in (*plan.columns, reading.partition_column)]:
            raise InputError(f"{listing(taken)} cannot be a feature and have another role too.")
        why = "it is not among the federation's features"
        records.leave_others(why if reading.features else "it is not in feature-columns")
    else:
        free = (name for name in records.names if name not in (*ROLES, reading.partition_column))
        chosen = sorted(name for name in free if _is_feature(name, records))
        records.leave_others("")
    if not chosen:
        raise InputError(
            f"{records.tables[0]} has neither images nor features. Its columns are: "
            f"{listing(plan.columns)}. Set path-column or feature-columns."
        )
    vanished = vanished_keys(records.tables, chosen, reading, plan)
    for table in records.tables:
        if lacking := [n for n in chosen if n not in table.columns and n not in vanished]:
            fix = "Add it, or leave it out everywhere with ignore-columns."
            if not (table.sparse and any(name in records.names for name in lacking)):
                raise no_such_column(table, listing(lacking), _RENAME if reading.features else fix)
    return chosen


def _is_feature(name: str, records: Records) -> bool:
    cells = (cell for table in records.tables for cell in table.columns.get(name, ()))
    fix = "To make it one, set feature-columns."
    if code_columns([name], records.reading) and not records.reading.numbers_only:
        return True
    if _ROW_INDEX.fullmatch(name):
        why = "its name is that of a row index"
    elif looks_like_id(name):
        why = "its name is that of an id"
        fix = f"If it names people, set subject-column={name}; if rows, id-column={name}. {fix}"
    elif records.reading.numbers_only and not any(map(_is_number, cells)):
        why = "it has no numbers, and the model is your own"
    else:
        return True
    records.plan.columns[name] = Use(UNUSED, why)
    records.plan.warn(f"The column {name} is no feature, since {why}. {fix}")
    return False


def _rows_behind(name: str, records: Records) -> NDArray[np.bool_] | None:
    """The rows without which a column would be no feature. None if it would be one anyway."""
    if records.reading.numbers_only:
        return np.array([*map(_is_number, records.texts(name))], bool)
    if not all(table.sparse for table in records.tables):
        return None
    # Rows that are left out give their file its columns too.
    used = {table.path for table in records.tables}
    if any(True in left.has_key(name) for left in records.plan.left_rows if left.path in used):
        return None
    return np.array([has for table in records.tables for has in table.has_key(name)], bool)


def looks_like_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def _is_number(cell: Cell) -> bool:
    return bool(NUMBER.fullmatch(text_of(cell)))


def _kinds(values: NDArray[np.float32]) -> str:
    kinds = {"numbers": abs(values) < CODED, "words": values > GAP, "dates": values <= -CODED}
    gaps = int((values == GAP).sum())
    found = [name for name, mask in kinds.items() if mask.any()]
    return ", ".join([*found, *([f"{gaps:,} gaps"] if gaps else [])])
