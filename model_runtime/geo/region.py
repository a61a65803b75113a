"""Selects the tiles that intersect both the rasters' overlap and the user's region."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from model_runtime.core.errors import (
    EmptyRegionError,
    InvalidOptionError,
    NoOverlapError,
    TooManyTilesError,
)
from model_runtime.core.io_options import Region
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.grid import Grid
from model_runtime.geo.paths import redact_source, resolve_zip_source
from model_runtime.geo.raster import Raster
from model_runtime.geo.shapes import Shapes, clip_shapes_to_area, repair_shapes
from model_runtime.geo.vector_files import read_layer

# A region that ends on a tile's edge, within rounding error, does not select that tile.
EDGE_TOLERANCE_PIXELS = 0.05


def compute_overlap(grid: Grid, rasters: Sequence[Raster]) -> shapely.Geometry:
    """Return the area that all `rasters` cover, in grid pixels.

    Raises:
        NoOverlapError: The area is smaller than one pixel.
    """
    reference = rasters[0]
    overlap = frames.get_pixel_outline(grid)
    for raster in rasters[1:] or rasters:
        overlap = _intersect_rasters(grid, reference, raster) & overlap
        if overlap.area < 1:
            raise NoOverlapError(
                f"{reference.name} and {raster.name} do not overlap; check their extents and CRSs."
            )
    return overlap


def _intersect_rasters(grid: Grid, reference: Raster, raster: Raster) -> shapely.Geometry:
    try:
        # Clipping comes first, since `raster` may extend beyond the domain of the grid's CRS.
        outline = frames.transform_pixel_shape(
            frames.get_pixel_outline(reference), reference, raster
        )
        return frames.transform_pixel_shape(
            outline & frames.get_pixel_outline(raster), raster, grid
        )
    except frames.ProjectionError:
        return shapely.Polygon()


def select_tiles(
    grid: Grid, reference: Raster, area: shapely.Geometry, region: Region, max_tiles: int
) -> NDArray[np.int64]:
    """Return the ascending ids of the tiles that intersect `region` within `area`.

    Args:
        grid: The grid that contains the tiles.
        reference: The raster in whose CRS `region.extent` is given.
        area: The rasters' overlap, in grid pixels.
        region: The region of interest.
        max_tiles: The largest allowed number of tiles.

    Raises:
        EmptyRegionError: No tile is selected.
        TooManyTilesError: More than `max_tiles` are selected.
    """
    if region.extent is not None:
        area = area & _transform_extent_to_grid(region.extent, grid, reference)
        if not area.area:
            raise EmptyRegionError(
                f"The extent lies outside the imagery; give it in the CRS of {reference.name}."
            )
    shapes = np.array([area])
    if region.mask is not None:
        mask = _read_mask_in_grid(region.mask, region.mask_layer, grid, area)
        shapes = shapely.intersection(mask, area)
    tile_ids = _find_intersecting_tiles(shapes, grid, max_tiles)
    if not len(tile_ids):
        raise EmptyRegionError("The region is empty, or lies outside the imagery.")
    return tile_ids


def _find_intersecting_tiles(shapes: Shapes, grid: Grid, max_tiles: int) -> NDArray[np.int64]:
    """Return the ids of the tiles that `shapes`, in grid pixels, intersect."""
    parts = shapely.get_parts(shapes)
    parts = parts[~shapely.is_empty(parts)]
    if (min_tile_count := shapely.area(parts).max(initial=0) // TILE_SIZE**2) > max_tiles:
        raise TooManyTilesError(min_tile_count, max_tiles)
    shapely.prepare(parts)
    # A block is (part index, first column, first row, last column, last row). Blocks are bisected
    # until they lie within their part or are one tile, so the cost is linear in the perimeter.
    blocks = np.column_stack([np.arange(len(parts)), shapely.bounds(parts) // TILE_SIZE])
    blocks = blocks.astype(np.int64).clip(
        0, (len(parts), *[grid.column_count - 1, grid.row_count - 1] * 2)
    )
    tile_ids = np.empty(0, np.int64)
    while len(blocks):
        block_parts = parts[blocks[:, 0]]
        first = blocks[:, 1:3]
        last = blocks[:, 3:]
        top_left = first * TILE_SIZE + EDGE_TOLERANCE_PIXELS
        bottom_right = (last + 1) * TILE_SIZE - EDGE_TOLERANCE_PIXELS
        boxes = shapely.box(*top_left.T, *bottom_right.T)
        is_intersecting = shapely.intersects(block_parts, boxes)
        is_resolved = is_intersecting & (
            (first == last).all(axis=1) | shapely.contains(block_parts, boxes)
        )
        block_tile_ids = [
            (
                np.arange(top, bottom + 1)[:, None] * grid.column_count + np.arange(left, right + 1)
            ).ravel()
            for left, top, right, bottom in np.unique(blocks[is_resolved, 1:], axis=0)
        ]
        tile_ids = np.unique(np.concatenate([tile_ids, *block_tile_ids]))
        if len(tile_ids) > max_tiles:
            raise TooManyTilesError(len(tile_ids), max_tiles)
        blocks = _bisect_blocks(blocks[is_intersecting & ~is_resolved])
    return tile_ids


def _bisect_blocks(blocks: NDArray[np.int64]) -> NDArray[np.int64]:
    """Split each block (N, 5) along its longer axis, and return the halves (2N, 5)."""
    rows = np.arange(len(blocks))
    first = 1 + (blocks[:, 3:] - blocks[:, 1:3]).argmax(axis=1)
    middle = (blocks[rows, first] + blocks[rows, first + 2]) // 2
    low = blocks.copy()
    low[rows, first + 2] = middle
    high = blocks.copy()
    high[rows, first] = middle + 1
    return np.concatenate([low, high])


def _transform_extent_to_grid(
    extent: Sequence[float], grid: Grid, reference: Raster
) -> shapely.Geometry:
    if len(extent) != 4 or not (extent[0] < extent[2] and extent[1] < extent[3]):
        raise InvalidOptionError(
            f"The extent is empty; give it as XMIN YMIN XMAX YMAX, not {list(extent)}."
        )
    # The grid of a series may extend beyond `reference`.
    outline = frames.transform_pixel_shape(frames.get_pixel_outline(grid), grid, reference)
    clipped = shapely.clip_by_rect(frames.transform_to_map(outline, reference), *extent)
    in_pixels = shapely.transform(clipped, lambda xy: frames.apply_affine(~reference.transform, xy))
    return frames.transform_pixel_shape(in_pixels, reference, grid)


def _read_mask_in_grid(
    path: str | Path, layer: str | None, grid: Grid, area: shapely.Geometry
) -> Shapes:
    source = resolve_zip_source(path, layer, "mask")
    features = read_layer(source, layer, "mask", columns=[], force_2d=True)
    buffered_area = frames.transform_to_map(area.buffer(TILE_SIZE), grid)
    shapes, crs = clip_shapes_to_area(
        features, buffered_area, grid.crs, f"The mask {redact_source(path)}"
    )
    nearby_shapes = shapes[~shapely.is_missing(shapes)]
    return repair_shapes(
        shapely.transform(nearby_shapes, lambda xy: frames.transform_to_pixels(xy, crs, grid))
    )
