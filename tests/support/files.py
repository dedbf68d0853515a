"""Writing small data files, and reading them as the product does."""

import csv
import io

import numpy as np
import pytest

from tests.support.samples import png
from unlearning.data.inspection import inspect_data
from unlearning.data.opening import open_source
from unlearning.data.reading import Reading


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def as_csv(rows, delimiter=","):
    """`rows` are dictionaries."""
    text = io.StringIO()
    lines = [rows[0], *(row.values() for row in rows)]
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(lines)
    return text.getvalue()


def workbook(path, **sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(list(line))
    book.save(path)
    return path


def picture(path, number, side=8):
    """Noise that is brighter for an odd number."""
    pixels = np.random.default_rng(number).integers(0, 120, (side, side, 3)) + 120 * (number % 2)
    return write(path, png(pixels.astype(np.uint8)))


def scan(path, value, kind="MONOCHROME2", **tags):
    pydicom = pytest.importorskip("pydicom")
    made = pydicom.Dataset()
    made.file_meta = pydicom.dataset.FileMetaDataset()
    made.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    made.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    made.set_pixel_data(np.full((8, 8), value, np.uint16), kind, 12)
    made.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    made.save_as(path, enforce_file_format=True)


def visits(span=range(60), subject=lambda n: f"P{n % 10}", label=lambda n: "ab"[n % 2]):
    return [
        {"id": f"v{n}", "subject": subject(n), "x": n % 2 + n / 200, "label": label(n)}
        | {"split": "test" if n % 60 >= 50 else "train"}
        for n in span
    ]


def reading(**settings):
    return Reading.checked({key.replace("_", "-"): value for key, value in settings.items()})


def read(data, task="classify", **settings):
    return open_source(str(data), task, reading(**settings))


def facts(data, task="classify", **settings):
    source = read(data, task, **settings)
    columns = source.ids, source.labels, source.contents, source.subjects, source.in_test
    return sorted(zip(*columns, strict=True))


def summary(data, task="classify", **settings):
    return inspect_data(str(data), task, reading(**settings))


def warnings_of(data, task="classify", **settings):
    return "\n".join(summary(data, task, **settings)["warnings"])


def decoded(source, side=8):
    return np.concatenate(list(source.decode(np.arange(len(source.ids)), side)))
