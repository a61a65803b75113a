"""Plans the grid and the tiles of dates that need not cover the same area."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import shapely
from affine import Affine

from model_runtime.core.errors import NoOverlapError
from model_runtime.core.io_options import Region
from model_runtime.core.manifest import PixelSizes
from model_runtime.core.options import Settings
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.fitness import check_large_enough, normalize_rasters
from model_runtime.geo.grid import Grid, plan_grid
from model_runtime.geo.raster import Raster
from model_runtime.geo.region import EDGE_TOLERANCE_PIXELS, compute_overlap, select_tiles
from model_runtime.geo.stack import RasterStack, plan_stack
from model_runtime.pipeline.layout import TileIds
from model_runtime.pipeline.series.dates import DatedRaster

MIN_COMMON_FRACTION = 0.25
"""The stretches are fitted jointly if all dates share this fraction of the smallest one's area."""


def plan_series_stack(
    entries: Sequence[DatedRaster], region: Region, settings: Settings, pixel_sizes: PixelSizes
) -> RasterStack:
    """Plan the tiles of `region` that at least two dates cover.

    Args:
        entries: The rasters, earliest first. The earliest defines the grid, which is extended by
            whole tiles where later dates overlap beyond it.
        region: The region of interest.
        settings: As for `plan_stack`.
        pixel_sizes: The ground pixel sizes that the model accepts.

    Raises:
        HimecError: The rasters or the region are unusable. The subclass gives the cause.
    """
    dates = tuple(date for date, _ in entries)
    rasters = [raster for _, raster in entries]
    if len(rasters) == 2:
        settings = replace(settings, allow_reversed_dates=True)
        return replace(plan_stack(rasters, region, settings, pixel_sizes), dates=dates)
    grid = plan_grid(rasters, pixel_sizes, settings.resolution)
    grid = _extend_grid(grid, compute_shared_area(grid, rasters))
    area = compute_shared_area(grid, rasters) & frames.get_pixel_outline(grid)
    tile_ids = select_tiles(grid, rasters[0], area, region, settings.max_tiles)
    check_large_enough(grid, rasters, area)
    return RasterStack(
        fit_radiometry(grid, rasters, tile_ids), grid, tile_ids, settings.align, dates=dates
    )


def compute_shared_area(grid: Grid, rasters: Sequence[Raster]) -> shapely.Geometry:
    """Return the area that at least two of `rasters` cover, in grid pixels, also beyond the grid.

    Raises:
        NoOverlapError: A raster overlaps no other.
    """
    outlines = [find_outline(grid, raster, rasters[0]) for raster in rasters]
    covered = shared = shapely.Polygon()
    for outline in outlines:
        shared |= _keep_polygons(covered & outline)
        covered |= outline
    for raster, outline in zip(rasters, outlines, strict=True):
        if (outline & shared).area < 1:
            raise NoOverlapError(
                f"{raster.name} overlaps no other date of the series; check its extent and CRS."
            )
    return shared


def fit_radiometry(grid: Grid, rasters: Sequence[Raster], tile_ids: TileIds) -> tuple[Raster, ...]:
    """As `normalize_rasters`, but each raster by itself if they share too little ground."""
    areas = [find_outline(grid, r, rasters[0]) & frames.get_pixel_outline(grid) for r in rasters]
    common = _keep_polygons(shapely.intersection_all(areas))
    if common.area > MIN_COMMON_FRACTION * min(area.area for area in areas):
        return normalize_rasters(grid, rasters, common, tile_ids)
    return tuple(
        normalize_rasters(grid, [raster], _keep_polygons(area), tile_ids)[0]
        for raster, area in zip(rasters, areas, strict=True)
    )


def find_outline(grid: Grid, raster: Raster, reference: Raster) -> shapely.Geometry:
    """Return the area that `raster` covers, in grid pixels. `reference` lies on the grid."""
    with suppress(frames.ProjectionError):
        outline = frames.transform_pixel_shape(frames.get_pixel_outline(raster), raster, grid)
        if outline.is_valid:
            return outline
    # The raster extends beyond the domain of the grid's CRS.
    return compute_overlap(grid, [reference, raster])


def _keep_polygons(shape: shapely.Geometry) -> shapely.Geometry:
    """Drop the lines and points that an intersection leaves where outlines only touch."""
    parts = shapely.get_parts(shape)
    return shapely.multipolygons(parts[shapely.area(parts) > 0])


def _extend_grid(grid: Grid, area: shapely.Geometry) -> Grid:
    """Return a grid with the same tile borders that contains `area`, given in its pixels."""
    left, top, right, bottom = np.array(area.bounds) + EDGE_TOLERANCE_PIXELS * np.array(
        [1, 1, -1, -1]
    )
    left, top = (min(0, math.floor(value / TILE_SIZE) * TILE_SIZE) for value in (left, top))
    return replace(
        grid,
        transform=grid.transform @ Affine.translation(left, top),
        width=max(grid.width, math.ceil(right)) - left,
        height=max(grid.height, math.ceil(bottom)) - top,
    )
