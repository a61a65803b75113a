"""Fits each date's contrast stretch to the textured ground that the dates share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from model_runtime.core.tiles import TILE_SIZE, Pixels
from model_runtime.geo.morphology import Mask

PATCH_SIZE = 128
CELL_SIZE = 32
CELLS_PER_SIDE = PATCH_SIZE // CELL_SIZE
CELLS_PER_TILE = (TILE_SIZE // CELL_SIZE) ** 2

# These percentiles of the ground take these 8-bit values, as in typical aerial photographs.
STRETCH_PERCENTILES = (1, 99)
STRETCH_RANGE = (25, 225)
MAX_8_BIT_GAIN = 12
MIN_8_BIT_SPANS = {1: 48, 6: 80}
"""The range below which 8-bit values are stretched, by the sample's area in tiles.

A few tiles of a good image often show nothing but a field, so they need a narrower range.
"""
MIN_HAZE_LOW = 100
MIN_HAZY_SPANS = {1: 48, 6: 128}
"""These replace `MIN_8_BIT_SPANS` if no ground is darker than `MIN_HAZE_LOW`."""
MIN_8_BIT_HIGH = 64
MIN_SAND_RED_EXCESS = 16
"""The median of red minus blue. Desert exceeds it; a compressed range compresses colour too."""
MEDIAN_LIMITS = (24, 232)
"""A median that stays outside this range is moved to `GAMMA_MEDIANS` by gamma correction."""
GAMMA_MEDIANS = (85, 150)
MIN_RANGE_OVERLAP = 0.4
"""Dates whose value ranges have this intersection over union get one stretch."""

MIN_RELATIVE_TEXTURE = 0.2
"""Water has less than this fraction of the texture of the most textured cells."""
MIN_TEXTURE_TO_BRIGHTNESS = 0.012
"""Cloud has less texture than this, relative to its brightness above the darkest cells."""
MAX_RATIO_TO_MEDIAN = 4
"""Beyond 8 bits, values of this many times the median are cloud or glint."""
MIN_SHARED_CELLS = 16

GOOD_8_BIT_SPAN = 90
GOOD_8_BIT_MEDIANS = (40, 215)
MIN_CONCLUSIVE_CELLS = 6 * CELLS_PER_TILE
MIN_LAND_CONTRAST = 0.03
"""A cell's standard deviation over its mean. A sample of water alone is below it."""


class Stretch(msgspec.Struct, frozen=True):
    """A raster's conversion to 8 bits, and the levels that identify its fills.

    Attributes:
        median: The median value of the ground.
        white: The value of pure white.
        gain: The factor of the linear part.
        offset: The 8-bit value that the linear part gives to 0.
        gamma: The exponent that follows it.
        color_cast: The excess of haze in each band, which is subtracted first. Empty without haze.
    """

    median: float
    white: float
    gain: float = 1.0
    offset: float = 0.0
    gamma: float = 1.0
    color_cast: tuple[float, ...] = ()

    @property
    def is_identity(self) -> bool:
        """Whether 8-bit values stay as they are."""
        return (self.gain, self.offset, self.gamma) == (1, 0, 1)

    def convert_values(self, values: NDArray[Any]) -> Pixels:
        """Return finite `values` (..., B, H, W) as 8-bit values."""
        offsets = self.offset - self.gain * np.array(self.color_cast or [0], np.float32)
        scaled = (values.astype(np.float32) * self.gain + offsets[:, None, None]).clip(0, 255)
        if self.gamma != 1:
            scaled = 255 * (scaled / 255) ** self.gamma
        converted: Pixels = scaled.round().astype(np.uint8)
        return converted


@dataclass(frozen=True)
class Sample:
    """Patches of one raster.

    Attributes:
        values: The raster's values (N, B, `PATCH_SIZE`, `PATCH_SIZE`), 0 where invalid.
        valid: Their validity (N, `PATCH_SIZE`, `PATCH_SIZE`).
    """

    values: NDArray[Any]
    valid: Mask

    @property
    def is_8_bit(self) -> bool:
        """Whether the values are unsigned bytes."""
        return bool(self.values.dtype == np.uint8)

    @cached_property
    def white(self) -> float:
        """The value of pure white: the sample's maximum if that ends a usual range."""
        maximum = float(self.values.max(initial=0))
        is_float = self.values.dtype.kind == "f"
        if maximum in (255, 1023, 2047, 4095, 16383, 65535) or (is_float and maximum == 1):
            return maximum
        return float((np.finfo(np.float32) if is_float else np.iinfo(self.values.dtype)).max)

    @cached_property
    def gray(self) -> NDArray[np.float32]:
        """The mean (N, 64, 64) of the bands over blocks of 2 x 2 pixels."""
        return bin_pixels(self.values.sum(axis=1, dtype=np.float32) / self.values.shape[1])

    @cached_property
    def is_imagery(self) -> Mask:
        """The cells (N, 4, 4) that neither hold nor adjoin a gap or a black or white fill."""
        blocks = bin_pixels(bin_pixels(self.gray))
        noise_level = 4 if self.is_8_bit else 0
        levels = blocks[(blocks > noise_level) & (blocks < self.white - noise_level)]
        level = np.median(levels) if levels.size else 0
        margin = 0.1 * min(level, self.white - level)
        is_fill = (np.abs(blocks) <= 0.12 * level) | (blocks >= self.white - margin)
        if not self.is_8_bit:
            is_fill &= (np.abs(blocks) <= 0.02 * level) | (blocks > level)
        is_gap = ~self.valid[:, 4::8, 4::8]
        return ~_dilate_cells(split_cells(is_fill | is_gap).mean(axis=-1) > 0.1)

    @cached_property
    def is_ground(self) -> Mask:
        """The cells (N, 4, 4) of imagery that are neither smooth cloud nor open water."""
        if not self.is_imagery.any():
            return self.is_imagery
        cells = split_cells(self.gray).reshape(*self.is_imagery.shape, CELL_SIZE // 2, -1)
        # Second differences ignore the gradients at a cloud's edge.
        curvatures = [np.abs(np.diff(cells, 2, axis)).mean(axis=(3, 4)) for axis in (3, 4)]
        texture = np.mean(curvatures, axis=0) / 2
        brightness = cells.mean(axis=(3, 4))
        brightness -= np.percentile(cells[self.is_imagery].min(axis=(1, 2)), 2)
        is_cloud = texture < MIN_TEXTURE_TO_BRIGHTNESS * brightness
        is_candidate = self.is_imagery & ~is_cloud
        if not is_candidate.any():
            return self.is_imagery
        limit = MIN_RELATIVE_TEXTURE * np.percentile(texture[is_candidate], 97)
        is_ground: Mask = is_candidate & (texture >= limit)
        is_clear = is_ground & ~_dilate_cells(is_cloud)
        return is_clear if is_clear.sum() >= MIN_SHARED_CELLS else is_ground

    @cached_property
    def ground_percentiles(self) -> list[float]:
        """The 0.5th, 50th and 99.5th percentiles of the ground, or NaN without any."""
        values = self.select_values(self.is_ground)
        percentiles = np.percentile(values if values.size else np.nan, (0.5, 50, 99.5))
        return [float(percentile) for percentile in percentiles]

    @cached_property
    def is_sand(self) -> bool:
        """Whether the ground is bright and reddish in 8 bits, so that a narrow range is natural."""
        if not self._lacks_dark_ground:
            return False
        bands = self._select_bands(self.is_ground)
        return bool(np.median(bands[0].astype(np.int16) - bands[-1]) >= MIN_SAND_RED_EXCESS)

    @cached_property
    def color_cast(self) -> tuple[float, ...]:
        """By how much each band's darkest ground exceeds that of the darkest band, under haze."""
        if not self._lacks_dark_ground or self.is_sand:
            return ()
        lows = np.percentile(self._select_bands(self.is_ground), STRETCH_PERCENTILES[0], axis=1)
        return tuple((lows - lows.min()).round().tolist())

    @property
    def _lacks_dark_ground(self) -> bool:
        return self.is_8_bit and self.ground_percentiles[0] >= MIN_HAZE_LOW

    def _select_bands(self, cells: Mask) -> NDArray[Any]:
        """Return a subsample (B, M) of the pixels in `cells`, without pure black and white."""
        values = split_cells(self.values[..., ::4, ::4]).swapaxes(0, 1)[:, cells]
        return values[:, ~((values == 0).all(axis=0) | (values == self.white).all(axis=0))]

    def select_values(self, cells: Mask, color_cast: Sequence[float] = ()) -> NDArray[Any]:
        """Return a flat subsample of the values in `cells`, less each band's `color_cast`."""
        values = self._select_bands(cells)
        if color_cast:
            values = values - np.reshape(color_cast, (-1, 1))
        if values.size and not self.is_8_bit and (median := np.median(values)) > 0:
            values = values[values < MAX_RATIO_TO_MEDIAN * median]
        return np.ravel(values)


def bin_pixels(images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the means over blocks of 2 x 2 pixels of the last two axes."""
    rows = images[..., ::2, :] + images[..., 1::2, :]
    return np.asarray((rows[..., ::2] + rows[..., 1::2]) / 4, np.float32)


def split_cells(patches: NDArray[Any]) -> NDArray[Any]:
    """Reshape square patches (..., S, S) to the pixels of their cells (..., 4, 4, S * S / 16)."""
    side = patches.shape[-1] // CELLS_PER_SIDE
    cells = patches.reshape(*patches.shape[:-2], CELLS_PER_SIDE, side, CELLS_PER_SIDE, side)
    return cells.swapaxes(-3, -2).reshape(*patches.shape[:-2], *[CELLS_PER_SIDE] * 2, side * side)


def _dilate_cells(cells: Mask) -> Mask:
    padded = np.pad(cells, [(0, 0), (1, 1), (1, 1)])
    rows = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return rows[..., :-2] | rows[..., 1:-1] | rows[..., 2:]


def find_shared_ground(samples: Sequence[Sample]) -> Mask:
    """Return the cells (N, 4, 4) that are ground in every sample of the same patches."""
    shared: Mask = np.logical_and.reduce([sample.is_ground for sample in samples])
    return shared


def is_conclusive(samples: Sequence[Sample]) -> bool:
    """Return whether all samples are of good 8-bit imagery, or share enough land to fit to."""
    if all(map(_is_good_8_bit, samples)):
        return True
    is_land = find_shared_ground(samples)
    for sample in samples:
        cells = split_cells(sample.gray)
        is_land &= cells.std(axis=-1) > MIN_LAND_CONTRAST * np.abs(cells.mean(axis=-1))
    return bool(is_land.sum() >= MIN_CONCLUSIVE_CELLS)


def _is_good_8_bit(sample: Sample) -> bool:
    if not sample.is_8_bit or sample.is_ground.sum() < MIN_SHARED_CELLS:
        return False
    low, median, high = sample.ground_percentiles
    if low >= MIN_HAZE_LOW:
        return sample.is_sand
    return (
        high - low >= GOOD_8_BIT_SPAN and GOOD_8_BIT_MEDIANS[0] <= median <= GOOD_8_BIT_MEDIANS[1]
    )


def fit_stretches(samples: Sequence[Sample]) -> list[Stretch]:
    """Return a stretch for each sample of the same patches. Good 8-bit imagery is unchanged."""
    shared = find_shared_ground(samples)
    values = []
    for sample in samples:
        cells = shared if shared.sum() >= MIN_SHARED_CELLS else sample.is_ground
        values.append(sample.select_values(cells if cells.any() else ~cells, sample.color_cast))
    ranges = {
        index: np.percentile(values[index], STRETCH_PERCENTILES)
        for index, sample in enumerate(samples)
        if values[index].size and _needs_stretch(sample)
    }
    if len(ranges) > 1:
        lows, highs = np.transpose(list(ranges.values()))
        if highs.min() - lows.max() >= MIN_RANGE_OVERLAP * (highs.max() - lows.min()):
            # One stretch keeps the dates' true difference, as where a field becomes a suburb.
            ranges = dict.fromkeys(ranges, np.array([lows.min(), highs.max()]))
    return [
        _create_stretch(sample, values[index], ranges.get(index))
        for index, sample in enumerate(samples)
    ]


def _needs_stretch(sample: Sample) -> bool:
    if not sample.is_8_bit:
        return True
    low, _, high = sample.ground_percentiles
    tile_count = sample.is_imagery.sum() / CELLS_PER_TILE
    min_spans = MIN_HAZY_SPANS if low >= MIN_HAZE_LOW else MIN_8_BIT_SPANS
    min_span = np.interp(tile_count, list(min_spans), list(min_spans.values()))
    return bool(high - low < min_span or high < MIN_8_BIT_HIGH) and not sample.is_sand


def _create_stretch(
    sample: Sample, values: NDArray[Any], value_range: NDArray[np.float64] | None
) -> Stretch:
    median = float(np.median(values)) if values.size else 128.0
    gain, offset = 1.0, 0.0
    if value_range is not None:
        low, high = value_range.tolist()
        gain = (STRETCH_RANGE[1] - STRETCH_RANGE[0]) / ((high - low) or 1)
        gain = min(gain, MAX_8_BIT_GAIN) if sample.is_8_bit else gain
        offset = (sum(STRETCH_RANGE) - (low + high) * gain) / 2
    stretched_median = float(np.clip(median * gain + offset, 1, 254))
    gamma = 1.0
    if not MEDIAN_LIMITS[0] <= stretched_median <= MEDIAN_LIMITS[1] and not sample.is_sand:
        target = GAMMA_MEDIANS[stretched_median > MEDIAN_LIMITS[1]]
        gamma = float(np.log(target / 255) / np.log(stretched_median / 255))
    color_cast = () if value_range is None else sample.color_cast
    return Stretch(median, sample.white, gain, offset, gamma, color_cast)
