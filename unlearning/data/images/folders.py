"""Image folders: a folder for each class, or `images` beside `masks`."""

import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from unlearning.data.images import annotations
from unlearning.data.images.samples import Listing, Sample, read_file
from unlearning.data.layout import (
    Place,
    is_visible,
    name_within,
    places_of,
    split_named,
    test_split_of,
)
from unlearning.data.tables.records import UNUSED_VALIDATION
from unlearning.errors import InputError, listing
from unlearning.io.problems import Problem, with_count
from unlearning.io.text_files import read_text
from unlearning.spelling import composed

CLASS_LIST = "classes.txt"


Placing = Callable[[Collection[Path], Path], dict[Path, Place]]


def list_class_folders(
    found: Listing, images: Sequence[Path], placing: Placing = places_of
) -> Listing:
    """A sample's class is its first folder, after any `train` or `test`."""
    plan = found.plan
    root = found.plan.root
    places = placing({file.parent for file in images}, root)
    named = {place.split for place in places.values()}
    is_split = "train" in named
    test = test_split_of(named)
    homeless = []
    unused = []
    for file in images:
        (split, folders) = places[file.parent]
        name = name_within(file, root)
        if not folders or (is_split and split is None):
            homeless.append(name)
        elif split in (None, "train", test):
            found.samples.append(
                Sample(str(root), name, split == test, {"label": folders[0]}, file)
            )
        else:
            unused.append(file)
    plan.leave(unused, UNUSED_VALIDATION)
    if homeless:
        where = "train/CLASS or test/CLASS" if is_split else "a folder named after its class"
        text = f"An image in {root} has no class. Move it into {where}, or add a list of paths."
        found.problems.append(Problem(with_count(text, len(homeless)), listing(homeless, 5)))
    labels = {sample.columns["label"] for sample in found.samples}
    if doubtful := sorted(filter(split_named, labels)):
        plan.warn(
            f"The folder {listing(doubtful)} is taken as a class. To make it a split, have only "
            "train/CLASS and test/CLASS."
        )
    parents = (
        [p for p in root.iterdir() if p.is_dir() and split_named(p.name)] if is_split else [root]
    )
    inner = [composed(p.name) for parent in parents for p in parent.iterdir() if p.is_dir()]
    for name in sorted({*filter(is_visible, inner)} - labels):
        plan.warn("This folder has no images, so it is no class.", name)
    return found


def list_mask_folders(found: Listing, files: Sequence[Path]) -> Listing:
    """An image's mask has the same path with `masks` for `images`, and any ending."""
    root = found.plan.root

    def twin(file: Path, folder: str) -> tuple[str, ...] | None:
        path = name_within(file.with_suffix(""), root).split("/")
        place = next((n for n, name in enumerate(path[:-1]) if name.lower() == folder), None)
        return None if place is None else (*path[:place], *path[place + 1 :])

    masks = {key: file for file in files if (key := twin(file, "masks"))}
    images = {file: key for file in files if (key := twin(file, "images"))}
    if not images:
        raise InputError(f"For task=segment, {root} needs folders named images and masks.")
    splits = {
        file: next(filter(None, map(split_named, key[:-1])), "train")
        for file, key in images.items()
    }
    found.classes = _stated_classes(found)
    test = test_split_of(splits.values())
    if lone := [name_within(file, root) for file, key in images.items() if key not in masks]:
        text = f"An image in {root} has no mask. Add one of its name."
        found.problems.append(Problem(with_count(text, len(lone)), listing(lone, 5)))
    unused = []
    for file, key in images.items():
        if key in masks and splits[file] in ("train", test):
            sample = Sample(str(root), name_within(file, root), splits[file] == test, {}, file)
            add_mask(found, sample, masks[key])
            found.samples.append(sample)
        elif key in masks:
            unused += [file, masks[key]]
    found.plan.leave(unused, UNUSED_VALIDATION)
    return found


def add_mask(found: Listing, sample: Sample, mask: Path) -> None:
    found.masks.append(mask)
    read = functools.partial(read_file, mask)
    sample.annotator = functools.partial(annotations.of_mask, read, found.reading)


def _stated_classes(found: Listing) -> list[str]:
    if not (path := found.plan.root / CLASS_LIST).exists():
        return []
    found.plan.use([path], "class names")
    text = read_text(path, 2**20, "It should have a name a line.", encoding=found.reading.encoding)
    return [line.strip() for line in text.splitlines() if line.strip()]
