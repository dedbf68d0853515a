"""Labels that are no single class: a number, or a list of classes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unlearning.data.identity import class_names
from unlearning.data.reading import Reading
from unlearning.data.source import Annotation, Description, Source
from unlearning.data.tables.cells import CODED, GAP, values_of
from unlearning.errors import InputError, listing
from unlearning.io.problems import Problem, with_count
from unlearning.io.table import Cell, Table, text_of
from unlearning.settings import Recipe
from unlearning.spelling import GAPS, class_key, plain

NO_LABELS = "[]"  # an empty label would be a fault
_BETWEEN = re.compile(r"[|;]")
_BETWEEN_OR_COMMA = re.compile(r"[|;,]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_FEWEST_FRACTIONS = 10  # distinct labels, from which they look like a measurement
_FEWEST_INTEGERS = 20


def label_cells(table: Table, names: Sequence[str], reading: Reading) -> list[Cell]:
    """A table's labels as texts that `with_outcomes` takes, however the file writes them."""
    if reading.outcome == "regress":
        values = values_of(table, names, reading)[0][:, 0].tolist()
        pairs = zip(values, table.texts(names[0]), strict=True)
        return [repr(v) if abs(v) < CODED else text * (v != GAP) for v, text in pairs]
    if len(names) == 1:
        cells = table.columns[names[0]]
        return ["|".join(map(text_of, c)) if isinstance(c, list) else c for c in cells]
    flags = values_of(table, names, reading)[0]
    for row, column in np.argwhere((flags != 0) & (flags != 1))[:1].tolist():
        raise InputError(
            f"The {names[column]} in {table.place(row)} is neither yes nor no. Say what it means, "
            f"as in recode={names[column]}:-1=0, or fill it in."
        )
    return ["|".join(np.compress(row, names).tolist()) or NO_LABELS for row in flags]


def with_outcomes(source: Source, task: str) -> Source:
    """Each row's label becomes its annotation."""
    texts = {*source.labels}
    known = {text: _number(text) if task == "regress" else _listed(text) for text in texts}
    problems = list(source.problems)
    unusable = np.array([known[text] is None for text in source.labels], bool)
    if wrong := [text for text in source.labels if text and known[text] is None]:
        text = with_count("A label is no number. Correct it, or use task=classify.", len(wrong))
        problems.append(Problem(text, listing(sorted({*wrong}), 3)))
    spellings = (name for text in texts for name in _names_in(text) if task != "regress")
    nothing = Annotation("", (), "", lambda: 0.0)
    return replace(
        source,
        description=replace(source.description, classes=class_names(spellings)),
        labels=[""] * len(source.labels),
        annotations=[known[text] or nothing for text in source.labels],
        problems=problems,
        unusable=unusable if source.unusable is None else unusable | source.unusable,
        stated_classes=False,
    )


def require_classes(description: Description, recipe: Recipe) -> None:
    """Before a classifier begins. No label is quoted, since a measurement is a person's."""
    if recipe.task != "classify" or recipe.classes:
        return
    labels = description.classes
    numbers = [float(one.replace(",", ".")) for one in labels if _NUMBER.fullmatch(one)]
    if len(numbers) >= max(0.9 * len(labels), _FEWEST_FRACTIONS):
        are_whole = all(number.is_integer() for number in numbers)
        are_counted_off = min(numbers) in (0, 1) and max(numbers) - min(numbers) < len(numbers)
        may_be_codes = (
            are_counted_off or len(numbers) < _FEWEST_INTEGERS or not description.features
        )
        if not (are_whole and may_be_codes):
            raise InputError(
                f"The label has {len(labels):,} different numbers, so it looks like a measurement. "
                "Set task=regress. If they are classes, list them in classes."
            )
    parts = [{part.strip() for part in _BETWEEN_OR_COMMA.split(one)} for one in labels]
    uses = Counter(part for some in parts for part in some)
    if not numbers and any(sum(uses[part] > 1 for part in some) > 1 for some in parts):
        raise InputError(
            "The labels look like lists. Set task=multilabel, with | or ; between a row's classes. "
            "If each combination is a class of its own, list them in classes."
        )


def _number(text: str) -> Annotation | None:
    """A simulation partitions by its first digit and its size."""
    if not _NUMBER.fullmatch(text) or not abs(value := float(text.replace(",", "."))) < CODED:
        return None
    value = float(np.float32(value)) + 0.0
    return Annotation(f"{value:.0e}", (), repr(value), lambda: value)


def _names_in(text: str) -> list[str]:
    if text.startswith("[") and text.endswith("]"):  # as pandas writes a list
        parts = [part.strip(" '\"") for part in text[1:-1].split(",")]
    else:
        parts = [part.strip() for part in _BETWEEN.split(text)]
    return [part for part in parts if plain(part) not in GAPS]


def _listed(text: str) -> Annotation:
    keys = tuple(sorted({*map(class_key, _names_in(text))}))
    return Annotation(keys[0] if keys else "", keys, ascii(keys), lambda: keys)
