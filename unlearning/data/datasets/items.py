"""One pass over a user's Dataset. Each item has named values, and at most one array or image."""

import functools
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image
from rich.console import Console
from rich.progress import track

from unlearning import factories
from unlearning.data.images.decoding import MAX_PIXELS
from unlearning.data.source import Pixels
from unlearning.errors import InputError, listing
from unlearning.io.problems import BadData, Problem
from unlearning.io.table import Cell, column_name
from unlearning.tensors import seeded

MAX_ITEMS = 10_000_000
_READ_TWICE = 32  # items
_EXAMPLE = 'such as {"id": "scan-17", "subject": "1042", "label": "ill", "input": tensor}'


class Layout(NamedTuple):
    """What all inputs of a Dataset have in common."""

    kind: Literal["none", "PIL images", "pixels", "floats"]
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind} of the shape {self.shape}" if self.shape else self.kind


class Item(NamedTuple):
    cells: dict[str, Cell]
    layout: Layout = Layout("none")
    key: str = ""  # of its input
    array: Pixels | None = None  # an image has its channels first

    @property
    def content(self) -> str:
        if self.array is None:
            return ""
        digest = hashlib.sha256(f"{self.array.dtype}{self.array.shape}".encode())
        digest.update(self.array.data)
        return digest.hexdigest()


@dataclass
class Items:
    """The inputs are not kept, since they may not fit into memory."""

    name: str
    dataset: Any
    ignored: tuple[str, ...]
    cells: list[dict[str, Cell]] = field(default_factory=list)
    contents: list[str] = field(default_factory=list)
    not_finite: list[int] = field(default_factory=list)
    first: Item = field(init=False)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(ascii([self.cells, self.contents]).encode()).hexdigest()

    def read(self, number: int) -> Item:
        with _users_code(f"Item {number} of {self.name} cannot be read."):
            given = self.dataset[number]
        if not isinstance(given, Mapping):
            raise InputError(
                f"Item {number} of {self.name} is a {type(given).__name__}, so it has no id by "
                f"which to forget it. Let the Dataset return a dict, {_EXAMPLE}."
            )
        values = {str(k): None if column_name(k) in self.ignored else v for k, v in given.items()}
        inputs = [key for key, value in values.items() if _is_input(value)]
        if len(inputs) > 1:
            raise InputError(
                f"Item {number} of {self.name} has several arrays: {listing(inputs)}. The model "
                "takes one, and a label is one value. Name the others in ignore-columns."
            )
        cells = {key: _cell(value) for key, value in values.items() if key not in inputs}
        if not inputs:
            return Item(cells)
        layout, array = _as_array(values[inputs[0]], f"item {number} of {self.name}")
        return Item(cells, layout, inputs[0], np.ascontiguousarray(array))

    def array(self, number: int, content: str) -> Pixels:
        item = self.read(number)
        if item.array is None or item.content != content:
            raise self.unsteady(number)
        return item.array

    def unsteady(self, number: int) -> BadData:
        text = (
            f"Item {number} of {self.name} differs between two readings, so its training could not "
            "be replayed. Move any random transform to augment. If the data was being changed, "
            "try again."
        )
        return BadData(Problem(text))


@functools.lru_cache(maxsize=1)
def read_items(name: str, ignored: tuple[str, ...]) -> Items:
    """The keyed stream lets a factory draw a split, and get the same one each time."""
    console = Console(stderr=True)
    factory = factories.imported(name)
    with seeded("data"):
        with _users_code(f"{name} gives no Dataset with a length."):
            items = Items(name, dataset := factory(), ignored)
            count = len(dataset)
        if not 0 < count <= MAX_ITEMS:
            raise InputError(f"{name} has {count:,} items. Give from 1 to {MAX_ITEMS:,}.")
        quiet = not console.is_terminal
        for number in track(
            range(count), "Reading", console=console, transient=True, disable=quiet
        ):
            _add(items, number, items.read(number))
        for number in range(0, count, max(count // _READ_TWICE, 1)):
            item = items.read(number)
            earlier = (items.cells[number], items.contents[number])
            if ascii((item.cells, item.content)) != ascii(earlier):  # as text, NaN equals itself
                raise items.unsteady(number)
    return items


def _add(items: Items, number: int, item: Item) -> None:
    if not number:
        items.first = item._replace(array=None)
    if item.layout != items.first.layout:
        raise InputError(
            f"The input in item {number} of {items.name} is {item.layout}, and the first is "
            f"{items.first.layout}. Crop or pad all to one shape. PIL images may differ in size."
        )
    if item.layout.kind == "floats" and not np.isfinite(np.asarray(item.array)).all():
        items.not_finite.append(number)
    items.cells.append(item.cells)
    items.contents.append(item.content)


@contextmanager
def _users_code(text: str) -> Iterator[None]:
    """An exception may quote a row or a password, so only the site sees it."""
    try:
        yield
    except Exception as error:  # the user's code may raise anything
        raise BadData(
            Problem(f"{text} Mend its code or its source.", detail=repr(error))
        ) from error


def _is_input(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | torch.Tensor) and np.prod(value.shape) != 1
    return bool(is_array) or isinstance(value, Image.Image)


def _cell(value: Any) -> Cell:
    return value.item() if isinstance(value, np.ndarray | np.generic | torch.Tensor) else value


def _as_array(value: Any, place: str) -> tuple[Layout, Pixels]:
    if isinstance(value, Image.Image):
        if value.mode[0] in "IF" or value.has_transparency_data:
            raise InputError(f"The image in {place} has the mode {value.mode}. Convert it to RGB.")
        with _users_code(f"The image in {place} cannot be read."):
            return Layout("PIL images"), np.asarray(value.convert("RGB")).transpose(2, 0, 1)
    if not 0 < np.prod(value.shape) <= 3 * MAX_PIXELS:
        raise InputError(f"The input in {place} is empty, or has over {3 * MAX_PIXELS:,} values.")
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.is_floating_point() else value).numpy(force=True)
    if value.dtype.kind == "f":
        return Layout("floats", value.shape), value.astype(np.float32, copy=False)
    image = value[None] if value.ndim == 2 else value
    if image.ndim == 3 and len(image) not in (1, 3):
        image = image.transpose(2, 0, 1)
    if value.dtype != np.uint8 or image.ndim != 3 or len(image) not in (1, 3):
        raise InputError(
            f"The input in {place} has the type {value.dtype} and the shape {value.shape}. Give a "
            "grey or RGB image as uint8, and anything else as floats."
        )
    return Layout("pixels", image.shape), image
