"""Binary morphology with square elements. Shifted slices are much faster here than SciPy."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Return the pixels within `radius` of `mask` (H, W), on both axes."""
    dilated = mask.copy()
    for _ in range(radius):
        for view in (dilated, dilated.T):
            view[1:] |= view[:-1].copy("K")
            view[:-1] |= view[1:].copy("K")
    return dilated


def has_block(mask: Mask, size: int) -> bool:
    """Return whether `mask` is true on `size` consecutive indexes of every axis at once."""
    for _ in range(mask.ndim):
        length = 1
        while length < size:
            step = min(length, size - length)
            mask = mask[step:] & mask[:-step]
            length += step
        mask = mask.T
    return bool(mask.any())
