"""Times the comparison with a register against `himec describe`, and measures its memory."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyogrio
import shapely

from benchmarks.timing import run_himec, time_run
from model_runtime.core.tiles import TILE_SIZE, Pixels
from model_runtime.datasets.images import open_image
from model_runtime.datasets.synthetic.scene import CRS, TRANSFORM, write_raster
from model_runtime.datasets.world import MaskedScene
from model_runtime.evaluation.register import DISTORTIONS, simulate_register
from model_runtime.geo.shapes import Shapes

SCENE_SIZE = 2 * TILE_SIZE
CHANGED_SCENE_INTERVAL = 10
"""In the earlier date of `himec describe`, one scene in so many is rotated, and so has changed."""
BUILDING_SPACING_M = 20


def print_speed_ratio(
    scenes: Sequence[MaskedScene], side: int, directory: Path, options: Sequence[object]
) -> None:
    """Time both commands, with `options`, on a mosaic of `side` by `side` of `scenes`."""
    images, outlines = _draw_mosaic(scenes, side)
    earlier_images = [
        image if index % CHANGED_SCENE_INTERVAL else np.rot90(image)
        for index, image in enumerate(images)
    ]
    before = _write_mosaic(directory / "before.tif", earlier_images, side)
    after = _write_mosaic(directory / "after.tif", images, side)
    register = _write_register(directory / "register.gpkg", outlines)
    describe_seconds = time_run((before, after), *options)
    compare_seconds = time_run((after, register), *options, task="compare")
    print(
        f"{4 * side**2} tiles, {len(outlines)} buildings: describe {describe_seconds:.1f} s, "
        f"compare {compare_seconds:.1f} s, ratio {compare_seconds / describe_seconds:.2f}"
    )


def print_peak_memory(
    scenes: Sequence[MaskedScene], building_count: int, directory: Path, options: Sequence[object]
) -> None:
    """Compare 64 tiles with a tenth of `building_count` buildings around them, and with all."""
    side = 4
    images, outlines = _draw_mosaic(scenes, side)
    image = _write_mosaic(directory / "image.tif", images, side)
    for count in (building_count // 10, building_count):
        rows, cols = np.divmod(np.arange(count - len(outlines)), 1000)
        x = TRANSFORM.c + BUILDING_SPACING_M * cols
        y = TRANSFORM.f + BUILDING_SPACING_M * (rows + 1)
        polygons = np.append(outlines, shapely.box(x, y, x + 12, y + 9))
        register = _write_register(directory / f"register_{count}.gpkg", polygons)
        output = directory / f"result_{count}.gpkg"
        cost = run_himec("compare", image, register, "-o", output, "--device", "cpu", *options)
        print(f"{count} buildings: {cost.seconds:.1f} s, peak {cost.megabytes:.0f} MB")


def _draw_mosaic(scenes: Sequence[MaskedScene], side: int) -> tuple[list[Pixels], Shapes]:
    """Return `side` squared images in row-major order, and their simulated register in `CRS`."""
    full_scenes = (scene for scene in scenes if scene.read_mask().shape == (SCENE_SIZE,) * 2)
    images = []
    registers = []
    for index, scene in enumerate(islice(cycle(full_scenes), side**2)):
        images.append(np.asarray(open_image(scene.images[0])))
        mask = scene.read_mask()
        register = simulate_register(mask, TRANSFORM.a, DISTORTIONS["shifted"], str(index))
        row, col = divmod(index, side)
        origin = TRANSFORM * (col * SCENE_SIZE, row * SCENE_SIZE)
        points = shapely.get_coordinates(register.outlines)
        registers.append(shapely.set_coordinates(register.outlines, points * [1, -1] + origin))
    return images, np.concatenate(registers)


def _write_mosaic(path: Path, images: Sequence[Pixels], side: int) -> Path:
    rows = [np.hstack(images[start : start + side]) for start in range(0, side**2, side)]
    write_raster(path, np.vstack(rows))
    return path


def _write_register(path: Path, outlines: Shapes) -> Path:
    options = {"geometry_type": "Unknown", "crs": CRS, "layer_options": {"SPATIAL_INDEX": "NO"}}
    pyogrio.raw.write(path, shapely.to_wkb(outlines), [], [], **options)
    return path
