"""A data set as its owner keeps it, whatever the format."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.data.plan import Plan
from unlearning.io.problems import Problem

Pixels = NDArray[Any]  # bytes by row, channel, height and width; a table's numbers; or texts
Indices = NDArray[np.intp]
Decoder = Callable[[Indices, int], Iterator[Pixels]]


@dataclass(frozen=True)
class Description:
    """What a client may tell the server about its data before training."""

    classes: tuple[str, ...]
    side: int  # of the images, if the format fixes it; otherwise 0
    grey: bool = False
    features: tuple[str, ...] = ()  # the columns of a table, which has no images
    text: bool = False  # whether each row is a text
    shape: tuple[int, ...] = ()  # of a row's floats, if a Dataset gives those
    chats: bool = False  # whether the texts are conversations


@dataclass(frozen=True)
class Annotation:
    label: str  # by which a simulation partitions the rows; empty for none
    shown: Sequence[str]  # every class in the image
    digest: str
    load: Callable[[], Any]  # `Boxes`, a mask, or captions
    warnings: Sequence[str] = ()
    has_white: bool = False  # whether it is a mask with pixels of 255


@dataclass(frozen=True, eq=False)
class Source:
    """One entry per row in each sequence. Images are decoded only on demand."""

    description: Description
    ids: Sequence[str]
    labels: Sequence[str]
    contents: Sequence[str]  # a hash of each row's input, with any annotation
    in_test: NDArray[np.bool_]
    decode: Decoder  # ascending row numbers and a side -> those rows' inputs, in chunks
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    annotations: Sequence[Annotation] = ()  # only for detection, segmentation and retrieval
    plan: Plan = field(default_factory=Plan)
    problems: Sequence[Problem] = ()  # with any, no federation is initialised on it
    unusable: NDArray[np.bool_] | None = None  # the rows that the problems concern
    stated_classes: bool = False  # whether the format lists them, whatever the rows have
    written_labels: Sequence[str] = ()  # before the spellings of a class were joined
    # For each feature that is one only because of what some rows hold, those rows.
    feature_rows: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)

    @property
    def subjects(self) -> Sequence[str]:
        """Each row's, as `subjects.joined` writes them."""
        return self.columns.get("subject") or [""] * len(self.ids)

    @property
    def warnings(self) -> Sequence[Problem]:
        return self.plan.warnings


def from_arrays(
    images: NDArray[np.uint8],
    labels: Sequence[str],
    in_test: NDArray[np.bool_],
    classes: Sequence[str],
    ids: Sequence[str] | None = None,
) -> Source:
    """Images of one size, grey or with their channels first. The model scales its own input."""
    images = images if images.ndim == 4 else images[:, None]

    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        for start in range(0, len(rows), 4096):
            yield images[rows[start : start + 4096]]

    contents = [hashlib.sha256(image.tobytes()).hexdigest() for image in images]
    description = Description(tuple(classes), max(images.shape[2:]), grey=images.shape[1] == 1)
    return Source(description, ids or contents, labels, contents, in_test, decode)
