"""COCO JSON, with boxes or with captions."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from unlearning.data.images import annotations
from unlearning.data.images.paths import located
from unlearning.data.images.samples import Listing, Sample
from unlearning.data.layout import name_within, test_split_of
from unlearning.data.plan import Use
from unlearning.data.tables.records import UNUSED_VALIDATION, Records
from unlearning.errors import InputError
from unlearning.io.json_lines import columns_of
from unlearning.io.table import Table
from unlearning.io.text_files import read_text

MAX_BYTES = 1024 * 2**20
_OWN_FIELDS = ("id", "file_name", "width", "height")


def list_coco(
    found: Listing, files: Sequence[Path], split: Callable[[Path], str], task: str
) -> Listing | None:
    """Files that have only the other kind of annotation are passed over. None if all are."""
    field = "bbox" if task == "detect" else "caption"
    test = test_split_of(map(split, files))
    for path in files:
        if split(path) not in ("train", test):
            found.plan.leave([path], UNUSED_VALIDATION)
            continue
        try:
            fix = "Split it into several files."
            document = json.loads(read_text(path, MAX_BYTES, fix, encoding=found.reading.encoding))
            notes = document.get("annotations", ()) if isinstance(document, dict) else ()
            if any(field in note for note in notes):
                _list_file(
                    found, document, path, "train" if split(path) == "train" else "test", field
                )
            else:
                found.plan.leave([path], f"no annotation in it has a {field}", surprising=False)
        except (ValueError, RecursionError, KeyError, TypeError, AttributeError) as error:
            cause = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{path} is not valid COCO JSON: {cause}. Export it again.") from None
    return found if found.samples else None


def _list_file(
    found: Listing, document: dict[str, Any], path: Path, split: str, field: str
) -> None:
    images = document["images"]
    plan = found.plan
    notes, crowds, fault = _by_image(document, path, field)
    # COCO's own layout has annotations/instances_train2017.json for train2017/.
    inner = "", "images", path.stem.rpartition("_")[2]
    folders = [f / s for f in dict.fromkeys([path.parent, path.parent.parent]) for s in inner]
    records = Records(
        [_as_table(found, images, path)], lambda t: [split] * len(t), found.reading, plan
    )
    plan.use([path], "annotations")
    plan.columns |= {name: Use("COCO's own") for name in _OWN_FIELDS if name not in plan.columns}
    records.leave_others("a model of images takes no other fields")
    kept = ("label", "id", "subject", found.reading.partition_column)
    texts = {name: records.texts(name) for name in records.names if name in kept}
    numbers = [number for table in records.tables for number in table.numbers]
    for row, (number, written) in enumerate(zip(numbers, records.texts("path"), strict=True)):
        image = images[number - 1]
        columns = {name: cells[row] for name, cells in texts.items()}
        candidates = (located(written, folder) for folder in folders)
        file = next(filter(Path.is_file, candidates), path.parent / written)
        name = name_within(file, plan.root)
        in_test = bool(records.in_test[row])
        sample = Sample(records.place(row), name, in_test, columns, file, fault=fault)
        of_image = notes[str(image["id"])]
        crowd = crowds.get(str(image["id"]), ())
        if field == "bbox":
            sample.annotator = functools.partial(
                annotations.of_boxes,
                of_image,
                crowds=crowd if found.reading.rules.reads_all_of_coco else (),
                stated_size=(image.get("width"), image.get("height")),
            )
        else:
            sample.annotator = annotations.captioner(of_image, columns.get("label", ""))
        found.samples.append(sample)


def _as_table(found: Listing, images: list[dict[str, Any]], path: Path) -> Table:
    """An entry's `id` is only a link to its annotations, unless id-column names it."""
    reading = found.reading
    numbers = range(1, len(images) + 1)
    if not reading.rules.reads_all_of_coco:
        names = [name for name in ("subject", "label") if any(name in image for image in images)]
        columns = {name: [str(image.get(name, "")) for image in images] for name in names}
        columns["file_name"] = [image["file_name"] for image in images]
        return Table(path, columns, numbers, "entry")
    columns = columns_of(images, path)
    if not reading.path_column:
        columns = {"path": [image["file_name"] for image in images]} | columns
    if "id" not in reading.named("id"):
        del columns["id"]
    return Table(path, columns, numbers, "entry")


def _by_image(
    document: dict[str, Any], path: Path, field: str
) -> tuple[dict[str, list[Any]], dict[str, list[str]], str]:
    """The annotations, the classes of the crowds, and a fault by which any row may be wrong."""
    names = {str(one["id"]): str(one["name"]).strip() for one in document.get("categories", ())}
    notes: dict[str, list[Any]] = {str(image["id"]): [] for image in document["images"]}
    crowds: dict[str, list[str]] = {}
    repeated = len(notes) < len(document["images"])
    fault = f"Two images in {path} have the same id. Give each its own." if repeated else ""
    for number, note in enumerate(document["annotations"], 1):
        category = names.get(str(note.get("category_id")))
        image = str(note["image_id"])
        if image not in notes or (field == "bbox" and category is None):
            text = f"Annotation {number} of {path} has an image or category that is not listed."
            fault = fault or f"{text} List it, or remove the annotation."
        elif not note.get("iscrowd"):
            notes[image].append((note[field], category) if field == "bbox" else note[field])
        elif category is not None:  # a crowd is a region, not an object
            crowds.setdefault(image, []).append(category)
    return notes, crowds, fault
