"""Decoding an image file into the pixels that a model takes."""

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from unlearning.data.source import Pixels

MAX_PIXELS = 50_000_000


def decode_image(encoded: bytes, side: int) -> Pixels:
    """Upright RGB, stretched to a square. Raises ValueError for anything else."""
    try:
        with Image.open(io.BytesIO(encoded)) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # converting would clip these, not scale them
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
    except UnidentifiedImageError:
        raise ValueError("it is no image") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(str(error)) from None
    return np.asarray(image).transpose(2, 0, 1)
