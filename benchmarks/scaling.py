"""Times `himec describe` on other formats and on a scattered mask, and measures its memory."""

import math
from functools import partial

import numpy as np
import shapely

from benchmarks import forms
from benchmarks.mosaic import CRS, TILE_METRES, TRANSFORM, Rasters, build_extent_option
from benchmarks.timing import sample_memory, time_run
from benchmarks.workspace import HALF, TENTH, Workspace
from model_runtime.geo.features import Features

MOSAIC_REPEATS = 20
MEMORY_SCALES = (0.1, 0.5, 10)
"""The sizes of the jobs whose memory is measured, in multiples of the workspace's mosaic."""


def print_time_ratio(label: str, seconds: float, baseline: float) -> None:
    """Print `seconds` as a multiple of the seconds of `baseline`."""
    print(f"{label}: {seconds / baseline:.2f} times as long", flush=True)


def time_scattered_mask(pair: Rasters, side: int) -> float:
    """Time a parcel on each of the `side` by `side` tiles, each in a random copy of `pair`."""
    large_pair = tuple(forms.write_repeated_vrt(path, MOSAIC_REPEATS) for path in pair)
    indices = np.indices((side, side)).reshape(2, -1)
    copies = np.random.default_rng(0).integers(MOSAIC_REPEATS, size=indices.shape)
    cols, rows = indices + side * copies + 0.5
    parcels = shapely.buffer(
        shapely.points(TRANSFORM.c + cols * TILE_METRES, TRANSFORM.f - rows * TILE_METRES), 20
    )
    mask = pair[0].with_name("parcels.gpkg")
    Features(CRS, shapely.to_wkb(parcels), {}).write(mask, "parcels")
    return time_run(large_pair, "--mask", mask)


def benchmark_scaling(workspace: Workspace) -> None:
    """Print the relative times of other formats and of a scattered mask, with half changed."""
    side = workspace.small_side
    pair = workspace.get_mosaics(HALF, side)
    baseline = time_run(pair)
    print(f"{side**2} tiles: {baseline:.1f} s, and against that:")
    for label, write_variant in (
        ("Compressed strips", forms.write_stripped),
        ("JPEG-compressed COG", forms.write_jpeg_cog),
        ("Both dates in Web Mercator", forms.write_web_mercator),
    ):
        print_time_ratio(label, time_run(tuple(map(write_variant, pair))), baseline)
    scattered = time_scattered_mask(pair, side)
    print_time_ratio("As many parcels, scattered over a large mosaic", scattered, baseline)
    quarter = workspace.get_mosaics(HALF, math.ceil(side / 2))
    upsampled = time_run(tuple(map(forms.write_upsampled_cog, quarter)))
    print_time_ratio("10 cm with overviews, on a quarter as many", upsampled, time_run(quarter))


def benchmark_memory(workspace: Workspace) -> None:
    """Print the peak memory of all processes, on extents of a VRT that repeats the mosaic."""
    repeats = math.ceil(math.sqrt(max(MEMORY_SCALES)))
    pair = [forms.write_repeated_vrt(path, repeats) for path in workspace.get_mosaics(TENTH)]
    for scale in MEMORY_SCALES:
        side = max(round(workspace.side * math.sqrt(scale)), 1)
        cost = sample_memory(partial(time_run, pair, *build_extent_option(side, side)))
        print(f"Peak memory at {side**2} tiles: {cost.megabytes:.0f} MB", flush=True)
