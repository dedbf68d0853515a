"""Decoding image and mask files. Each function raises ValueError, with the cause."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from unlearning.data.images import dicom
from unlearning.data.source import Pixels
from unlearning.data.v1.rules import CURRENT, Rules

MAX_PIXELS = 50_000_000
MAX_FILE_BYTES = 256 * 2**20
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # others may call other programs
_TURNED_ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF orientations
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels"


class Header(NamedTuple):
    size: tuple[int, int]  # width and height when upright
    frames: int = 1
    deep: bool = False  # whether it has more than 8 bits
    subject: str | None = None  # a DICOM file's PatientID
    issuer: str = ""  # of that id


def is_image(path: Path, rules: Rules = CURRENT) -> bool:
    return path.suffix.lower() in SUFFIXES or (rules.reads_dicom and dicom.is_dicom_file(path))


@contextmanager
def _opened(encoded: bytes) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(encoded), formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(_TOO_LARGE)
            yield image
    except Image.DecompressionBombError:
        raise ValueError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise ValueError(
            "it is no image, or none in JPEG, PNG, BMP, GIF, TIFF, WebP, PPM or DICOM"
        ) from None
    except (OSError, SyntaxError, EOFError) as error:
        raise ValueError(str(error)) from None


def read_header(encoded: bytes, rules: Rules = CURRENT) -> Header:
    if rules.reads_dicom and dicom.is_dicom(encoded):
        header = Header(*dicom.described(encoded))
        if header.size[0] * header.size[1] > MAX_PIXELS:
            raise ValueError(_TOO_LARGE)
        return header
    with _opened(encoded) as image:
        # Asking a PNG for its EXIF data would decode it.
        exif = image.getexif() if image.format != "PNG" or "exif" in image.info else {}
        turned = exif.get(ExifTags.Base.Orientation) in _TURNED_ON_ITS_SIDE
        size = (image.height, image.width) if turned else image.size
        deep = image.mode[0] == "I"
        # A photograph's second frame is only a preview.
        is_animated = image.format != "MPO" and getattr(image, "is_animated", False)
        several = is_animated and rules.judges_images
        return Header(size, 2 if several else 1, deep)


def image_size(encoded: bytes) -> tuple[int, int]:
    return read_header(encoded).size


def upright_rgb(encoded: bytes, bit_depth: int = 0, rules: Rules = CURRENT) -> Image.Image:
    """Its first frame. What is transparent becomes white."""
    if dicom.is_dicom(encoded):
        read_header(encoded)  # it refuses one that is too large
        return Image.fromarray(dicom.displayed(encoded, bit_depth, rules)).convert("RGB")
    with _opened(encoded) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise ValueError("its pixels are floating-point numbers of unknown range")
        if image.mode.startswith("I"):  # converting would clip 16 bits, not scale them
            shifted = np.asarray(image).clip(0) >> ((bit_depth or 16) - 8)
            image = Image.fromarray(shifted.clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        return image.convert("RGB")


def decode_image(encoded: bytes, side: int, bit_depth: int = 0, rules: Rules = CURRENT) -> Pixels:
    return stretched(upright_rgb(encoded, bit_depth, rules), side)


def stretched(image: Image.Image, side: int) -> Pixels:
    """To a square, with its channels first."""
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC)).transpose(2, 0, 1)


def decode_mask(encoded: bytes, binary: bool = False, rules: Rules = CURRENT) -> Pixels:
    """Each pixel's class number. White is class 1 if `binary`, or in a mask saved as RGB."""
    with _opened(encoded) as stored:
        mask = ImageOps.exif_transpose(stored)
        if stored.format != "JPEG" and mask.mode in ("1", "L", "P") and not binary:
            return np.asarray(mask).astype(np.uint8)
        colours = np.asarray(mask.convert("RGB"))
    white = colours.min(2) >= 128
    if binary or (rules.judges_images and (colours == 255 * white[..., None]).all()):
        return np.asarray(white, np.uint8)
    raise ValueError(
        "it must be a grey or palette PNG whose values are class numbers, unless masks=binary"
    )
