"""Reproduces the stretch of the releases before 0.4, which their results do not store."""

from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import rasterio
from msgspec.structs import replace
from numpy.typing import NDArray
from rasterio.enums import Resampling
from rasterio.errors import RasterioIOError
from rasterio.windows import Window

from model_runtime.geo.raster import Raster
from model_runtime.geo.stretch import Stretch

# These values are fixed by the stored results, and must not follow those of `geo.stretch`.
PERCENTILES = (1, 99)
OUTPUT_RANGE = (25, 225)
PATCH_SIZE = 96
PATCHES_PER_SIDE = 6
MAX_RATIO_TO_MEDIAN = 4
OVERVIEW_SHAPE = (512, 512)


def fit_legacy_stretch(raster: Raster, fitted: Stretch) -> Stretch:
    """Return `fitted`, the current stretch of `raster`, with the earlier conversion to 8 bits."""
    identity = Stretch(fitted.median, fitted.white)
    if raster.radiometry.dtype == np.uint8:
        return identity
    sample = _sample_values(raster)
    if sample.size and (median := np.median(sample)) > 0:
        sample = sample[sample < MAX_RATIO_TO_MEDIAN * median]
    low, high = np.percentile(sample, PERCENTILES).tolist() if sample.size else (0, 1)
    gain = (OUTPUT_RANGE[1] - OUTPUT_RANGE[0]) / ((high - low) or 1)
    return replace(identity, gain=gain, offset=OUTPUT_RANGE[0] - low * gain)


def _sample_values(raster: Raster) -> NDArray[Any]:
    """Return the values of a regular grid of patches, without pure black and white pixels."""
    radiometry = raster.radiometry
    white = np.inf if radiometry.dtype.kind == "f" else np.iinfo(radiometry.dtype).max
    with rasterio.Env(), raster.open() as dataset:

        def read_values(window: Window, shape: tuple[int, int]) -> NDArray[Any]:
            values, valid = radiometry.read_values(dataset, window, shape, Resampling.nearest)
            is_fill = (values == 0).all(axis=0) | (values == white).all(axis=0)
            return np.ravel(values[:, valid & ~is_fill])

        height, width = (min(PATCH_SIZE, side) for side in dataset.shape)
        tops, lefts = (
            np.unique(np.linspace(0, max_offset, PATCHES_PER_SIDE, dtype=int)).tolist()
            for max_offset in (dataset.height - height, dataset.width - width)
        )
        samples = [np.empty(0)]
        for top, left in product(tops, lefts):
            with suppress(RasterioIOError):
                samples.append(read_values(Window(left, top, width, height), (height, width)))
        if not any(sample.size for sample in samples):
            samples.append(read_values(Window(0, 0, dataset.width, dataset.height), OVERVIEW_SHAPE))
    return np.concatenate(samples)
