"""From the items of a user's Dataset to a `Source`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from unlearning.data.datasets.items import Items, read_items
from unlearning.data.formats import from_columns
from unlearning.data.identity import RowChecks, class_names, with_subjects_joined
from unlearning.data.images.decoding import stretched
from unlearning.data.plan import Plan, Use
from unlearning.data.reading import TABLE_ROLES, Reading
from unlearning.data.source import Description, Indices, Pixels, Source
from unlearning.data.tables.records import Records, no_such_column, role_columns
from unlearning.errors import InputError
from unlearning.io.json_lines import sparse_table
from unlearning.io.table import Table

_DECODED_TOGETHER = 64


def items_of(name: str, reading: Reading) -> Items:
    return read_items(name, tuple(reading.ignored))


def read_dataset(name: str, reading: Reading) -> Source:
    items = items_of(name, reading)
    path = Path(name)
    plan = Plan()
    if reading.sheet or reading.encoding or reading.bit_depth or reading.path_column:
        raise InputError(
            "sheet, encoding, bit-depth and path-column are for files, and the data is a Dataset. "
            "Leave them out."
        )
    table = sparse_table(path, items.cells, range(len(items.cells)), "item")
    if not (ids := role_columns(table, "id", reading)):
        raise no_such_column(table, "id", "Give each item an id that stays, or set id-column.")
    if any(table.texts(ids[0]) == [str(n + first) for n in table.numbers] for first in (0, 1)):
        plan.warn(
            "The ids count the items. If they are positions, they will name other rows once one "
            "is deleted, and a request would then miss. Use keys that stay with their rows."
        )
    if items.first.layout.kind == "none":
        return from_columns([table], _all_training, reading, plan)
    plan.columns[items.first.key] = Use("input", str(items.first.layout))
    return _from_arrays(items, Records([table], _all_training, reading, plan, True, TABLE_ROLES))


def _all_training(table: Table) -> list[str]:
    return ["train"] * len(table)


def _from_arrays(items: Items, records: Records) -> Source:
    name = items.name
    reading = records.reading
    (kind, shape) = items.first.layout
    numbers = [number for table in records.tables for number in table.numbers]

    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        latest = items_of(name, reading)  # an earlier reading's connection may have been closed
        for start in range(0, len(rows), _DECODED_TOGETHER):
            some = rows[start : start + _DECODED_TOGETHER]
            arrays = [latest.array(numbers[row], contents[row]) for row in some]
            yield np.stack(arrays if shape else [_resized(array, side) for array in arrays])

    records.leave_others("only the input is learnt from")
    columns = {key: records.texts(key) for key in records.names if key != "label"}
    labels = records.texts("label")
    contents = [items.contents[number] for number in numbers]
    checks = RowChecks.without_paths(records.place, len(records))
    checks.require_filled("label", labels)
    if faulty := np.flatnonzero(np.isin(numbers, items.not_finite)).tolist():
        checks.refuse(faulty, f"The input in {records.place(faulty[0])} is not finite. Mend it.")
    description = Description(
        class_names(labels),
        side=max(shape[1:]) if kind == "pixels" else 0,
        grey=kind == "pixels" and shape[0] == 1,
        shape=shape if kind == "floats" else (),
    )
    source = records.source(description, labels, contents, decode, columns, checks)
    return with_subjects_joined(source)


def _resized(image: Pixels, side: int) -> Pixels:
    return stretched(Image.fromarray(image.transpose(1, 2, 0)), side)
