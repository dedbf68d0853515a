"""What the reader would say of a data set if some of its rows had never been in the files."""

from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from unlearning.data.identity import class_names
from unlearning.data.source import Description, Source
from unlearning.protocol.targets import natural_order


def described_without(source: Source, kept: NDArray[np.bool_]) -> Description:
    """Only classes and features can change. No format lets the rest vary by row."""
    description = source.description
    behind = source.feature_rows
    features = (n for n in description.features if n not in behind or (behind[n] & kept).any())
    return replace(description, classes=_classes(source, kept), features=tuple(features))


def _classes(source: Source, kept: NDArray[np.bool_]) -> tuple[str, ...]:
    if source.stated_classes:
        return source.description.classes
    found = {*compress(source.written_labels or source.labels, kept)} - {""}
    found |= {name for one in compress(source.annotations, kept) for name in one.shown}
    # The first rules of reading join no spellings.
    return class_names(found) if source.written_labels else tuple(natural_order(found))
