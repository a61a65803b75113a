"""The plan stage: a stack of rasters with its grid and its selected tiles."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.errors import RasterioIOError
from rasterio.windows import Window

from model_runtime.core.batches import Offset
from model_runtime.core.io_options import Region
from model_runtime.core.manifest import PixelSizes
from model_runtime.core.options import Settings
from model_runtime.core.series_dates import SeriesDate
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.corrected_overlap import compute_corrected_overlap
from model_runtime.geo.fitness import check_date_order, check_large_enough, normalize_rasters
from model_runtime.geo.grid import Grid, plan_grid
from model_runtime.geo.raster import Raster
from model_runtime.geo.reading import StackReader
from model_runtime.geo.region import compute_overlap, select_tiles
from model_runtime.geo.registration import RegisteredReader
from model_runtime.geo.series_reader import SeriesReader
from model_runtime.geo.source_files import list_unreadable_sources

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RasterStack:
    """The rasters of one area on one or more dates. It holds no open file, and can be pickled.

    Attributes:
        rasters: One raster for each date, earliest first. The first is the reference.
        grid: The tile grid on which every raster is read.
        tile_ids: The ids of the selected tiles, ascending.
        align: Whether the reader registers each later date to the reference.
        name: The names of the files, in a run over directories.
        dates: The date of each raster of a series. Empty for any other stack.
        offset: The one offset that a resumed run of a release before 0.4 measured.
        shift: The correction that such a run applies to the last raster, in place of `align`.
    """

    rasters: tuple[Raster, ...]
    grid: Grid
    tile_ids: NDArray[np.int64]
    align: bool
    name: str | None = None
    dates: tuple[SeriesDate, ...] = ()
    offset: Offset | None = None
    shift: Offset = (0, 0)

    @property
    def file_names(self) -> str:
        """The unreadable VRT sources, or else the rasters, joined by "or" for an error message."""
        names = self.list_unreadable_sources() or [raster.name for raster in self.rasters]
        return " or ".join(names)

    @property
    def strip_bytes(self) -> float:
        """The decoded size of the strips that one tile intersects, summed over the rasters."""
        corners = self.grid.get_tile_corners(int(self.tile_ids[0]))
        byte_count = 0.0
        for raster in self.rasters:
            if raster.strip_row_bytes:
                rows = frames.transform_pixel_points(corners, self.grid, raster)[:, 1]
                byte_count += float(np.ptp(rows)) * raster.strip_row_bytes
        return byte_count

    def list_unreadable_sources(self) -> list[str]:
        """Return the VRT sources within the bounds of the tiles that cannot be opened."""
        rows, cols = np.divmod(self.tile_ids, self.grid.column_count)
        bounds = np.array([cols.min(), rows.min(), cols.max() + 1, rows.max() + 1]) * TILE_SIZE
        names = []
        for raster in self.rasters:
            area = frames.transform_pixel_shape(shapely.box(*bounds), self.grid, raster)
            left, top, right, bottom = area.bounds
            window = Window(left, top, right - left, bottom - top)
            with suppress(RasterioIOError), rasterio.Env(), raster.open() as dataset:
                names += list_unreadable_sources(dataset, window)
        return names

    def open_reader(self) -> StackReader:
        """Return a reader of the registered tiles, which the caller must close."""
        if self.align and len(self.dates) > 2:
            return SeriesReader(self.grid, self.rasters, self.dates)
        if self.align:
            return RegisteredReader(self.grid, self.rasters)
        return StackReader(self.grid, self.rasters, self.shift)


def plan_stack(
    rasters: Sequence[Raster], region: Region, settings: Settings, pixel_sizes: PixelSizes
) -> RasterStack:
    """Validate the rasters and select the tiles.

    Args:
        rasters: One or more rasters, earliest first.
        region: Restricts the tiles within the area that all rasters cover.
        settings: Supplies `resolution`, `max_tiles`, `align` and `allow_reversed_dates`.
        pixel_sizes: The ground pixel sizes that the model accepts.

    Raises:
        HimecError: The rasters or the region are unusable. The subclass gives the cause.
    """
    if not settings.allow_reversed_dates:
        check_date_order(rasters)
    grid = plan_grid(rasters, pixel_sizes, settings.resolution)
    overlap = compute_overlap(grid, rasters)
    tile_ids = select_tiles(grid, rasters[0], overlap, region, settings.max_tiles)
    check_large_enough(grid, rasters, overlap)
    rasters = normalize_rasters(grid, rasters, overlap, tile_ids)
    is_aligned_pair = settings.align and len(rasters) == 2
    if is_aligned_pair and (corrected := compute_corrected_overlap(grid, rasters, overlap)):
        tile_ids = select_tiles(grid, rasters[0], corrected, region, settings.max_tiles)
    logger.debug("Planned %d tiles on %s", len(tile_ids), rasters[0].name)
    return RasterStack(tuple(rasters), grid, tile_ids, settings.align and len(rasters) > 1)
