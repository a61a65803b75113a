"""Compares tiles by orientation correlation, at a quarter of their resolution.

Only the direction of each gradient counts, so light, haze and contrast have little effect.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from model_runtime.core.batches import Offset
from model_runtime.core.tiles import TILE_SIZE, Floats, Pixels

DECIMATION = 4
"""The side of a cell, in grid pixels. Finer detail differs between sensors."""

CELL_COUNT = TILE_SIZE // DECIMATION
LOCAL_RADIUS_PIXELS = 64
WIDE_RADIUS_PIXELS = 320

MIN_VALID_FRACTION = 0.1
"""A tile with a smaller fraction of valid cells is not correlated."""

DOUBLE_ANGLE_WEIGHT = 0.6
"""The weight of the doubled angle, which also matches edges whose contrast is reversed."""

MIN_CORNER_RESPONSE = 20
"""In grey levels. Buildings and trees exceed it; fields, roads, water and cloud do not."""

MIN_EDGE_GRADIENT = 20
MIN_EDGE_CELLS = 16
"""A tile with fewer cells above that gradient is featureless: it has not even a small building."""

Vectors = NDArray[np.complex64]
"""One two-dimensional vector for each cell: (..., rows, columns)."""

_LOCAL_RADIUS = LOCAL_RADIUS_PIXELS // DECIMATION
_LOCAL_LAGS = np.arange(-_LOCAL_RADIUS, _LOCAL_RADIUS + 1)
_CELL_WEIGHTS = np.full(DECIMATION * 3, 1 / (3 * DECIMATION**2), np.float32)
# Row N evaluates an inverse DFT at a lag of N - LOCAL_RADIUS_PIXELS - DECIMATION grid pixels.
_PIXEL_LAGS = np.arange(-LOCAL_RADIUS_PIXELS - DECIMATION, LOCAL_RADIUS_PIXELS + DECIMATION + 1)
_INVERSE_DFT = np.exp(
    2j * np.pi * np.outer(_PIXEL_LAGS / DECIMATION, fft.fftfreq(CELL_COUNT))
).astype(np.complex64)


class Peak(NamedTuple):
    """A correlation peak, with its height in standard deviations of the surface."""

    offset: Offset
    score: float


class Thumbnail:
    """The luminance gradients of one tile on one date.

    Args:
        pixels: The tile, (256, 256, 3).
        valid: Its validity mask, (256, 256).

    Attributes:
        gradients: Zero on the border and beside gaps, whose edges would correlate.
        orientations: The gradients, scaled to nearly unit length.
        has_data: Whether at least `MIN_VALID_FRACTION` of the cells have a gradient.
    """

    def __init__(self, pixels: Pixels, valid: NDArray[np.bool_]) -> None:
        row_sums = pixels.reshape(CELL_COUNT, DECIMATION, -1).sum(axis=1, dtype=np.uint16)
        grey = row_sums.astype(np.float32).reshape(CELL_COUNT**2, -1) @ _CELL_WEIGHTS
        grey = grey.reshape(CELL_COUNT, CELL_COUNT)
        self.gradients: Vectors = np.zeros(grey.shape, np.complex64)
        self.gradients.real[1:-1, 1:-1] = grey[1:-1, 2:] - grey[1:-1, :-2]
        self.gradients.imag[1:-1, 1:-1] = grey[2:, 1:-1] - grey[:-2, 1:-1]
        self.has_data = True
        if not valid.all():
            valid_rows = valid.reshape(CELL_COUNT, DECIMATION, -1).all(axis=1)
            valid_cells = valid_rows.reshape(CELL_COUNT, -1, DECIMATION).all(axis=2)
            valid_cells = ndimage.binary_erosion(valid_cells)
            self.gradients *= valid_cells
            self.has_data = bool(valid_cells.mean() >= MIN_VALID_FRACTION)
        self.orientations: Vectors = self.gradients * (1 / (np.abs(self.gradients) + 1))

    @cached_property
    def has_features(self) -> bool:
        """Whether the tile has at least `MIN_EDGE_CELLS` edge cells."""
        return int(np.count_nonzero(np.abs(self.gradients) > MIN_EDGE_GRADIENT)) >= MIN_EDGE_CELLS

    @property
    def corner_fraction(self) -> float:
        """The fraction of cells whose Shi-Tomasi response exceeds `MIN_CORNER_RESPONSE`."""
        squares = self.gradients**2
        trace = ndimage.uniform_filter(np.abs(squares), 3)
        anisotropy = np.abs(ndimage.uniform_filter(squares, 3))
        return float(np.mean((trace - anisotropy) / 2 > MIN_CORNER_RESPONSE**2))


@dataclass(frozen=True)
class Correlation:
    """The correlation of two tiles, at offsets up to `LOCAL_RADIUS_PIXELS`.

    Attributes:
        cross_power: The whitened cross-power spectrum.
        scores: The score at each lag in cells, with zero lag at the centre.
    """

    cross_power: Vectors
    scores: Floats

    @classmethod
    def from_thumbnails(cls, reference: Thumbnail, moving: Thumbnail) -> "Correlation":
        """Correlate two tiles. An offset is a position in `moving` minus that in `reference`."""
        cross_power = _compute_cross_power(reference.orientations, moving.orientations)
        surface = fft.ifft2(cross_power).real.take(_LOCAL_LAGS, 0).take(_LOCAL_LAGS, 1)
        surface -= surface.mean()
        # The mean absolute deviation is less inflated by a peak than the standard deviation.
        deviation = np.abs(surface).mean() * np.float32(np.sqrt(np.pi / 2))
        return cls(cross_power, surface / (deviation + 1e-9))

    def find_peak(self, radius_pixels: int = LOCAL_RADIUS_PIXELS) -> Peak:
        """Return the highest peak within `radius_pixels` of zero, to the nearest grid pixel."""
        margin = _LOCAL_RADIUS - radius_pixels // DECIMATION
        scores = self.scores[margin : len(self.scores) - margin, margin : len(self.scores) - margin]
        row, col = divmod(int(scores.argmax()), len(scores))
        rows, cols = (
            slice((index + margin) * DECIMATION + 1, (index + margin + 2) * DECIMATION)
            for index in (row, col)
        )
        upsampled = (_INVERSE_DFT[rows] @ self.cross_power @ _INVERSE_DFT[cols].T).real
        fine_row, fine_col = divmod(int(upsampled.argmax()), len(upsampled))
        offset = int(_PIXEL_LAGS[cols][fine_col]), int(_PIXEL_LAGS[rows][fine_row])
        return Peak(offset, float(scores[row, col]))

    def find_second_peak(self) -> Peak:
        """Return the highest peak over two cells away from the first, to the nearest cell."""
        scores = self.scores.copy()
        row, col = divmod(int(scores.argmax()), len(scores))
        scores[max(row - 2, 0) : row + 3, max(col - 2, 0) : col + 3] = 0
        return _find_cell_peak(scores)


def find_pooled_peak(surfaces: Sequence[Floats], radius_pixels: int) -> Peak:
    """Return the highest peak within `radius_pixels` of the sum of several `Correlation.scores`."""
    is_near = np.abs(_LOCAL_LAGS) * DECIMATION <= radius_pixels
    pooled = np.sum(surfaces, axis=0)[is_near][:, is_near] / np.sqrt(len(surfaces))
    return _find_cell_peak(pooled)


def get_score(scores: Floats, offset: Offset) -> float:
    """Return the value of `Correlation.scores` at the lag that is nearest to `offset`."""
    col, row = (
        min(max(round(pixels / DECIMATION) + _LOCAL_RADIUS, 0), 2 * _LOCAL_RADIUS)
        for pixels in offset
    )
    return float(scores[row, col])


def search_wide_offset(reference: Thumbnail, surroundings: list[list[Thumbnail]]) -> Offset:
    """Return the best offset up to `WIDE_RADIUS_PIXELS`, significant or not.

    Args:
        reference: The tile to find.
        surroundings: The 3 x 3 tiles of the other date, centred on the same position.
    """
    moving = np.block([[tile.orientations for tile in row] for row in surroundings])
    padded = np.zeros_like(moving)
    padded[CELL_COUNT:-CELL_COUNT, CELL_COUNT:-CELL_COUNT] = reference.orientations
    surface = fft.ifft2(_compute_cross_power(padded, moving), overwrite_x=True)
    radius = WIDE_RADIUS_PIXELS // DECIMATION
    lags = np.arange(-radius, radius + 1)
    return _find_cell_peak(surface.real[lags][:, lags]).offset


def compute_agreement(reference: Thumbnail, moving: Thumbnail, offset: Offset = (0, 0)) -> Floats:
    """Return the cosine between the gradients in each cell, or 0 where either has none.

    Args:
        reference: The tile whose cells the result has.
        moving: The other date.
        offset: A small offset of `moving`, which is rounded to cells.
    """
    orientations = moving.orientations
    if any(lags := [-round(pixels / DECIMATION) for pixels in offset[::-1]]):
        orientations = np.roll(orientations, lags, (0, 1))
    return (orientations * reference.orientations.conj()).real


def _find_cell_peak(scores: Floats) -> Peak:
    """Return the maximum of a square surface with zero lag at its centre."""
    row, col = divmod(int(scores.argmax()), len(scores))
    radius = len(scores) // 2
    return Peak(((col - radius) * DECIMATION, (row - radius) * DECIMATION), float(scores[row, col]))


def _compute_cross_power(reference: Vectors, moving: Vectors) -> Vectors:
    features = np.empty((4, *reference.shape), np.complex64)
    features[0], features[1] = reference, moving
    np.square(features[:2], out=features[2:])
    spectra = fft.fft2(features, overwrite_x=True)
    single, double = spectra[1::2] * spectra[::2].conj()
    cross_power: Vectors = single + DOUBLE_ANGLE_WEIGHT * double
    cross_power[0, 0] = 0
    # Partial whitening suppresses roads and furrows, which match at any offset along them.
    cross_power *= 1 / np.sqrt(np.abs(cross_power) + 1e-6)
    return cross_power
