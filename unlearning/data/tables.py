"""Tables of numbers: a `label` column, and a feature in every column that is not reserved."""

import hashlib
import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from unlearning.data.layout import part_named, test_part_of
from unlearning.data.problems import Problem
from unlearning.data.samples import Sample, checked_ids, gathered, similar_names
from unlearning.data.source import Description, Indices, Pixels, Source
from unlearning.errors import InputError, listing
from unlearning.io.delimited import Table
from unlearning.targets import natural_order

RESERVED = ("label", "id", "subject", "split")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def samples_of(tables: Sequence[Table]) -> list[tuple[Table, Sample]]:
    """A `split` column overrides the part that a file's name gives."""
    rows = [(table, number, row) for table in tables for number, row in table.rows]
    parts = [
        part_named(row.get("split") or ("test" if t.in_test else "train")) for t, _, row in rows
    ]
    if None in parts:
        table, number, _ = rows[parts.index(None)]
        raise InputError(
            f"The split in {table.place(number)} is none of train, test and val. Correct it."
        )
    test = test_part_of(parts)
    return [
        (table, Sample(table.place(number), "", part == test, row))
        for (table, number, row), part in zip(rows, parts, strict=True)
        if part in ("train", test)
    ]


def from_tables(tables: Sequence[Table]) -> Source:
    samples = [sample for _, sample in samples_of(tables)]
    columns = gathered([sample.columns for sample in samples])
    # A column with no number in it, such as a site's name, is there to partition by.
    numeric = (name for name, cells in columns.items() if any(map(_NUMBER.fullmatch, cells)))
    features = sorted(name for name in numeric if name not in RESERVED)
    if not features:
        raise InputError(
            f"{tables[0].path} has neither images nor numbers. It needs a column named path or "
            f"image, or columns of numbers, and has: {listing(tables[0].header)}."
        )
    numbers, problems = numbers_in(samples, features)
    for sample, values in zip(samples, numbers, strict=True):
        sample.content = hashlib.sha256(values.tobytes()).hexdigest()

    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        yield numbers[rows]

    labels = columns["label"]
    others = {name: cells for name, cells in columns.items() if name not in features}
    ids, clashes = checked_ids(samples, columns, required=("label",))
    words = [name for name in sorted(others) if name not in RESERVED]
    unused = [Problem(f"The column {name} has no numbers, so it is no feature.") for name in words]
    return Source(
        Description(tuple(natural_order(set(labels) - {""})), side=0, features=tuple(features)),
        ids,
        labels,
        [sample.content for sample in samples],
        np.array([sample.in_test for sample in samples], bool),
        decode,
        others,
        warnings=[*unused, *similar_names(labels, columns.get("subject", ()))],
        problems=[*problems, *clashes],
        unusable=np.array([sample.unusable for sample in samples], bool),
    )


def numbers_in(
    samples: Sequence[Sample], features: Sequence[str]
) -> tuple[NDArray[np.float32], list[Problem]]:
    numbers, problems = np.zeros((len(samples), len(features)), np.float32), []
    for place, name in enumerate(features):
        cells = [sample.columns.get(name, "") for sample in samples]
        # A comma is a decimal one, unless no cell of the column shows that it cannot mean 1,000.
        decimal_commas = any(
            "," in c and _NUMBER.fullmatch(c) and not _THOUSANDS.fullmatch(c) for c in cells
        )
        for row, cell in enumerate(cells):
            where, problem = f"The {name} in {samples[row].place}", samples[row].problem
            if not _NUMBER.fullmatch(cell) or abs(value := float(cell.replace(",", "."))) > 1e38:
                problems.append(
                    problem(f"{where} is no plain number. Correct it or remove the row.", cell)
                )
            elif ("." if decimal_commas else ",") in cell:
                problems.append(
                    problem(f"{where} may hold a thousands separator. Save numbers without.", cell)
                )
            else:
                numbers[row, place] = value + 0.0  # -0 and 0 are one number
    return numbers, problems
