"""Converts a raster's values to 8-bit RGB with a validity mask."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from model_runtime.core.tiles import Pixels
from model_runtime.geo.bands import find_alpha_band
from model_runtime.geo.collars import Block, find_gaps
from model_runtime.geo.fill_regions import CONTEXT_PIXELS, Fill
from model_runtime.geo.morphology import Mask
from model_runtime.geo.source_files import guard_read
from model_runtime.geo.stretch import Stretch

# No image has values beyond these, but undeclared fills do. NaN fails the comparison too.
MIN_VALID_VALUE = -9998
MAX_VALID_VALUE = 1e9

FILL_TOLERANCE_LIMITS = (3, 12)
FILL_TOLERANCE_FRACTIONS = {True: 0.2, False: 0.03}
"""A fill's tolerance relative to its distance from the ground's median, for 8 bits and for more."""

MAX_OVERSTRETCHED_FRACTION = 0.002
"""A window with more edges that exceed the stretched range is unlike the sampled ground."""


class Radiometry:
    """One contrast stretch and nodata rule for a whole raster, so that adjacent tiles match.

    Args:
        dataset: The open raster.
        bands: One or three 1-based band indexes.
        nodata: Values or (minimum, maximum) ranges that are invalid, besides the file's own.

    Attributes:
        dtype: The type of the values that `read_values` returns.
        band_count: The number of their bands.
        stretch: The conversion to 8 bits, or None until `geo.fitness` has fitted it.
    """

    def __init__(
        self, dataset: DatasetReader, bands: list[int], nodata: Sequence[float | Sequence[float]]
    ) -> None:
        self._bands = bands
        declared = (value for value in (dataset.nodata, *nodata) if value is not None)
        self.nodata = [(float(np.min(bounds)), float(np.max(bounds))) for bounds in declared]
        self._has_mask_band = dataset.mask_flag_enums[bands[0] - 1] == [MaskFlags.per_dataset]
        self._alpha = find_alpha_band(dataset, bands)
        self._palette: Pixels | None = None
        self.stretch: Stretch | None = None
        self.dtype = np.dtype(dataset.dtypes[bands[0] - 1])
        self.band_count = len(bands)
        # Shadows and roofs take these nodata values too, so `find_gaps` decides on their pixels.
        self._ambiguous_nodata = {(0, 0)}
        if len(bands) == 1 and dataset.colorinterp[bands[0] - 1] == ColorInterp.palette:
            colors = dataset.colormap(bands[0])
            self._palette = np.array([colors[index] for index in sorted(colors)], np.uint8).T
            self._ambiguous_nodata = set()
            self.dtype, self.band_count = np.dtype(np.uint8), 3
        elif self.dtype == np.uint8:
            self._ambiguous_nodata.add((255, 255))

    def read_rgb(
        self, dataset: DatasetReader, window: Window, shape: tuple[int, int]
    ) -> tuple[Pixels, Mask]:
        """Read `window` of `dataset`, resampled to `shape` (H, W).

        This may read a margin of `CONTEXT_PIXELS` too, to tell a gap from a shadow or a roof.

        Returns:
            The pixels (H, W, 3) and their validity mask (H, W).

        Raises:
            RasterioIOError: GDAL cannot read the window, or a VRT's source under it.
            ValueError: `stretch` is not set.
        """
        if self.stretch is None:
            raise ValueError("The raster's stretch must be fitted before its pixels are read.")
        block = self._read_block(dataset, window, shape)
        values, valid = block.values, block.valid
        if (values[:, -1] == values[:, 0, :1]).all() and (values == values[:, :1, :1]).all():
            valid = np.zeros(shape, bool)
        for fill in self._list_fills(self.stretch):
            gaps, needs_context = find_gaps(block, fill)
            if needs_context:
                with suppress(RasterioIOError):
                    gaps = self._find_gaps_in_context(dataset, window, shape, fill)
            if gaps is not None:
                valid = valid & ~gaps
        bands = _apply_stretch(self.stretch, values, valid)
        return np.dstack(list(bands) * (3 // len(bands))), valid

    def read_values(
        self, dataset: DatasetReader, window: Window, shape: tuple[int, int], resampling: Resampling
    ) -> tuple[NDArray[Any], Mask]:
        """Return the values (B, H, W), with a palette expanded, and where they are declared valid.

        Raises:
            RasterioIOError: GDAL cannot read the window, or a VRT's source under it.
        """
        if self._palette is not None:
            resampling = Resampling.nearest
        options = {"window": window, "out_shape": shape}
        valid = np.ones(shape, bool)
        with guard_read(dataset, window, shape):
            values = dataset.read(self._bands, resampling=resampling, **options)
            if self._has_mask_band:
                valid &= dataset.read_masks(self._bands[0], **options) > 0
            if self._alpha:
                valid &= dataset.read(self._alpha, **options) > 0
        for low, high in set(self.nodata) - self._ambiguous_nodata:
            # One band alone often takes the nodata value in deep shadow.
            valid &= ~((values >= low) & (values <= high)).all(axis=0)
        if values.dtype.kind != "u":
            valid &= ((values > MIN_VALID_VALUE) & (values < MAX_VALID_VALUE)).all(axis=0)
            values = np.where(valid, values, 0)
        if self._palette is not None:
            colors = self._palette.take(values[0], axis=1, mode="clip")
            return colors[:3], valid & (colors[3] > 0)
        return values, valid

    def _read_block(self, dataset: DatasetReader, window: Window, shape: tuple[int, int]) -> Block:
        (top, bottom), (left, right) = window.toranges()
        is_open = (top > 0, bottom < dataset.height, left > 0, right < dataset.width)
        return Block(*self.read_values(dataset, window, shape, Resampling.average), is_open)

    def _list_fills(self, stretch: Stretch) -> list[Fill]:
        is_8_bit = self.dtype == np.uint8
        fills = []
        for level in (0, stretch.white):
            contrast = abs(level - stretch.median if is_8_bit else stretch.median)
            tolerance = FILL_TOLERANCE_FRACTIONS[is_8_bit] * contrast
            if is_8_bit:
                tolerance = min(max(tolerance, FILL_TOLERANCE_LIMITS[0]), FILL_TOLERANCE_LIMITS[1])
            fills.append(Fill(level, tolerance, is_declared=(level, level) in self.nodata))
        return fills

    def _find_gaps_in_context(
        self, dataset: DatasetReader, window: Window, shape: tuple[int, int], fill: Fill
    ) -> Mask | None:
        """Return the gaps (H, W) of `window`, as found with a margin around it."""
        ranges = np.array(window.toranges())
        scales = np.ptp(ranges, axis=1, keepdims=True) / np.reshape(shape, (2, 1))
        available = np.column_stack([ranges[:, 0], dataset.shape - ranges[:, 1]])
        margins = np.minimum(CONTEXT_PIXELS, available // scales).astype(int)
        rows, cols = (ranges + (margins * scales).round() * (-1, 1)).astype(int).tolist()
        height, width = (shape + margins.sum(axis=1)).tolist()
        block = self._read_block(dataset, Window.from_slices(rows, cols), (height, width))
        gaps, _ = find_gaps(block, fill)
        top, left = margins[:, 0]
        return None if gaps is None else gaps[top : top + shape[0], left : left + shape[1]]


def _apply_stretch(stretch: Stretch, values: NDArray[Any], valid: Mask) -> Pixels:
    if values.dtype != np.uint8:
        return stretch.convert_values(values)
    if stretch.is_identity:
        return values
    # The sample of a raster of forest or sea may have missed its only town.
    band = values[len(values) // 2, ::2, ::2]
    edges = np.abs(np.diff(band.astype(np.int16))) > 255 / stretch.gain
    edges &= valid[::2, ::2][:, 1:] & valid[::2, ::2][:, :-1]
    if np.count_nonzero(edges) > MAX_OVERSTRETCHED_FRACTION * edges.size:
        return values
    tables = stretch.convert_values(np.tile(np.arange(256), (len(values), 1, 1)))
    return np.stack([table.take(band) for table, band in zip(tables, values, strict=True)])
