"""The read stage: resamples a grid's tiles from rasters."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from model_runtime.core.batches import Offset, TileBatch
from model_runtime.core.tiles import GAP_FILL, TILE_SIZE, Pixels
from model_runtime.geo import frames
from model_runtime.geo.fitness import fit_own_stretch
from model_runtime.geo.grid import TILE_CORNERS, Grid
from model_runtime.geo.raster import Raster

logger = logging.getLogger(__name__)

TILE_SHAPE = (TILE_SIZE, TILE_SIZE)

ALIGNMENT_TOLERANCE_PIXELS = 0.02
"""A tile whose corners are this close to source pixel corners is read without interpolation."""

MIN_DECIMATION = 1.4
"""Up to this factor, bilinear interpolation alone is sharper than averaging before it."""

_REMOTE_SOURCE = re.compile(r"://|/vsi(curl|s3|gs|az|adls|oss|swift|webhdfs)")

TileArrays = tuple[Pixels, NDArray[np.bool_]]
"""The `pixels` and `valid` arrays of a `TileBatch`."""


def allocate_tile_arrays(tile_count: int, date_count: int) -> TileArrays:
    """Return uninitialised arrays for `tile_count` tiles on `date_count` dates."""
    shape = (tile_count, date_count, *TILE_SHAPE)
    return np.empty((*shape, 3), np.uint8), np.empty(shape, bool)


def is_remote(raster: Raster) -> bool:
    """Return whether the source of `raster` is a URL or an object in cloud storage."""
    return bool(_REMOTE_SOURCE.search(raster.name))


class StackReader:
    """Reads tiles from rasters, which stay open until `close`. For one thread at a time.

    Args:
        grid: The grid that defines the tiles.
        rasters: One raster for each date.
        shift: The translation, in grid pixels, of the window that is read from the last raster.
    """

    def __init__(self, grid: Grid, rasters: Sequence[Raster], shift: Offset = (0, 0)) -> None:
        self._grid = grid
        self._rasters = rasters
        self._shift = shift
        self._datasets: dict[Raster, DatasetReader] = {}
        self._translations = {raster: _find_translation(grid, raster) for raster in rasters}

    def close(self) -> None:
        """Close the rasters. A later read opens them again."""
        while self._datasets:
            self._datasets.popitem()[1].close()

    def read_tile(self, tile_id: int, out: TileArrays | None = None) -> TileBatch | None:
        """Read one tile on every date.

        Args:
            tile_id: The tile's id in the grid.
            out: The arrays of one tile to read into. By default, new ones are allocated.

        Returns:
            A batch of one tile, with each date's own validity mask and unfilled gaps. None if a
            raster is corrupt there or is no longer accessible.
        """
        corners = self._grid.get_tile_corners(tile_id)
        pixels, valid = out or allocate_tile_arrays(1, len(self._rasters))
        for index, raster in enumerate(self._rasters):
            if index == len(self._rasters) - 1:
                corners = corners + self._shift
            try:
                pixels[0, index], valid[0, index] = self._read_raster(raster, corners)
            except RasterioIOError:
                # GDAL's message may quote a URL with its credentials.
                logger.info("Cannot read tile %d of %s", tile_id, raster.name)
                return None
        return TileBatch(pixels, valid, [self._grid.pixel_area])

    def prefetch_strip(self, first_tile_id: int, tile_count: int) -> None:
        """Load consecutive tiles of one row into GDAL's cache, with one read of each remote raster.

        GDAL merges the ranges of one read into few requests. A local file gains nothing.
        """
        corners = self._grid.get_tile_corners(first_tile_id)
        corners[1::2, 0] += (tile_count - 1) * TILE_SIZE
        for raster in filter(is_remote, self._rasters):
            points = frames.transform_pixel_points(corners, self._grid, raster)
            decimation = np.linalg.norm(points[2] - points[0]) / TILE_SIZE
            points = points.round().clip(0, (raster.width, raster.height)).astype(int)
            size = np.ptp(points, axis=0)
            shape = np.ceil(size / (decimation if decimation > MIN_DECIMATION else 1)).astype(int)
            window = Window(*points.min(axis=0).tolist(), *size.tolist())
            if size.all():
                # `read_tile` reports the tiles that cannot be read.
                with suppress(RasterioIOError):
                    dataset = self._get_dataset(raster)
                    dataset.read(raster.bands, window=window, out_shape=tuple(shape[::-1]))

    def _get_dataset(self, raster: Raster) -> DatasetReader:
        if raster not in self._datasets:
            self._datasets[raster] = raster.open()
        return self._datasets[raster]

    def _read_raster(
        self, raster: Raster, grid_corners: frames.Points
    ) -> tuple[Pixels, NDArray[np.bool_]]:
        dataset = self._get_dataset(raster)
        if (translation := self._translations[raster]) is None:
            corners = frames.transform_pixel_points(grid_corners, self._grid, raster)
        else:
            corners = grid_corners + translation
        return read_tile(raster, dataset, corners)


def _find_translation(grid: Grid, raster: Raster) -> frames.Points | None:
    """Return the raster's column and row (2,) at the grid's origin, if only that differs."""
    if (
        raster.crs != grid.crs
        or raster.transform.column_vectors[:2] != grid.transform.column_vectors[:2]
    ):
        return None
    translation: frames.Points = frames.transform_pixel_points([(0, 0)], grid, raster)[0]
    return translation


def fill_gaps(tiles: TileBatch) -> None:
    """Invalidate the pixels that no other date has, and set all gaps to `GAP_FILL`, in place."""
    if not tiles.valid.all():
        tiles.valid[:] &= tiles.find_usable_pixels()[:, None]
        tiles.pixels[~tiles.valid] = GAP_FILL


def read_tile(
    raster: Raster, dataset: DatasetReader, corners: frames.Points
) -> tuple[Pixels, NDArray[np.bool_]]:
    """Resample one tile from one raster.

    Args:
        raster: The raster to read.
        dataset: A result of `raster.open()`.
        corners: The raster's columns and rows (4, 2) at the tile's `TILE_CORNERS`.

    Returns:
        The pixels (256, 256, 3) and their validity mask (256, 256).

    Raises:
        RasterioIOError: GDAL cannot read the window.
    """
    if raster.radiometry.stretch is None:
        # A planned run has fitted it, and results store it since release 0.4.
        raster.radiometry.stretch = fit_own_stretch(raster)
    if window := _find_exact_window(raster, corners):
        return raster.radiometry.read_rgb(dataset, window, TILE_SHAPE)
    # The source pixels that a tile pixel spans. GDAL averages them, using overviews.
    decimation = max(1.0, np.linalg.norm(corners[1:3] - corners[0], axis=1).min() / TILE_SIZE)
    origin = corners[0].round()
    step = round(decimation)
    is_aligned = np.abs(corners - origin - TILE_CORNERS * step).max() < ALIGNMENT_TOLERANCE_PIXELS
    if step > 1:
        # The raster's edge may cut through a tile pixel.
        is_aligned &= (corners.round().clip(0, dataset.shape[::-1]) == corners.round()).all()
    if is_aligned:
        start = origin
        stop = origin + TILE_SIZE * step
        decimation = step
    else:
        start = np.floor(corners.min(axis=0) - decimation)
        stop = np.ceil(corners.max(axis=0) + decimation)
    start = start.clip(0, (raster.width, raster.height)).astype(int)
    stop = stop.clip(0, (raster.width, raster.height)).astype(int)
    size = stop - start
    if not size.all():
        return np.zeros((*TILE_SHAPE, 3), np.uint8), np.zeros(TILE_SHAPE, bool)

    output_size = np.ceil(size / decimation).astype(int) if decimation > MIN_DECIMATION else size
    window = Window(*start.tolist(), *size.tolist())
    output_shape = tuple(output_size[::-1].tolist())
    pixels, valid = raster.radiometry.read_rgb(dataset, window, output_shape)
    if not is_aligned:
        pixels, valid = _warp_to_tile(pixels, valid, (corners - start) * output_size / size)
    elif valid.shape != TILE_SHAPE:
        padding = np.column_stack([start - origin, origin + TILE_SIZE - stop])[::-1].astype(int)
        pixels = np.pad(pixels, [*padding, (0, 0)])
        valid = np.pad(valid, padding)
    return pixels, valid


def _find_exact_window(raster: Raster, corners: frames.Points) -> Window | None:
    """Return the tile's window if it needs no resampling or padding, as most tiles do not."""
    left, top = map(round, corners[0].tolist())
    is_inside = 0 <= left <= raster.width - TILE_SIZE and 0 <= top <= raster.height - TILE_SIZE
    if is_inside and abs(corners - TILE_CORNERS - (left, top)).max() < ALIGNMENT_TOLERANCE_PIXELS:
        return Window(left, top, TILE_SIZE, TILE_SIZE)
    return None


def _warp_to_tile(
    pixels: Pixels, valid: NDArray[np.bool_], corners: frames.Points
) -> tuple[Pixels, NDArray[np.bool_]]:
    # Within one tile, any map projection is affine to far less than a pixel.
    column_step, row_step = (corners[1:3] - corners[0]) / TILE_SIZE
    coefficients = np.column_stack([column_step, row_step, corners[0]]).ravel().tolist()

    def warp_array(array: Pixels) -> Pixels:
        image = Image.fromarray(array).transform(
            TILE_SHAPE, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
        )
        return np.array(image)

    # A pixel that is interpolated from an invalid pixel is invalid.
    return warp_array(pixels), warp_array(valid * np.uint8(255)) >= 254
