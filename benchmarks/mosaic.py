"""Writes real tile pairs into two large rasters."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from benchmarks.labelled_tiles import LabelledTile
from model_runtime.core.tiles import TILE_SIZE, Pixels

CRS, TRANSFORM = "EPSG:32614", Affine(0.5, 0, 600_000, 0, -0.5, 3_350_000)
GEOTIFF_PROFILE = {
    "count": 3,
    "dtype": "uint8",
    "crs": CRS,
    "transform": TRANSFORM,
    "tiled": True,
    "compress": "deflate",
    "num_threads": "ALL_CPUS",
}
TILE_METRES = TILE_SIZE * TRANSFORM.a
Rasters = tuple[Path, ...]


class MosaicTile(NamedTuple):
    """A tile, and how often the mosaic has drawn it before."""

    tile: LabelledTile
    repeat_index: int

    def read_pixels(self) -> Pixels:
        """Return both dates (2, 256, 256, 3), in another of 8 orientations for each repeat."""
        pixels = np.rot90(self.tile.read_pixels(), self.repeat_index, axes=(1, 2))
        return pixels[:, ::-1] if self.repeat_index // 4 % 2 else pixels


def draw_tiles(
    tiles: Sequence[LabelledTile], tile_count: int, changed_fraction: float
) -> list[MosaicTile]:
    """Return `tile_count` random tiles, grouped by source. None repeats until all are used."""
    rng = np.random.default_rng(0)
    changed_count = round(tile_count * changed_fraction)
    drawn = []
    for is_changed, count in ((True, changed_count), (False, tile_count - changed_count)):
        pool = [tile for tile in tiles if tile.is_changed == is_changed]
        order = rng.permutation(len(pool))
        drawn += [MosaicTile(pool[order[i % len(pool)]], i // len(pool)) for i in range(count)]
    shuffled = (drawn[index] for index in rng.permutation(tile_count))
    return sorted(shuffled, key=lambda drawn_tile: drawn_tile.tile.source)


def build_extent_option(columns: int, rows: int) -> list[object]:
    """Return the `--extent` option for the top-left `columns` by `rows` tiles of a mosaic."""
    left, top = TRANSFORM.c, TRANSFORM.f
    return ["--extent", left, top - rows * TILE_METRES, left + columns * TILE_METRES, top]


def write_mosaics(directory: Path, pairs: Sequence[Pixels], side: int) -> Rasters:
    """Write `pairs` (2, 256, 256, 3) with `write_mosaic`, into the new `directory`."""
    directory.mkdir()
    return tuple(
        write_mosaic(directory / f"{date}.tif", [pair[index] for pair in pairs], side)
        for index, date in enumerate(("before", "after"))
    )


def write_mosaic(path: Path, tiles: Iterable[Pixels], side: int) -> Path:
    """Write `tiles` in rows of `side`, as a tiled, deflate-compressed GeoTIFF at `path`."""
    tiles = list(tiles)
    size = {"width": side * TILE_SIZE, "height": math.ceil(len(tiles) / side) * TILE_SIZE}
    with rasterio.open(path, "w", **size, **GEOTIFF_PROFILE) as mosaic:
        for index, pixels in enumerate(tiles):
            row, col = divmod(index, side)
            window = Window(col * TILE_SIZE, row * TILE_SIZE, TILE_SIZE, TILE_SIZE)
            mosaic.write(pixels.transpose(2, 0, 1), window=window)
    return path
