"""The label planes of training imagery.

Land cover uses partial labels: each pixel holds a bit mask of the classes that it may belong to.
That one form covers exact masks, masks of a single class, image-level tags and pseudo-labels.
"""

from enum import IntFlag

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.uint8]
"""One label for each pixel, (H, W)."""
Mask = NDArray[np.bool_]

UNKNOWN = 255
"""The value of a binary plane at pixels that the loss ignores."""


class Cover(IntFlag):
    """Land-cover classes. Bit `i` is channel `i` of a network's cover logits."""

    BUILDING = 1
    CLOUD = 2
    WATER = 4
    TREES = 8
    GRASS = 16
    BARE = 32
    ROAD = 64
    PAVING = 128


COVER_CLASSES = tuple(str(cover.name).lower() for cover in Cover)
ANY_COVER = 255
BUILDING, CLOUD, WATER, TREES, GRASS, BARE, ROAD, PAVING = (int(cover) for cover in Cover)
"""Plain integers, which keep NumPy's arithmetic in uint8."""
CLEAR = ANY_COVER - CLOUD
GROUND = CLEAR - BUILDING


def dilate(mask: Mask, radius: int) -> Mask:
    """Grow `mask` by `radius` pixels, with a square structuring element."""
    kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
    return np.asarray(cv2.dilate(mask.view(np.uint8), kernel)).view(np.bool_)


def erode(mask: Mask, radius: int) -> Mask:
    """Shrink `mask` by `radius` pixels. The image border does not erode it."""
    return ~dilate(~mask, radius)


def remove_slivers(mask: Mask, radius: int) -> Mask:
    """Return the morphological opening, without the parts narrower than `2 * radius + 1`."""
    return dilate(erode(mask, radius), radius)


def label_components(mask: Mask) -> tuple[int, NDArray[np.int32]]:
    """Return the count of 4-connected components with the background, and their ids (H, W)."""
    count, component_ids = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    return count, np.asarray(component_ids, np.int32)
