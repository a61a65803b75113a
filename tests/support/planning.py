"""Plans rasters as a run does, and reads them without a model."""

from contextlib import closing
from functools import cache

import numpy as np
import rasterio

from model_runtime.core.io_options import Region
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.stack import plan_stack
from tests.support.rasters import write_raster

JPEG = {"compress": "JPEG", "photometric": "YCBCR", "tiled": True, "jpeg_quality": 70}


@cache
def load_pixel_sizes():
    return ModelDirectory().manifest.pixel_sizes


def plan_sources(*sources, extent=None, align=False, **settings):
    inputs = (s if isinstance(s, RasterInput) else RasterInput(s) for s in sources)
    rasters = list(map(Raster, inputs))
    return plan_stack(
        rasters, Region(extent=extent), Settings(align=align, **settings), load_pixel_sizes()
    )


def read_tiles(stack):
    """Return each selected tile's `TileBatch` by its id, or None where it is unreadable."""
    with closing(stack.open_reader()) as reader:
        return {tile_id: reader.read_tile(tile_id) for tile_id in stack.tile_ids.tolist()}


def read_last_date(stack):
    """Return the last date's pixels and validity mask over the whole grid."""
    grid = stack.grid
    pixels = np.zeros((grid.row_count, 256, grid.column_count, 256, 3), np.uint8)
    valid = np.zeros(pixels.shape[:-1], bool)
    for tile_id, tile in read_tiles(stack).items():
        row, col = grid.get_row_col(tile_id)
        pixels[row, :, col], valid[row, :, col] = tile.pixels[0, -1], tile.valid[0, -1]
    shape = (grid.row_count * 256, grid.column_count * 256)
    return pixels.reshape(*shape, 3), valid.reshape(shape)


def write_dated(path, image, **tags):
    with rasterio.open(write_raster(path, image[:128, :128]), "r+") as dataset:
        dataset.update_tags(**tags)
    return path
