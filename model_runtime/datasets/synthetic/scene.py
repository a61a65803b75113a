"""The layout of the synthetic pair, and its changes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from model_runtime.core.tiles import TILE_SIZE, Pixels
from model_runtime.datasets.synthetic.rendering import Canvas, Conditions, House, generate_noise

FILE_NAMES = ("synthetic_before.tif", "synthetic_after.tif")
DESCRIPTION = "Synthetic: drawn by HIMEC, not a real place"
ROWS, COLUMNS = 3, 4
SHAPE = (ROWS * TILE_SIZE, COLUMNS * TILE_SIZE)
# In the open Atlantic, so that nobody takes the scene for a real place.
CRS = "EPSG:32631"
TRANSFORM = Affine(0.5, 0, 500_000, 0, -0.5, 100_000)
DATE_CONDITIONS = (
    Conditions((104, 112, 76), (4, 4), 1.05),
    Conditions((86, 106, 66), (3, 5), 0.95),
)

# A tile has a road across its middle and eight plots: 0 to 3 above it and 4 to 7 below.
# Each entry gives the plots with a house before, and those with one after.
PLOTS: dict[tuple[int, int], tuple[set[int], set[int]]] = {
    (0, 0): ({0, 1, 2, 3, 5, 6}, {0, 1, 2, 3, 5, 6}),
    (0, 1): ({4, 5}, {2, 3, 4, 5}),
    (0, 2): ({1, 6}, {1, 6}),
    (0, 3): ({2}, {2, 4}),
    (2, 0): ({0, 1, 2, 7}, {7}),
    (2, 1): ({1, 2, 5}, {1, 2, 5}),
    (2, 2): (set(), set(range(8))),
}
NEW_ROADS = {(2, 2), (2, 3)}
ROADS = {(0, 0), (0, 1), (0, 2), (0, 3), (2, 0), (2, 1)}


def draw_pair(seed: int = 0) -> tuple[Pixels, Pixels]:
    """Render the earlier and the later image, each (768, 1024, 3)."""
    return _draw_date(0, seed), _draw_date(1, seed)


def write_pair(directory: Path) -> tuple[Path, Path]:
    """Write the pair as two GeoTIFF files, and return their paths."""
    return _write_rasters(directory, draw_pair())


def write_test_tile(directory: Path) -> tuple[Path, Path]:
    """Write a one-tile pair in which two houses are built, and return the two paths."""
    images = []
    for date_index, conditions in enumerate(DATE_CONDITIONS):
        canvas = Canvas((TILE_SIZE, TILE_SIZE), conditions, np.random.default_rng(0))
        canvas.draw_road(0, TILE_SIZE, TILE_SIZE / 2)
        for x in (158, 218) if date_index else ():
            canvas.draw_house(House(x, 68, TILE_SIZE / 2, seed=x))
        images.append(canvas.render_image(np.random.default_rng(date_index)))
    return _write_rasters(directory, images)


def write_raster(path: Path, pixels: Pixels, transform: Affine = TRANSFORM, **tags: str) -> None:
    """Write an (H, W, 3) image as a GeoTIFF in `CRS`, creating its directory if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = dict(zip(("height", "width", "count"), pixels.shape, strict=True))
    with rasterio.open(path, "w", crs=CRS, transform=transform, dtype="uint8", **shape) as file:
        file.write(pixels.transpose(2, 0, 1))
        file.update_tags(**tags)


def _write_rasters(directory: Path, images: Sequence[Pixels]) -> tuple[Path, Path]:
    paths = directory / FILE_NAMES[0], directory / FILE_NAMES[1]
    for path, pixels in zip(paths, images, strict=True):
        write_raster(path, pixels, TIFFTAG_IMAGEDESCRIPTION=DESCRIPTION)
    return paths


def _draw_date(date_index: int, seed: int) -> Pixels:
    terrain_rng = np.random.default_rng(seed)
    canvas = Canvas(SHAPE, DATE_CONDITIONS[date_index], terrain_rng)
    for row, col in sorted(ROADS | NEW_ROADS if date_index else ROADS):
        canvas.draw_road(col * TILE_SIZE, (col + 1) * TILE_SIZE, (row + 0.5) * TILE_SIZE)
    for (row, col), occupied_plots in PLOTS.items():
        road_y = (row + 0.5) * TILE_SIZE
        for plot in sorted(occupied_plots[date_index]):
            x = col * TILE_SIZE + 38 + 60 * (plot % 4)
            y = road_y + (60 if plot > 3 else -60)
            canvas.draw_house(House(x, y, road_y, seed=seed + 100 * row + 10 * col + plot))
    woodland = generate_noise(terrain_rng, SHAPE, 130)
    for y, x in terrain_rng.integers(SHAPE, size=(3500, 2)):
        is_building_zone = y // TILE_SIZE != 1 and abs(y % TILE_SIZE - TILE_SIZE / 2) < 92
        if not is_building_zone and woodland[y, x] > terrain_rng.normal(0.3, 0.5):
            canvas.draw_tree(x, y, terrain_rng)
    return canvas.render_image(np.random.default_rng([seed, date_index]))
