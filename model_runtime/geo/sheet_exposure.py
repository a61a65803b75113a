"""Matches a dark or washed-out 8-bit sheet of a mosaic to the well-exposed sheets near it.

A sheet of lake, forest or field has a narrow range too, but its values continue across its seams.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.errors import RasterioIOError

from model_runtime.geo.frames import Points

MIN_GOOD_SPAN = 80
"""A sheet whose sampled values span this many levels is well exposed."""
SPAN_PERCENTILES = (0.5, 99.5)
PATCH_SIZE = 64
PATCH_FRACTIONS = (0.5, 0.1, 0.9)
SEAM_PIXELS = 4
"""The depth to which each side of a seam between abutting sheets is sampled."""
MIN_SEAM_VALUE_COUNT = 1000
MAX_SEARCH_RINGS = 4
"""How many rings of poorly exposed sheets are searched for a seam with a well-exposed one."""
MIN_GAIN = 2
MIN_LEVEL_JUMP = 25
"""The contrast must differ by `MIN_GAIN` across the seams, and the median by this many levels."""
MAX_GAIN = 12
"""A sheet with less contrast than that holds a fill or cloud."""


class SheetBalancer:
    """Fits each sheet's gain on demand, as a function of the pixels alone.

    Args:
        boxes: Each sheet's left, top, right and bottom in the mosaic's pixels (N, 4).
        find_sheets: Returns the indexes of the sheets that intersect a box, given its corners.
        read_values: Given a sheet's index and the corners of a box within it, returns the 8-bit
            values (M,) of its imagery there, without gaps.
    """

    def __init__(
        self,
        boxes: NDArray[np.float64],
        find_sheets: Callable[[Points, Points], NDArray[np.intp]],
        read_values: Callable[[int, Points, Points], NDArray[Any]],
    ) -> None:
        self._corners = boxes.reshape(-1, 2, 2).round()
        self._find_sheets = find_sheets
        self._read_values = read_values
        self._is_good: dict[int, bool] = {}
        self._stretches: dict[int, tuple[float, float] | None] = {}

    def get_stretch(self, index: int) -> tuple[float, float] | None:
        """Return the gain and offset of the sheet `index`, or None if it needs none."""
        if index not in self._stretches:
            self._stretches[index] = None if self._check_good(index) else self._fit_stretch(index)
        return self._stretches[index]

    def _check_good(self, index: int) -> bool:
        """Return whether the sheet is well exposed. For most sheets, the first patch shows it."""
        if index not in self._is_good:
            values = np.empty(0, np.uint8)
            self._is_good[index] = False
            for patch in self._iterate_patches(index, *self._corners[index]):
                values = np.concatenate([values, patch])
                if values.size and _compute_span(values) >= MIN_GOOD_SPAN:
                    self._is_good[index] = True
                    break
        return self._is_good[index]

    def _fit_stretch(self, index: int) -> tuple[float, float] | None:
        seams = self._find_nearest_seams(index)
        if not seams:
            return None
        poor_values, good_values = (
            np.concatenate([self._read_seam(*seam[::order]) for seam in seams]) for order in (1, -1)
        )
        if min(poor_values.size, good_values.size) < MIN_SEAM_VALUE_COUNT:
            return None
        gain = good_values.std() / max(poor_values.std(), 1)
        level_jump = abs(np.median(good_values) - np.median(poor_values))
        if not MIN_GAIN <= gain <= MAX_GAIN or level_jump < MIN_LEVEL_JUMP:
            return None
        return float(gain), float(good_values.mean() - gain * poor_values.mean())

    def _find_nearest_seams(self, index: int) -> list[tuple[int, int]]:
        """Return the nearest pairs of a poorly exposed sheet and an adjacent well-exposed one."""
        ring, visited = {index}, {index}
        for _ in range(MAX_SEARCH_RINGS):
            pairs = [
                (poor, other)
                for poor in sorted(ring)
                for other in self._find_sheets(*self._get_grown_corners(poor)).tolist()
            ]
            if seams := [pair for pair in pairs if self._check_good(pair[1])]:
                return seams
            ring = {other for _, other in pairs} - visited
            visited |= ring
        return []

    def _get_grown_corners(self, index: int) -> Points:
        corners: Points = self._corners[index] + [[-SEAM_PIXELS], [SEAM_PIXELS]]
        return corners

    def _read_seam(self, index: int, other_index: int) -> NDArray[Any]:
        """Return a sample of the sheet `index` within and beside the sheet `other_index`."""
        start, stop = self._get_grown_corners(other_index).clip(*self._corners[index])
        return np.concatenate([np.empty(0), *self._iterate_patches(index, start, stop)])

    def _iterate_patches(self, index: int, start: Points, stop: Points) -> Iterator[NDArray[Any]]:
        """Yield the values of up to nine readable patches from `start` to `stop`."""
        size = np.minimum(stop - start, PATCH_SIZE)
        fractions = np.array(list(product(PATCH_FRACTIONS, repeat=2)))
        corners = (start + fractions * (stop - start - size)).round()
        for corner in map(np.array, dict.fromkeys(map(tuple, corners)) if size.all() else ()):
            with suppress(RasterioIOError):
                yield self._read_values(index, corner, corner + size)


def _compute_span(values: NDArray[np.uint8]) -> int:
    """Return the range between `SPAN_PERCENTILES`. A histogram is faster than a partition."""
    counts = np.bincount(values).cumsum()
    low, high = np.searchsorted(counts, np.multiply(SPAN_PERCENTILES, values.size / 100))
    return int(high - low)
