"""Files as the inputs of an exported model, read as training read them."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unlearning.data.formats import read_table
from unlearning.data.identity import RowChecks
from unlearning.data.images.decoding import decode_image, image_size
from unlearning.data.images.samples import read_file
from unlearning.data.plan import Plan
from unlearning.data.reading import Reading
from unlearning.data.tables.adapting import adapted
from unlearning.data.tables.cells import FORMULAS, GAP, values_of
from unlearning.data.tables.completions import with_plain_breaks
from unlearning.data.tables.doubts import doubt_about
from unlearning.data.tables.features import looks_like_id
from unlearning.data.tables.records import missing_column, no_such_column
from unlearning.data.tables.texts import tidied
from unlearning.data.v1 import formats as v1
from unlearning.errors import InputError, listing
from unlearning.export.sources import ROWS, Source
from unlearning.io.problems import BadData, with_count
from unlearning.io.table import Table
from unlearning.models.forms import Form
from unlearning.protocol.documents import Json
from unlearning.settings import DataSettings, Recipe, Value
from unlearning.summary import explaining

# The others give columns roles that only training has.
_SETTINGS = (
    "id-column",
    "subject-column",
    "text-column",
    "prompt-column",
    "rename-columns",
    "recode",
    "gaps",
    "scale-columns",
    "code-columns",
    "sheet",
    "encoding",
    "decimal",
    "date-order",
    "bit-depth",
)


def table_preprocessing(recipe: Recipe) -> Json | None:
    if recipe.input_shape:
        return {"floats": list(recipe.input_shape)}
    if recipe.takes_tokens:
        pair = {"row": "the start token, the prompt, a line break, the completion, the end token"}
        return {"tokens": recipe.max_tokens} | (pair if recipe.task == "generate" else {})
    if recipe.takes_text:
        return {"text": "the mean of text-model's last hidden states, at length 1"}
    if not recipe.features:
        return None
    features = {"features": list(recipe.features)}
    if not recipe.rules.reads_cells:
        return features | {"transform": "asinh"}
    plain = "cosine" if recipe.expands_cells else "asinh"
    return features | {
        "transform": "summary" if recipe.summarised_features else plain,
        "cells": FORMULAS,
    }


def read_inputs(
    source: Source, form: Form, given: Mapping[str, Value]
) -> tuple[Tensor, list[Json]]:
    """With what identifies each row. `given` goes over the settings that training read with."""
    recipe = form.recipe
    reading = _reading(form.recipe, given)
    if recipe.task == "generate":
        raise InputError("A language model's prompts are no batch. Call predict or generate.")
    if not (recipe.features or recipe.reads_text) or recipe.input_shape:
        if isinstance(source, Table):
            raise InputError("This model takes no table. Give the paths of its files.")
        if recipe.input_shape:
            return _read_floats(source, recipe.input_shape)
        return _read_image(source, recipe, reading)
    wanted = reading.candidates("text") if recipe.reads_text else recipe.features
    table = _table(source, wanted, reading, given)
    if recipe.reads_text:
        texts = _texts(table, "text", reading, tidied)
        return text_inputs(form, texts), _identities(table, reading)
    missing = [name for name in recipe.features if name not in table.columns]
    may_lack = table.sparse and table.path != ROWS  # a caller's mistyped name is no gap
    if missing and not (may_lack and len(missing) < len(recipe.features)):
        raise no_such_column(table, listing(missing), "Add it.")
    if missing:
        warnings.warn(f"No row of {table} has {listing(missing)}, so that is a gap.", stacklevel=3)
    values = _values(table, reading, judges=not recipe.summarised_features)
    rows = _identities(table, reading)
    if form.summary and form.summary.columns:
        _flag(rows, explaining.flags(form.summary, recipe.features, values), table)
    return torch.from_numpy(values), rows


def _flag(rows: Sequence[Json], flags: Sequence[Mapping[str, str]], table: Table) -> None:
    places = defaultdict[tuple[str, str], list[int]](list)
    for place, (row, found) in enumerate(zip(rows, flags, strict=True)):
        row |= {"flags": found} if found else {}
        for flag in found.items():
            places[flag].append(place)
    for (name, what), some in places.items():
        text = f"The {name} in {table.place(some[0])} is {what}, so do not rely on that result."
        warnings.warn(with_count(text, len(some), "rows"), stacklevel=4)


def text_inputs(form: Form, texts: Sequence[str]) -> Tensor:
    if form.recipe.takes_tokens:
        return torch.from_numpy(form.task.tokenizer.rows(texts))
    return form.task.text_model.vectors(texts)


def read_prompts(source: Source, recipe: Recipe, given: Mapping[str, Value]) -> list[Json]:
    """Each row has a `prompt` to answer, or else a `text` to go on with."""
    reading = _reading(recipe, given)
    table = _table(source, reading.prose, reading, given)
    has_prompts = "prompt-column" in given or reading.candidates("prompt")[0] in table.columns
    has_texts = "text-column" in given or reading.candidates("text")[0] in table.columns
    role = "text" if "text-column" in given or (has_texts and not has_prompts) else "prompt"
    texts = _texts(table, role, reading, with_plain_breaks)
    return [
        one | {role: text} for one, text in zip(_identities(table, reading), texts, strict=True)
    ]


def _reading(recipe: Recipe, given: Mapping[str, Value]) -> Reading:
    stated_settings = DataSettings.checked(given)
    usable = _SETTINGS if recipe.rules.takes_settings else ()
    if useless := [key for key in given if key not in usable]:
        valid = listing(usable) or "this model reads its files by the first rules"
        raise InputError(f"{listing(useless)} cannot apply to predictions ({valid}). Leave it out.")
    if "text-column" in given and not recipe.reads_text:
        raise InputError("This model takes no text. Leave out text-column.")
    if "prompt-column" in given and (recipe.task != "generate" or "text-column" in given):
        raise InputError("prompt-column is for a language model, in place of text-column.")
    if given and recipe.input_shape:
        raise InputError(f"This model takes arrays. Leave out {listing(given)}.")
    return Reading.of(recipe.model_copy(update=stated_settings.model_dump(exclude_unset=True)))


def _table(
    source: Source, wanted: Sequence[str], reading: Reading, given: Collection[str]
) -> Table:
    if isinstance(source, Table):
        table = adapted(source, reading)
    elif not reading.rules.reads_cells:
        table = v1.read_table(source, reading.features)
    else:
        table = read_table(source, wanted, reading, Plan(), "classify")
    for role in ("id", "subject"):
        if f"{role}-column" in given and not {*reading.named(role)} <= table.columns.keys():
            raise missing_column(table, role, reading)
    return table


def _texts(
    table: Table, role: str, reading: Reading, tidy: Callable[[Sequence[str]], list[str]]
) -> list[str]:
    (name,) = reading.candidates(role)
    if name not in table.columns:
        raise no_such_column(table, name, f"Name the right one with --read {role}-column=NAME.")
    if not (texts := tidy(table.texts(name))):
        raise InputError(f"{table} has no rows. Leave it out.")
    checks = RowChecks.without_paths(table.place, len(table))
    checks.require_filled(role, texts)
    if checks.problems:
        raise BadData(*checks.problems)
    return texts


def _values(table: Table, reading: Reading, judges: bool) -> np.ndarray:
    """Without a summary to compare with, it `judges` each column by its own cells."""
    if not reading.rules.reads_cells:
        checks = RowChecks.without_paths(table.place, len(table))
        numbers = v1.numbers_in({n: table.texts(n) for n in reading.features}, checks)
        if checks.problems:
            raise BadData(*checks.problems)
        return numbers
    values, surprises = values_of(table, reading.features, reading)
    texts = [*table.notes, *map(str, surprises)]
    for name, column in zip(reading.features, values.T, strict=True):
        if judges and (column != GAP).any() and (doubt := doubt_about(column, table.columns[name])):
            texts.append(f"The column {name} {doubt[0]}")
    if len(empty := np.flatnonzero((values == GAP).all(1))):
        text = f"No feature has a value in {table.place(int(empty[0]))}, so its result is a guess."
        texts.append(with_count(text, len(empty), "rows"))
    for text in texts:
        warnings.warn(text, stacklevel=4)
    return values


def _identities(table: Table, reading: Reading) -> list[Json]:
    """A column that is only named like an id is kept too."""
    table = table.as_shown()
    (id_column,) = reading.candidates("id")
    ids = table.texts(id_column) if id_column in table.columns else [None] * len(table)
    like_ids = filter(looks_like_id, table.columns)
    names = [n for n in (*reading.candidates("subject"), *like_ids) if n in table.columns]
    others = {name: table.texts(name) for name in names if name != id_column}
    file = {} if table.path == ROWS else {"file": str(table.path)}
    return [
        {**file, "line": number, "id": ids[row]}
        | ({"other_ids": {name: cells[row] for name, cells in others.items()}} if others else {})
        for row, number in enumerate(table.numbers)
    ]


def _read_floats(path: Path, shape: tuple[int, ...]) -> tuple[Tensor, list[Json]]:
    try:
        array = np.lib.format.open_memmap(path, "r").astype(np.float32, casting="same_kind")
    except (OSError, ValueError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Save its floats by numpy.save.") from None
    if shape not in (array.shape, array.shape[1:]) or not (array.size and np.isfinite(array).all()):
        raise InputError(
            f"{path} has the shape {array.shape}, and the model takes finite numbers in rows of "
            f"the shape {shape}. Save one such row, or several."
        )
    rows = torch.tensor(array).reshape(-1, *shape)
    return rows, [{"file": str(path), "line": number + 1} for number in range(len(rows))]


def _read_image(path: Path, recipe: Recipe, reading: Reading) -> tuple[Tensor, list[Json]]:
    try:
        encoded = read_file(path)
        width, height = image_size(encoded)
        pixels = decode_image(encoded, recipe.image_size, reading.bit_depth, reading.rules).copy()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the image {path}: {cause}. Leave it out.") from None
    if recipe.channels == 1:
        pixels = np.rint(np.tensordot([0.299, 0.587, 0.114], pixels, 1))[None].astype(np.uint8)
    return torch.from_numpy(pixels)[None], [{"file": str(path), "width": width, "height": height}]
