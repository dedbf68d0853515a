"""NumPy archives in MedMNIST's layout: `train_images`, `train_labels`, and so on."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.data.images.idx import MAX_BYTES
from unlearning.data.layout import split_named, test_split_of
from unlearning.data.plan import UNUSED, Plan, Use
from unlearning.data.source import Source, from_arrays
from unlearning.data.tables.records import UNUSED_VALIDATION
from unlearning.errors import InputError, listing
from unlearning.io.table import text_of
from unlearning.protocol.targets import natural_order


def read_npz(path: Path, plan: Plan) -> Source:
    arrays = arrays_in(path)
    stems = [name.removesuffix("_images") for name in arrays if name.endswith("_images")]
    splits = {split_named(stem): stem for stem in stems if f"{stem}_labels" in arrays}
    if "train" not in splits:
        raise InputError(
            f"{path} needs the arrays train_images and train_labels, as MedMNIST has them. It has: "
            f"{listing(arrays)}."
        )
    used = [splits[split] for split in ("train", test_split_of(splits)) if split in splits]
    for name in arrays:
        stem, _, content = name.rpartition("_")
        known = stem in splits.values() and content in ("images", "labels")
        why = UNUSED_VALIDATION if known else "MedMNIST has no such array"
        is_used = known and stem in used
        plan.columns[name] = Use(content.removesuffix("s")) if is_used else Use(UNUSED, why)
        if not known:
            plan.warn(f"The array {name} of {path} is left out, since {why}.")
    images = [arrays[f"{stem}_images"] for stem in used]
    labels = [arrays[f"{stem}_labels"] for stem in used]
    for stem, pixels, stem_labels in zip(used, images, labels, strict=True):
        if fault := _fault(pixels, stem_labels, images[0]):
            raise InputError(f"The {stem} split of {path} {fault}")
    names = [text_of(label) for stem_labels in labels for label in stem_labels.ravel().tolist()]
    stacked = np.concatenate(images)
    in_test = np.arange(len(names)) >= len(images[0])
    stacked = stacked.transpose(0, 3, 1, 2) if stacked.ndim == 4 else stacked
    plan.use([path], "training and test" if in_test.any() else "training")
    return replace(from_arrays(stacked, names, in_test, natural_order({*names})), plan=plan)


def _fault(pixels: NDArray[Any], labels: NDArray[Any], first: NDArray[Any]) -> str | None:
    flat = pixels.ndim == 3 or (pixels.ndim == 4 and pixels.shape[3] in (1, 3))
    if not flat or pixels.dtype != np.uint8 or pixels.shape[1:] != first.shape[1:]:
        return (
            f"has images of shape {pixels.shape} and type {pixels.dtype}. Save them as uint8, all "
            "of one size, by row, height, width and any colour. Volumes cannot be read."
        )
    if labels.size != len(pixels) or not all(map(text_of, labels.ravel().tolist())):
        return f"has labels of shape {labels.shape}. Give one class for each of its images."
    return None


def arrays_in(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError("it unpacks to more than the limit of 4 GiB")
        with np.load(path, allow_pickle=False) as stored:
            return {name.lower(): np.asarray(stored[name]) for name in stored.files}
    except Exception as error:  # zipfile and NumPy's parser raise many kinds
        raise InputError(
            f"Cannot read {path} as a NumPy archive: {error}. Save it again with numpy.savez."
        ) from None
