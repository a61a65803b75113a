"""Reads a stack's tiles with each later date registered to the first."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rasterio.errors import RasterioIOError

from model_runtime.core.batches import TileBatch
from model_runtime.geo.correlation import Thumbnail
from model_runtime.geo.grid import Grid
from model_runtime.geo.offset_field import register_tile
from model_runtime.geo.raster import Raster
from model_runtime.geo.reading import StackReader, TileArrays
from model_runtime.geo.tile_matching import TileMatcher

logger = logging.getLogger(__name__)


class RegisteredReader(StackReader):
    """A `StackReader` that registers each later date to the first, tile by tile."""

    def __init__(self, grid: Grid, rasters: Sequence[Raster]) -> None:
        super().__init__(grid, rasters)
        self._matchers: list[TileMatcher] = []

    def close(self) -> None:
        """Close the rasters, and free the cached tiles."""
        super().close()
        self._matchers.clear()

    def read_tile(self, tile_id: int, out: TileArrays | None = None) -> TileBatch | None:
        """See `StackReader.read_tile`. The batch has the later dates' `alignments`."""
        tile = super().read_tile(tile_id, out)
        if tile is None:
            return None
        if not self._matchers:
            first, *later = (partial(self._read_raster, raster) for raster in self._rasters)
            self._matchers = [TileMatcher(first, read_moving) for read_moving in later]
        row, col = self._grid.get_row_col(tile_id)
        pixels, valid = tile.pixels[0], tile.valid[0]
        reference = Thumbnail(pixels[0], valid[0])
        alignments = []
        for index, matcher in enumerate(self._matchers, 1):
            matcher.add_thumbnail(0, (col, row), reference)
            matcher.add_thumbnail(1, (col, row), Thumbnail(pixels[index], valid[index]))
            try:
                alignment, image = register_tile(matcher, (col, row))
            except RasterioIOError:
                logger.info("Cannot read tile %d of %s", tile_id, self._rasters[index].name)
                return None
            if image:
                pixels[index], valid[index] = image
            if alignment.is_misaligned:
                valid[index] = False
            alignments.append(alignment)
        return replace(tile, alignments=alignments)
