"""Detects overviews that do not show their raster's current pixels, and reads without them."""

from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

OVERVIEW_SUFFIXES = (".ovr", ".aux", ".rrd")
# The other formats derive their overviews from the pixels when they are read.
DRIVERS_WITH_STORED_OVERVIEWS = ("GTiff", "HFA", "GPKG", "VRT")
MAX_AGE_SECONDS = 600
"""By how much an overview file may predate its raster, as it may after both were copied."""

PATCHES_PER_SIDE = 4
PATCH_SIZE = 64
"""In pixels of the overview."""
CELL_SIZE = 8
MAX_CELL_ERROR = 0.75
"""The largest difference of a cell's mean, in standard deviations of the sampled pixels.

It allows for overviews with nearest-neighbour resampling and lossy compression.
"""
MAX_MISMATCH_FRACTION = 0.005


def disable_overviews() -> rasterio.Env:
    """Return a context in which reads use full resolution, in the sources of a VRT too."""
    # No overview is within this factor of a requested resolution.
    return rasterio.Env(GDAL_OVERVIEW_OVERSAMPLING_THRESHOLD="0")


def has_stale_overviews(dataset: DatasetReader) -> bool:
    """Return whether the overviews predate the file, or differ from a sample of its pixels."""
    if not dataset.count or not dataset.overviews(1):
        return False
    overview_files = [
        path for path in map(Path, dataset.files[1:]) if path.suffix.lower() in OVERVIEW_SUFFIXES
    ]
    with suppress(OSError):
        for path in overview_files:
            if Path(dataset.name).stat().st_mtime - path.stat().st_mtime > MAX_AGE_SECONDS:
                return True
    # GDAL removes this tag from a COG that is updated in place.
    is_cog = dataset.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG"
    if not overview_files and (is_cog or dataset.driver not in DRIVERS_WITH_STORED_OVERVIEWS):
        return False
    try:
        return _measure_mismatch(dataset) > MAX_MISMATCH_FRACTION
    except RasterioIOError:
        return True


def _measure_mismatch(dataset: DatasetReader) -> float:
    """Return the fraction of sampled cells whose mean differs in the finest overview of band 1."""
    factor = dataset.overviews(1)[0]
    side = min(PATCH_SIZE, min(dataset.shape) // factor) // CELL_SIZE * CELL_SIZE
    if not side:
        return 0.0
    offsets = (
        np.unique(
            np.linspace(0, length // factor - side, 2 * PATCHES_PER_SIDE + 1, dtype=int)[1::2]
        )
        for length in dataset.shape
    )
    patch_pairs = []
    for top, left in product(*offsets):
        window = Window(left * factor, top * factor, side * factor, side * factor)
        options = {"window": window, "out_shape": (side, side), "resampling": Resampling.average}
        overview = dataset.read(1, **options)
        with disable_overviews():
            patch_pairs.append((overview, dataset.read(1, **options)))
    values = np.array(patch_pairs, float).swapaxes(0, 1)
    values[~np.isfinite(values) | (values == dataset.nodata)] = 0
    cell_count = side // CELL_SIZE
    cells = (values[0] - values[1]).reshape(-1, cell_count, CELL_SIZE, cell_count, CELL_SIZE)
    return float((np.abs(cells.mean(axis=(2, 4))) > MAX_CELL_ERROR * values.std()).mean())
