"""Reads patches at the same ground positions from several rasters."""

import math
from contextlib import suppress

import numpy as np
import shapely
from rasterio.enums import Resampling
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from model_runtime.geo import frames
from model_runtime.geo.grid import Grid
from model_runtime.geo.raster import Raster
from model_runtime.geo.stretch import PATCH_SIZE, Sample

SAMPLE_PIXEL_METERS = 0.5
"""A patch is decimated by a whole factor to about this pixel size, or is left coarser."""
CANDIDATE_COUNT = 2048
LOCATOR_SIZE = 512

# The R2 low-discrepancy sequence: each of its prefixes covers the unit square evenly.
_UNIT_POINTS = (0.5 + np.outer(np.arange(CANDIDATE_COUNT), (0.7548776662, 0.5698402910))) % 1


def _compute_sample_scale(grid: Grid) -> float:
    """Return the number of grid pixels in `SAMPLE_PIXEL_METERS`."""
    return SAMPLE_PIXEL_METERS / math.sqrt(grid.pixel_area) if grid.pixel_area else 1.0


def _compute_decimation(scale: float) -> int:
    """Return the whole factor for `scale`, which is rounded up beyond a tolerance of 10%."""
    return math.ceil(0.9 * scale)


def select_centers(grid: Grid, area: shapely.Geometry, count: int) -> frames.Points:
    """Return the centres (N, 2) of up to `count` patches in `area`, all in grid pixels.

    The patches lie on a lattice, in an order in which the first few cover `area` evenly too.
    """
    step = PATCH_SIZE * _compute_decimation(_compute_sample_scale(grid))
    start, stop = np.reshape(area.bounds, (2, 2))
    points = start + _UNIT_POINTS * (stop - start)
    shapely.prepare(area)
    points = points[shapely.contains_xy(area, *points.T)]
    # Those points can miss all parts of a sparse mosaic.
    part_points = shapely.get_coordinates(shapely.point_on_surface(shapely.get_parts(area)))
    cells = np.vstack([points, np.random.default_rng(0).permutation(part_points)]) // step
    _, first_indexes = np.unique(cells[:, 0] + 1j * cells[:, 1], return_index=True)
    centers = (cells[np.sort(first_indexes)[:count]] + 0.5) * step
    margin = np.minimum(step, stop - start) / 2
    clipped: frames.Points = centers.clip(start + margin, stop - margin)
    return clipped


class PatchReader:
    """Accumulates a `Sample` of one open raster. A patch that cannot be read is invalid."""

    def __init__(self, grid: Grid, raster: Raster, dataset: DatasetReader) -> None:
        self._grid = grid
        self._raster = raster
        self._dataset = dataset
        self._samples: list[Sample] = []

    def extend_sample(self, centers: frames.Points) -> Sample:
        """Read the patches at `centers` (N, 2), in grid pixels, and return all read so far."""
        probes = np.vstack([centers, centers[0] + (_compute_sample_scale(self._grid), 0)])
        points = frames.transform_pixel_points(probes, self._grid, self._raster)
        decimation = _compute_decimation(float(np.linalg.norm(points[-1] - points[0])))
        radiometry = self._raster.radiometry
        shape = (len(centers), radiometry.band_count, PATCH_SIZE, PATCH_SIZE)
        sample = Sample(np.zeros(shape, radiometry.dtype), np.zeros(shape[:1] + shape[2:], bool))
        raster_size = np.array([self._raster.width, self._raster.height])
        width, height = (np.clip(raster_size // decimation, 1, PATCH_SIZE)).tolist()
        size = np.minimum(np.array([width, height]) * decimation, raster_size)
        for index, start in enumerate((points[:-1] - size / 2).round().clip(0, raster_size - size)):
            window = Window(*start.astype(int).tolist(), *size.tolist())
            with suppress(RasterioIOError):
                values, valid = radiometry.read_values(
                    self._dataset, window, (height, width), Resampling.nearest
                )
                sample.values[index, :, :height, :width] = values * valid
                sample.valid[index, :height, :width] = valid
        self._samples.append(sample)
        return Sample(
            np.concatenate([sample.values for sample in self._samples]),
            np.concatenate([sample.valid for sample in self._samples]),
        )

    def locate_imagery(self, count: int) -> frames.Points:
        """Return up to `count` grid positions (N, 2) with imagery, from a decimated whole read."""
        window = Window(0, 0, self._raster.width, self._raster.height)
        try:
            values, valid = self._raster.radiometry.read_values(
                self._dataset, window, (LOCATOR_SIZE, LOCATOR_SIZE), Resampling.nearest
            )
        except RasterioIOError:
            return np.empty((0, 2))
        cells = np.random.default_rng(0).permutation(np.argwhere((valid & values.any(axis=0)).T))
        points = (cells[:count] + 0.5) / LOCATOR_SIZE * (window.width, window.height)
        return frames.transform_pixel_points(points, self._raster, self._grid)
