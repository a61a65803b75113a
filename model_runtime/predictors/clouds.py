"""Finds the cloud and thick smoke of one date."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from model_runtime.core.tiles import TILE_SIZE, Floats
from model_runtime.predictors.grids import resample_grid

CLOUD_THRESHOLD = 0.5
MIN_PEAK_CLOUD_PROBABILITY = 0.8
"""A region above `CLOUD_THRESHOLD` is cloud only if one of its cells exceeds this."""
MIN_CLOUD_FRACTION = 0.02
"""The minimum area of a cloud, as a fraction of the tile."""
MIN_BORDER_CLOUD_FRACTION = 0.01
"""The same for a region at the tile's border, which may be the rim of a larger cloud."""
CLOUD_MARGIN_CELLS = 1

_EIGHT_NEIGHBOURS = np.ones((3, 3), bool)


def find_cloud(
    probabilities: Floats, buildings: NDArray[np.bool_], valid: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return the pixels (256, 256) that are under cloud or within its margin.

    Args:
        probabilities: The probability of cloud in each cell, (h, w).
        buildings: The same date's buildings, (256, 256). A roof is never cloud.
        valid: Where the date has data, (256, 256). The fill of a gap is never cloud.
    """
    is_eligible = resample_grid(valid & ~buildings, len(probabilities))
    labels, label_count = ndimage.label(
        (probabilities > CLOUD_THRESHOLD) & is_eligible, _EIGHT_NEIGHBOURS
    )
    min_fractions = np.full(label_count + 1, MIN_CLOUD_FRACTION)
    min_fractions[labels[[0, -1]]] = min_fractions[labels[:, [0, -1]]] = MIN_BORDER_CLOUD_FRACTION
    is_confident = np.zeros(label_count + 1, bool)
    is_confident[labels[probabilities > MIN_PEAK_CLOUD_PROBABILITY]] = True
    is_cloud = is_confident & (np.bincount(labels.ravel()) / labels.size >= min_fractions)
    is_cloud[0] = False
    cells = ndimage.maximum_filter(is_cloud[labels], 2 * CLOUD_MARGIN_CELLS + 1)
    return resample_grid(cells, TILE_SIZE)
