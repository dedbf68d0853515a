"""What a row holds besides its image, for the tasks other than classification."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.data.images import decode_mask
from unlearning.data.source import Annotation

IGNORED = 255  # in a mask: a pixel of no class
MAX_BOXES = 500


@dataclass(frozen=True)
class Boxes:
    corners: NDArray[np.float32]  # left, top, right, bottom, as shares of the image's sides
    names: Sequence[str]


def of_boxes(boxes: Iterable[tuple[Any, str]], size: tuple[int, int]) -> Annotation:
    """From ([x, y, width, height] in pixels, class name)."""
    kept, warnings = [], []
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
    kept.sort()
    names = [name for name, _ in kept]
    found = Boxes(np.array([corners for _, corners in kept], np.float32).reshape(-1, 4), names)
    commonest = Counter(names).most_common(1)[0][0] if names else ""
    return Annotation(commonest, sorted(set(names)), _digest(kept), lambda: found, warnings)


def of_mask(read: Callable[[], bytes], size: tuple[int, int]) -> Annotation:
    """Its classes are named by their numbers."""
    mask = decode_mask(read())
    if mask.shape[::-1] != size:
        raise ValueError(
            f"its mask is {mask.shape[1]}x{mask.shape[0]}, and the image {size[0]}x{size[1]}"
        )
    pixels = np.bincount(mask.ravel(), minlength=IGNORED + 1)[:IGNORED]
    if not pixels[1:].any() and (mask == IGNORED).mean() > 0.5:
        warnings = [f"Most of its mask is {IGNORED}, which is ignored. Number the classes 0, 1, 2."]
    else:
        warnings = []
    label = int(pixels[1:].argmax()) + 1 if pixels[1:].any() else 0  # 0 tends to be the background
    shown = [str(number) for number in np.flatnonzero(pixels)]
    digest = hashlib.sha256(mask.tobytes()).hexdigest()
    return Annotation(str(label), shown, digest, lambda: decode_mask(read()), warnings)


def of_captions(captions: Iterable[Any], label: str) -> Annotation:
    texts = [" ".join(text.split()) for text in captions if isinstance(text, str) and text.strip()]
    if not texts:
        raise ValueError("it has no caption")
    return Annotation(label, [], _digest(texts), lambda: texts)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
