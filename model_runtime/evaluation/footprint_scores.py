"""Compares predicted footprints with a reference mask, by pixel and by building."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

MIN_MATCH_IOU = 0.5


class MatchCounts(NamedTuple):
    """The three counts from which F1 is computed."""

    true_positives: int
    predicted: int
    actual: int


def count_pixel_matches(
    predicted: NDArray[np.bool_], actual: NDArray[np.bool_], ignored: NDArray[np.bool_]
) -> MatchCounts:
    """Count the pixels of two (H, W) masks and of their intersection, outside `ignored`."""
    predicted = predicted & ~ignored
    actual = actual & ~ignored
    return MatchCounts(int((predicted & actual).sum()), int(predicted.sum()), int(actual.sum()))


def count_building_matches(
    predicted_labels: NDArray[np.int32],
    actual: NDArray[np.bool_],
    ignored: NDArray[np.bool_],
    min_pixel_count: float,
) -> MatchCounts:
    """Match predicted buildings one to one with reference buildings, at `MIN_MATCH_IOU`.

    Args:
        predicted_labels: (H, W), with one positive label for each footprint and 0 elsewhere.
        actual: The (H, W) reference mask. Each connected component is one building.
        ignored: (H, W) pixels that count for nothing. A footprint that lies mostly in them is
            dropped.
        min_pixel_count: Smaller components of `actual` are ignored too.
    """
    actual_labels, _ = ndimage.label(actual & ~ignored)
    is_too_small = np.bincount(actual_labels.ravel()) < min_pixel_count
    is_scored = ~ignored & ~(actual & is_too_small[actual_labels])
    intersections = np.zeros((predicted_labels.max() + 1, actual_labels.max() + 1), np.int64)
    np.add.at(intersections, (predicted_labels[is_scored], actual_labels[is_scored]), 1)
    predicted_areas = intersections.sum(axis=1)[1:]
    actual_areas = intersections.sum(axis=0)[1:]
    full_areas = np.bincount(predicted_labels.ravel())[1:]
    is_counted = 2 * predicted_areas > full_areas

    overlaps = intersections[1:, 1:][is_counted]
    unions = predicted_areas[is_counted, None] + actual_areas - overlaps
    is_match = overlaps >= MIN_MATCH_IOU * unions
    # At an IoU of exactly 0.5, one building can match two halves.
    match_count = min(is_match.any(axis=0).sum(), is_match.any(axis=1).sum())
    return MatchCounts(int(match_count), int(is_counted.sum()), int(np.count_nonzero(actual_areas)))
