"""Reads a data set's images and masks."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.core.tiles import TILE_SIZE, Pixels

MAX_CACHED_IMAGES = 6000
# LEVIR-MCI marks roads with 128 and buildings with 255.
BUILDING_MASK_THRESHOLD = 192


def open_image(path: Path, mode: str | None = "RGB") -> Image.Image:
    """Decode an 8-bit image at its own size.

    Args:
        path: The image file.
        mode: The Pillow mode to convert to, or None to keep the stored values.

    Raises:
        InvalidDatasetError: The file is missing, unreadable, corrupt, or not 8-bit.
    """
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise InvalidDatasetError(
                    f"{path} has over 8 bits per band (mode={image.mode}). Save it with 8."
                )
            return image.convert(mode or image.mode)
    except FileNotFoundError as error:
        raise InvalidDatasetError(f"{path} does not exist.") from error
    except OSError as error:
        # Operating system errors have a `strerror`, and Pillow's decoding errors have none.
        cause = f"cannot be read: {error.strerror}" if error.strerror else "is a corrupt image"
        raise InvalidDatasetError(f"{path} {cause}.") from error


def read_image(path: Path) -> Pixels:
    """Return an image resized to one tile, (256, 256, 3)."""
    return np.array(open_image(path).resize((TILE_SIZE, TILE_SIZE)))


@lru_cache(maxsize=MAX_CACHED_IMAGES)
def read_cached_image(path: Path) -> Pixels:
    """Return `read_image(path)` from a cache. The array is shared: copy it before writing."""
    return read_image(path)


def read_mask(path: Path) -> NDArray[np.bool_]:
    """Return the changed buildings in a LEVIR label image, (256, 256), without roads."""
    return np.asarray(read_image(path).min(axis=2) > BUILDING_MASK_THRESHOLD)
