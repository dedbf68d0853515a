"""What a row holds besides its image, for the tasks other than classification."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.data.images.decoding import decode_mask
from unlearning.data.reading import Reading
from unlearning.data.source import Annotation
from unlearning.io.table import text_of

IGNORED = 255  # in a mask: a pixel of no class
MAX_BOXES = 500


@dataclass(frozen=True)
class Boxes:
    corners: NDArray[np.float32]  # left, top, right, bottom, as shares of the image's sides
    names: Sequence[str]


def of_boxes(
    boxes: Sequence[tuple[Any, str]],
    size: tuple[int, int],
    crowds: Iterable[str] = (),
    stated_size: tuple[Any, Any] = (None, None),
) -> Annotation:
    """From ([x, y, width, height] in pixels, class name). A crowd shows a class without a box."""
    kept = []
    warnings = []
    for box, name in boxes:
        try:
            x, y, width, height = map(float, box)
        except (TypeError, ValueError):
            raise ValueError("a box is not four numbers [x, y, width, height]") from None
        corners = (np.array([x, y, x + width, y + height]) / (size * 2)).clip(0, 1).tolist()
        if corners[2] > corners[0] and corners[3] > corners[1]:
            kept.append((name, corners))
        else:
            shown = ", ".join(f"{value:g}" for value in (x, y, width, height))
            warnings.append(f"The box [{shown}] has no area within the image, and is left out.")
    if len(kept) > MAX_BOXES:
        raise ValueError(f"it has more than the limit of {MAX_BOXES} boxes")
    if kept and all(float(value) <= 1 for box, _ in boxes for value in box):
        warnings.append("Its boxes are no larger than a pixel. Give them in pixels, not as shares.")
    if all(stated_size) and tuple(map(text_of, stated_size)) != tuple(map(str, size)):
        warnings.append(
            "Its stated width and height are not those of the upright image, to which boxes refer. "
            "Was it turned or resized after it was annotated?"
        )
    kept.sort()
    names = [name for name, _ in kept]
    found = Boxes(np.array([corners for _, corners in kept], np.float32).reshape(-1, 4), names)
    commonest = Counter(names).most_common(1)[0][0] if names else ""
    unboxed = sorted({*crowds} - {*names})
    digest = _digest([*kept, *unboxed])
    return Annotation(commonest, sorted({*names, *unboxed}), digest, lambda: found, warnings)


def of_objects(cell: Any, names: Sequence[str]) -> Callable[[tuple[int, int]], Annotation]:
    """For Hugging Face's `objects`: a list of objects, or one object of lists."""

    def annotation(size: tuple[int, int]) -> Annotation:
        try:
            if isinstance(cell, dict):
                classes = cell["category"] if "category" in cell else cell["categories"]
                pairs = list(zip(cell["bbox"] or (), classes or (), strict=True))
            else:
                pairs = [(one["bbox"], one["category"]) for one in cell or ()]
        except (KeyError, TypeError, ValueError):
            raise ValueError("objects must hold a bbox and a category for each box") from None
        return of_boxes(
            [(box, class_named(text_of(category), names)) for box, category in pairs], size
        )

    return annotation


def class_named(label: str, names: Sequence[str]) -> str:
    return names[int(label)] if label.isdecimal() and int(label) < len(names) else label


def of_mask(read: Callable[[], bytes], reading: Reading, size: tuple[int, int]) -> Annotation:
    """Its classes are named by their numbers."""

    def load() -> NDArray[Any]:
        return decode_mask(read(), reading.masks == "binary", reading.rules)

    if (mask := load()).shape[::-1] != size:
        raise ValueError(
            f"its mask is {mask.shape[1]}x{mask.shape[0]}, and the image {size[0]}x{size[1]}"
        )
    *_, white = counts = np.bincount(mask.ravel(), minlength=IGNORED + 1)
    pixels = counts[:IGNORED]
    warnings = []
    if not pixels[1:].any() and white > mask.size / 2:
        warnings = [f"Most of its mask is {IGNORED}, which is ignored. Should masks=binary be set?"]
    label = int(pixels[1:].argmax()) + 1 if pixels[1:].any() else 0  # 0 tends to be the background
    shown = [str(number) for number in np.flatnonzero(pixels)]
    digest = hashlib.sha256(mask.tobytes()).hexdigest()
    return Annotation(str(label), shown, digest, load, warnings, has_white=bool(white))


def captioner(captions: Iterable[Any], label: str) -> Callable[[tuple[int, int]], Annotation]:
    return lambda _: of_captions(captions, label)


def of_captions(captions: Iterable[Any], label: str) -> Annotation:
    texts = [" ".join(text.split()) for text in captions if isinstance(text, str) and text.strip()]
    if not texts:
        raise ValueError("it has no caption")
    return Annotation(label, [], _digest(texts), lambda: texts)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
