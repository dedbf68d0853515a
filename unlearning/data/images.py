"""Decoding image and mask files. Each function raises ValueError, with the cause."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from unlearning.data.source import Pixels

MAX_PIXELS = 50_000_000
MAX_FILE_BYTES = 256 * 2**20
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # others may call other programs
_TURNED_ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF orientations


@contextmanager
def _opened(encoded: bytes) -> Iterator[Image.Image]:
    too_large = ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(encoded), formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise ValueError(
            "it is no image, or none in JPEG, PNG, BMP, GIF, TIFF, WebP or PPM"
        ) from None
    except (OSError, SyntaxError, EOFError) as error:
        raise ValueError(str(error)) from None


def image_size(encoded: bytes) -> tuple[int, int]:
    """Width and height when upright, from the header alone."""
    with _opened(encoded) as image:
        # Asking a PNG for its EXIF data would decode it.
        exif = image.getexif() if image.format != "PNG" or "exif" in image.info else {}
        turned = exif.get(ExifTags.Base.Orientation) in _TURNED_ON_ITS_SIDE
        return (image.height, image.width) if turned else image.size


def upright_rgb(encoded: bytes) -> Image.Image:
    """What is transparent becomes white."""
    with _opened(encoded) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise ValueError("its pixels are floating-point numbers of unknown range")
        if image.mode.startswith("I"):  # converting would clip 16 bits, not scale them
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        return image.convert("RGB")


def decode_image(encoded: bytes, side: int) -> Pixels:
    """Stretched to a square."""
    square = upright_rgb(encoded).resize((side, side), Image.Resampling.BICUBIC)
    return np.asarray(square).transpose(2, 0, 1)


def decode_mask(encoded: bytes) -> Pixels:
    """Each pixel's class number."""
    with _opened(encoded) as mask:
        if mask.format == "JPEG" or mask.mode not in ("1", "L", "P"):
            raise ValueError("it must be a grey or palette PNG whose values are class numbers")
        return np.asarray(ImageOps.exif_transpose(mask)).astype(np.uint8)
