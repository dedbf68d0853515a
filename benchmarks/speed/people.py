"""Fashion-MNIST as PNG files in Parquet, with made-up subjects of ten images, at ten sites."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from unlearning.data.opening import open_source

SETTINGS = {"partition": "column:site"}
_GROUP_ROWS = 1000


def write_people(directory: Path, copies: int = 1) -> Path:
    """Each copy has the same images under other ids."""
    source = open_source("fashion-mnist")
    directory.mkdir()
    for part, is_test in (("train", False), ("test", True)):
        rows = np.flatnonzero(source.in_test == is_test)
        images = [_png(image[0]) for chunk in source.decode(rows, 28) for image in chunk]
        numbers = range(len(rows) * copies)
        columns = {
            "image": images * copies,
            "label": [source.labels[row] for row in rows] * copies,
            "id": [f"{part}-image-{n}" for n in numbers],
            "subject": [f"{part}-{n // 10}" for n in numbers],
            "site": [n // 10 % 10 for n in numbers],
        }
        pq.write_table(pa.table(columns), directory / f"{part}.parquet", _GROUP_ROWS)
    return directory


def _png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
