"""Detects a seamline within a tile, and composes the tile from a correction for each side."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from model_runtime.core.tiles import Floats, Pixels
from model_runtime.geo.correlation import (
    CELL_COUNT,
    DECIMATION,
    Peak,
    Thumbnail,
    compute_agreement,
)

TileImage = tuple[Pixels, NDArray[np.bool_]]
"""One date's pixels (256, 256, 3) and validity mask (256, 256)."""

SIDES = ((0, -1), (-1, 0), (0, 1), (1, 0))
"""The steps to the tiles above, left, below and right: the order in which `np.rot90` turns."""

MIN_SECOND_SCORE = 4
MIN_STRIP_GAIN_SCORE = 3
"""A side is doubtful if a second peak with that score agrees this much better along it."""

MIN_TILE_AGREEMENT = 0.2
MAX_STRIP_AGREEMENT_RATIO = 0.3
MIN_STRIP_CONTRAST_RATIO = 0.5
"""A side is also doubtful if, relative to the tile, it lacks agreement but not contrast."""

# In cells. The fine scale locates a seamline, and the coarse one decides where evidence is weak.
FINE_SIGMA = 3
COARSE_SIGMA = 10
COARSE_WEIGHT = 2
MAX_PRIOR = 0.2
"""The limit of the coarse term, so that it cannot outweigh a narrow strip that agrees well."""

MIN_GAIN_SCORE = 3
"""The standard deviations by which a candidate must agree better in the cells that it takes."""

AGREEMENT_DEVIATION = 1.2
"""The effective standard deviation of one cell's difference in agreement, for unrelated ground."""

MIN_CONFIRMED_AGREEMENT = 0.15


def _create_strip_weights() -> Floats:
    """Return weights (3 strips, 4 sides, cells) for each half of an edge, and a wider strip."""
    masks = np.zeros((3, CELL_COUNT, CELL_COUNT), np.float32)
    half, depth = CELL_COUNT // 2, CELL_COUNT // 8
    masks[0, :depth, :half] = masks[1, :depth, half:] = masks[2, : 2 * depth] = 1
    masks /= masks.sum(axis=(1, 2), keepdims=True)
    turned = [np.rot90(masks, turn_count, (1, 2)) for turn_count in range(len(SIDES))]
    return np.stack(turned, axis=1).reshape(len(masks), len(SIDES), -1)


_STRIP_WEIGHTS = _create_strip_weights()
_STRIP_DEVIATIONS = AGREEMENT_DEVIATION * np.linalg.norm(_STRIP_WEIGHTS, axis=2)


def find_doubtful_sides(
    reference: Thumbnail, moving: Thumbnail, peak: Peak, second_peak: Peak
) -> tuple[tuple[int, int], ...]:
    """Return the `SIDES` along which a tile may have another offset than `peak`."""
    agreement = compute_agreement(reference, moving, peak.offset).ravel()
    strip_agreements = _STRIP_WEIGHTS @ agreement
    tile_agreement = agreement.mean()
    is_doubtful = strip_agreements < MAX_STRIP_AGREEMENT_RATIO * tile_agreement
    is_doubtful &= tile_agreement >= MIN_TILE_AGREEMENT
    if is_doubtful.any():
        for tile in (reference, moving):
            contrast = np.abs(tile.gradients).ravel()
            is_doubtful &= _STRIP_WEIGHTS @ contrast > MIN_STRIP_CONTRAST_RATIO * contrast.mean()
    if second_peak.score >= MIN_SECOND_SCORE:
        second_agreement = compute_agreement(reference, moving, second_peak.offset).ravel()
        # In a gap, any offset that reaches a repeated pattern would agree better.
        gains = _STRIP_WEIGHTS @ ((second_agreement - agreement) * (moving.gradients.ravel() != 0))
        is_doubtful |= gains > MIN_STRIP_GAIN_SCORE * _STRIP_DEVIATIONS
    return tuple(compress(SIDES, is_doubtful.any(axis=0)))


def assign_cells(agreements: Sequence[Floats]) -> NDArray[np.intp]:
    """Return the index of each cell's candidate, given each candidate's `compute_agreement`.

    The first candidate is the default: another takes cells only where it is significantly better.
    """
    labels = np.zeros(agreements[0].shape, np.intp)
    current = agreements[0]
    for index, agreement in enumerate(agreements[1:], 1):
        gain = agreement - current
        prior = COARSE_WEIGHT * ndimage.gaussian_filter(gain, COARSE_SIGMA)
        smoothed = ndimage.gaussian_filter(gain, FINE_SIGMA) + prior.clip(-MAX_PRIOR, MAX_PRIOR)
        components, _ = ndimage.label(smoothed > 0)
        sums = np.bincount(components.ravel(), gain.ravel())
        deviations = AGREEMENT_DEVIATION * np.sqrt(np.bincount(components.ravel()))
        is_taken = (sums > MIN_GAIN_SCORE * deviations)[components] & (components > 0)
        labels[is_taken] = index
        current = np.where(is_taken, agreement, current)
    return labels


def compose_tile(images: Sequence[TileImage], labels: NDArray[np.intp]) -> TileImage:
    """Return the tile that takes each cell from the image that `labels` gives for it."""
    pixels, valid = images[0][0].copy(), images[0][1].copy()
    for index in np.unique(labels[labels > 0]):
        mask = _expand_cells(labels == index)
        np.copyto(pixels, images[index][0], where=mask[..., None])
        np.copyto(valid, images[index][1], where=mask)
    return pixels, valid


def find_confirmed_pixels(
    agreements: Sequence[Floats], labels: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Return the mask (256, 256) of the pixels around which the assigned candidate agrees."""
    smoothed = ndimage.gaussian_filter(np.choose(labels, agreements), FINE_SIGMA)
    threshold = max(MIN_CONFIRMED_AGREEMENT, smoothed.max() / 2)
    return _expand_cells(ndimage.binary_opening(smoothed > threshold, iterations=FINE_SIGMA))


def _expand_cells(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return mask.repeat(DECIMATION, axis=0).repeat(DECIMATION, axis=1)
