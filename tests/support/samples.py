"""Small data sets, made from the embedded digits."""

import functools
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from unlearning.data.opening import open_source

CLASSES = ["zero", "one", "two", "three", "four"]
CLASS_LIST = ",".join(CLASSES)
# Small enough that a federation trains in a fraction of a second.
QUICK = {"model": "mlp", "image_size": 8, "rounds": 3, "classes": CLASS_LIST, "max_drop": 100}
QUICK |= {"method": "fused", "fallback": "none"}
MANY_HELD_OUT = 5  # a seed that holds out eight of the fifty people, where 0 holds out two


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def pixels_of(row):
    return np.asarray(Image.open(io.BytesIO(row["image"])))


@functools.cache
def _all_rows():
    digits = open_source("digits")
    places = np.array([i for i, label in enumerate(digits.labels) if int(label) < len(CLASSES)])
    images = np.concatenate(list(digits.decode(places, 8)))[:, 0]
    return [
        {
            "image": png(image),
            "label": CLASSES[int(digits.labels[place])],
            "id": f"scan-{number:04}",
            "subject": f"person-{number // 12}",
        }
        for number, (place, image) in enumerate(zip(places, images, strict=True))
    ]


def rows(start=0, stop=600):
    return [dict(row) for row in _all_rows()[start:stop]]


def write(path, some_rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(some_rows), path)
    return path


def id_list(path, ids):
    path.write_text("\n".join(ids) + "\n")
    return f"samples:{path}"


def scans(start, stop):
    return [f"scan-{number:04}" for number in range(start, stop)]


def bytes_under(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


SHAPES = {"red": (220, 30, 30), "blue": (30, 30, 220)}


@functools.cache
def scenes(count=90, side=48):
    """Grey images with a red or a blue square, or both, and the truth for every task."""
    random, found = np.random.default_rng(0), []
    for number in range(count):
        pixels = random.integers(110, 140, (side, side, 3), dtype=np.uint8)
        mask, objects = np.zeros((side, side), np.uint8), []
        for label, (name, colour) in enumerate(SHAPES.items(), 1):
            if number % 3 in (0, label):
                x, y = int(random.integers(2, 8)) + 24 * (label - 1), int(random.integers(2, 28))
                pixels[y : y + 16, x : x + 16], mask[y : y + 16, x : x + 16] = colour, label
                objects.append({"bbox": [x, y, 16, 16], "category": name})
        names = " and ".join(one["category"] for one in objects)
        row = {
            "id": f"{number:03}.png",
            "image": png(pixels),
            "mask": png(mask),
            "objects": objects,
        }
        found.append(
            row | {"label": names, "captions": [f"{names} on grey", f"a picture of {names}"]}
        )
    return found
