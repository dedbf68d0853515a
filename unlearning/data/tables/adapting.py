"""Bringing a site's own names, codes, marks and units into line with the federation's."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from unlearning.data.reading import Reading, names_in
from unlearning.data.tables.cells import CODED, values_of
from unlearning.errors import InputError, listing
from unlearning.io.problems import BadData, Problem
from unlearning.io.table import Cell, Table, column_name, text_of
from unlearning.settings.data import entries_in
from unlearning.spelling import GAPS, class_key, plain

CONCEPT_ID = "concept_id"  # OMOP's ending for a column of codes


def renamings(reading: Reading) -> dict[str, str]:
    pairs = (entry.split(":") for entry in entries_in(reading.rename_columns))
    return {column_name(old): column_name(new) for old, new in pairs}


def code_columns(names: Sequence[str], reading: Reading) -> list[str]:
    stated = names_in(reading.code_columns)
    ending = (CONCEPT_ID,) if reading.rules.knows_concept_ids else ()
    return [name for name in names if name in stated or name.endswith(ending)]


def adapted(table: Table, reading: Reading) -> Table:
    """Renamed first, so that the other settings go by the federation's names."""
    table = _renamed(table, renamings(reading))
    columns = dict(table.columns)
    of_people = {name for role in ("id", "subject") for name in reading.candidates(role)}
    replacements = _replacements(reading)
    if changed := of_people & {*replacements, *_factors(reading), *names_in(reading.code_columns)}:
        raise InputError(
            f"Requests go by {listing(changed)} as it is written, so it cannot change."
        )
    others = ("label", "path", "split", "text", "prompt", "completion")
    with_role = of_people | {name for role in others for name in reading.candidates(role)}
    for name, cells in columns.items():
        known = ({} if name in with_role else replacements.get("", {})) | replacements.get(name, {})
        columns[name] = _mapped(cells, known.get) if known else cells
    for name in {*code_columns(list(columns), reading)} - with_role:
        columns[name] = _mapped(columns[name], _as_code)
    table = replace(table, columns=columns)
    for name, factor in _factors(reading).items():
        if name in columns:
            values = values_of(table, [name], reading)[0][:, 0].tolist()
            pairs = zip(values, columns[name], strict=True)
            columns[name] = [value * factor if abs(value) < CODED else c for value, c in pairs]
    return table


def require_named_columns(tables: Sequence[Table], reading: Reading) -> None:
    """A mistyped name would change nothing, and nobody would notice."""
    present = {name for table in tables for name in table.columns}
    named = {*renamings(reading).values(), *_replacements(reading), *_factors(reading)}
    if lacking := sorted((named | {*names_in(reading.code_columns)}) - present - {""}):
        text = (
            f"{tables[0]} has no column {listing(lacking)}, even after rename-columns. Correct "
            "that, or recode, gaps, scale-columns or code-columns."
        )
        raise BadData(Problem(text, detail=f"Its columns are: {listing(tables[0].columns, 60)}."))


def _renamed(table: Table, names: dict[str, str]) -> Table:
    if not names:
        return table
    columns = {names.get(name, name): cells for name, cells in table.columns.items()}
    if len(columns) < len(table.columns):
        raise InputError(f"rename-columns gives two columns of {table} one name. Correct it.")
    return replace(
        table,
        columns=columns,
        nulls={names.get(name, name): rows for name, rows in table.nulls.items()},
        looks={names.get(name, name): looks for name, looks in table.looks.items()},
        uncomputed=[names.get(name, name) for name in table.uncomputed],
    )


def _replacements(reading: Reading) -> dict[str, dict[str, str]]:
    """By column and by the key of a cell. Those under no name hold for every feature."""
    found: dict[str, dict[str, str]] = {}
    for entry in entries_in(reading.gaps):
        name, _, mark = entry.rpartition(":")
        found.setdefault(column_name(name), {})[_key(mark)] = ""
    for entry in entries_in(reading.recode):
        name, _, pair = entry.partition(":")
        old, _, new = pair.rpartition("=")
        found.setdefault(column_name(name), {})[_key(old)] = new.strip()
    return found


def _factors(reading: Reading) -> dict[str, float]:
    pairs = (entry.split(":") for entry in entries_in(reading.scale_columns))
    return {column_name(name): float(factor) for name, factor in pairs}


def _key(text: str) -> str:
    """-999, -999.0 and -999,0 are one mark."""
    return class_key(plain(text).replace(",", "."))


def _as_code(key: str) -> str | None:
    return None if key in GAPS else f"code {key}"


def _mapped(cells: Sequence[Cell], new: Callable[[str], str | None]) -> list[Cell]:
    """`new` takes a cell's key, and gives None for one that stays."""
    texts = list(map(text_of, cells))
    known = {text: new(_key(text)) for text in {*texts}}
    return [c if known[text] is None else known[text] for c, text in zip(cells, texts, strict=True)]
