"""Extends the overlap of a pair to the ground that a large offset hides from their extents."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import rasterio
import shapely
from shapely.affinity import translate

from model_runtime.core.batches import Offset
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.correlation import LOCAL_RADIUS_PIXELS, WIDE_RADIUS_PIXELS
from model_runtime.geo.grid import Grid
from model_runtime.geo.raster import Raster
from model_runtime.geo.registration import RegisteredReader
from model_runtime.geo.sampling import select_centers
from model_runtime.geo.tile_matching import get_distance

MAX_PROBED_TILES = 3


def compute_corrected_overlap(
    grid: Grid, rasters: Sequence[Raster], overlap: shapely.Geometry
) -> shapely.Geometry | None:
    """Return `overlap` with the area that a pair shares once it is registered, in grid pixels.

    Returns:
        None if the later raster covers the reference, or its offset is unknown or is at most
        `LOCAL_RADIUS_PIXELS`.
    """
    reference, later = rasters
    outline = frames.transform_pixel_shape(frames.get_pixel_outline(reference), reference, grid)
    if (outline - overlap).area < LOCAL_RADIUS_PIXELS**2:
        return None
    offset = _probe_offset(grid, rasters, overlap)
    if offset is None or get_distance(offset) <= LOCAL_RADIUS_PIXELS:
        return None
    # Clipping comes first, since `later` may extend beyond the domain of the grid's CRS.
    nearby = frames.transform_pixel_shape(outline.buffer(2 * WIDE_RADIUS_PIXELS), grid, later)
    covered = frames.transform_pixel_shape(nearby & frames.get_pixel_outline(later), later, grid)
    return overlap | (outline & translate(covered, -offset[0], -offset[1]))


def _probe_offset(
    grid: Grid, rasters: Sequence[Raster], overlap: shapely.Geometry
) -> Offset | None:
    """Return the first offset that is measured in a sample of tiles, whatever the region."""
    cols, rows = (select_centers(grid, overlap, MAX_PROBED_TILES) // TILE_SIZE).astype(np.int64).T
    with rasterio.Env(), closing(RegisteredReader(grid, rasters)) as reader:
        tiles = filter(None, map(reader.read_tile, (rows * grid.column_count + cols).tolist()))
        return next(filter(None, (tile.alignments[0].offset for tile in tiles)), None)
