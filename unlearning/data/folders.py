"""Image folders: a folder for each class, or `images` beside `masks`."""

import functools
from collections.abc import Sequence
from pathlib import Path

from unlearning.data import annotations
from unlearning.data.images import SUFFIXES
from unlearning.data.layout import composed, name_within, part_named, test_part_of
from unlearning.data.problems import Problem
from unlearning.data.samples import Listing, Sample, read_file
from unlearning.errors import InputError, listing
from unlearning.io.text_files import read_text

CLASS_LIST = "classes.txt"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def list_class_folders(root: Path, files: Sequence[Path]) -> Listing:
    """A sample's class is its first folder, after any `train` or `test`."""
    found, paths = Listing([]), {file: name_within(file, root).split("/") for file in files}
    parts = {
        file: part_named(path[0]) for file, path in paths.items() if is_image(file) and path[1:]
    }
    split, test = "train" in parts.values(), test_part_of(parts.values())
    skipped = [file for file, path in paths.items() if not is_image(file) and len(path) > 1 + split]
    for file in filter(is_image, files):
        name, part = "/".join(paths[file]), parts.get(file) if split else "train"
        folders = paths[file][split:-1]
        if part is None or not folders:
            where = "train/CLASS or test/CLASS" if split else "a folder named after its class"
            found.problems.append(
                Problem(f"An image in {root} has no class. Move it into {where}.", name)
            )
        elif part in ("train", test):
            found.samples.append(Sample(str(root), name, part == test, {"label": folders[0]}, file))
    labels = {sample.columns["label"] for sample in found.samples}
    parents = [p for p in root.iterdir() if p.is_dir() and part_named(p.name)] if split else [root]
    folders = [composed(p.name) for parent in parents for p in parent.iterdir() if p.is_dir()]
    for name in sorted({name for name in folders if not name.startswith((".", "__"))} - labels):
        found.warnings.append(Problem("This folder has no images, so it is no class.", name))
    if skipped:
        text = f"{len(skipped)} files are left out, since their endings are not those of images."
        found.warnings.append(Problem(text, listing((name_within(f, root) for f in skipped), 3)))
    return found


def list_mask_folders(root: Path, files: Sequence[Path]) -> Listing:
    """An image's mask has the same path with `masks` for `images`, and any ending."""

    def twin(file: Path, folder: str) -> tuple[str, ...] | None:
        path = name_within(file.with_suffix(""), root).split("/")
        place = next((n for n, name in enumerate(path[:-1]) if name.lower() == folder), None)
        return None if place is None or not is_image(file) else (*path[:place], *path[place + 1 :])

    masks = {key: file for file in files if (key := twin(file, "masks"))}
    images = {file: key for file in files if (key := twin(file, "images"))}
    if not images:
        raise InputError(f"For task=segment, {root} needs folders named images and masks.")
    parts = {
        file: next(filter(None, map(part_named, key[:-1])), "train") for file, key in images.items()
    }
    found, test = Listing([], _stated_classes(root)), test_part_of(parts.values())
    for file, key in images.items():
        sample = Sample(str(root), name_within(file, root), parts[file] == test, {}, file)
        if key not in masks:
            found.problems.append(
                sample.problem(f"An image in {root} has no mask. Add one of its name.")
            )
        elif parts[file] in ("train", test):
            sample.annotator = functools.partial(
                annotations.of_mask, functools.partial(read_file, masks[key])
            )
            found.samples.append(sample)
    return found


def _stated_classes(root: Path) -> list[str]:
    if not (root / CLASS_LIST).exists():
        return []
    lines = read_text(root / CLASS_LIST, 2**20, "It should have a name a line.").splitlines()
    return [line.strip() for line in lines if line.strip()]
