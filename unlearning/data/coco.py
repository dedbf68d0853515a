"""COCO JSON, with boxes or with captions."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unlearning.data import annotations
from unlearning.data.layout import Part, name_within
from unlearning.data.manifests import captioner, located
from unlearning.data.problems import Problem
from unlearning.data.samples import Listing, Sample
from unlearning.errors import InputError
from unlearning.io.text_files import read_text

MAX_BYTES = 1024 * 2**20


def list_coco(parts: Sequence[Part], root: Path, task: str) -> Listing:
    """Files that have only the other kind of annotation are passed over."""
    found, field = Listing([]), "bbox" if task == "detect" else "caption"
    for part in parts:
        try:
            document = json.loads(read_text(part.path, MAX_BYTES, "Split it into several files."))
            notes = document.get("annotations", ()) if isinstance(document, dict) else ()
            if any(field in note for note in notes):
                _list_file(found, document, part, root, field)
        except (ValueError, RecursionError, KeyError, TypeError, AttributeError) as error:
            cause = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"{part.path} is not valid COCO JSON: {cause}. Export it again."
            ) from None
    if not found.samples:
        raise InputError(
            f"For task={task}, {root} needs COCO JSON whose annotations have a {field}."
        )
    return found


def _list_file(
    found: Listing, document: dict[str, Any], part: Part, root: Path, field: str
) -> None:
    names = {str(one["id"]): str(one["name"]).strip() for one in document.get("categories", ())}
    notes: dict[str, list[Any]] = {str(image["id"]): [] for image in document["images"]}
    earlier_problems = len(found.problems)
    if len(notes) < len(document["images"]):
        found.problems.append(
            Problem(f"Two images in {part.path} have the same id. Give each its own.")
        )
    for number, note in enumerate(document["annotations"], 1):
        category = names.get(str(note.get("category_id")))
        if str(note["image_id"]) not in notes or (field == "bbox" and category is None):
            text = (
                f"Annotation {number} of {part.path} has an image or category that is not listed."
            )
            found.problems.append(Problem(f"{text} List it, or remove the annotation."))
        elif not note.get("iscrowd"):  # a crowd is a region, not an object
            notes[str(note["image_id"])].append(
                (note[field], category) if field == "bbox" else note[field]
            )
    beside = part.path.parent
    # COCO's own layout has annotations/instances_train2017.json for train2017/.
    inner = "", "images", part.path.stem.rpartition("_")[2]
    folders = [f / s for f in dict.fromkeys([beside, beside.parent]) for s in inner]
    for number, image in enumerate(document["images"], 1):
        candidates = (located(image["file_name"], folder) for folder in folders)
        file = next(filter(Path.is_file, candidates), beside / image["file_name"])
        columns = {name: str(image[name]).strip() for name in ("subject", "label") if name in image}
        sample = Sample(
            f"entry {number} of {part.path}", name_within(file, root), part.in_test, columns, file
        )
        sample.unusable = len(found.problems) > earlier_problems  # any row of the file may be wrong
        own = notes[str(image["id"])]
        if field == "bbox":
            sample.annotator = functools.partial(annotations.of_boxes, own)
        else:
            sample.annotator = captioner(own, columns.get("label", ""))
        found.samples.append(sample)
