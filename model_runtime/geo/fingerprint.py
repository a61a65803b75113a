"""Fingerprints that identify a raster from a bounded sample of its content.

`himec_qgis/layers/fingerprint.py` computes the same values in QGIS. Results store them, so the
sampling must not change.
"""

import hashlib
from itertools import product
from pathlib import Path

import numpy as np
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from model_runtime.geo.source_files import list_unreadable_sources

CHUNK_COUNT = 64
CHUNK_BYTES = 16_384
PATCHES_PER_SIDE = 4
PATCH_SIZE = 64


def hash_file_sample(path: Path) -> str:
    """Return the SHA-256 of evenly spaced chunks, which cover a file of up to 1 MiB whole."""
    digest = hashlib.sha256()
    last_offset = max(path.stat().st_size - CHUNK_BYTES, 0)
    with path.open("rb") as file:
        for offset in sorted({last_offset * i // (CHUNK_COUNT - 1) for i in range(CHUNK_COUNT)}):
            file.seek(offset)
            digest.update(file.read(CHUNK_BYTES))
    return digest.hexdigest()


def compute_patch_means(dataset: DatasetReader) -> list[float] | None:
    """Return band 1's mean in a regular grid of patches, or None if one of them is unreadable.

    Unlike a file hash, the means survive added overviews, edited tags and recompression.
    """
    height, width = (min(PATCH_SIZE, side) for side in dataset.shape)
    tops, lefts = (
        [span * (2 * i + 1) // (2 * PATCHES_PER_SIDE) for i in range(PATCHES_PER_SIDE)]
        for span in (dataset.height - height, dataset.width - width)
    )
    windows = [Window(left, top, width, height) for top, left in product(tops, lefts)]
    if any(list_unreadable_sources(dataset, window) for window in windows):
        return None
    try:
        patches = [dataset.read(1, window=window) for window in windows]
    except RasterioIOError:
        return None
    values = np.array(patches, float)
    means = np.where(np.abs(values) < 1e30, values, 0).mean(axis=(1, 2))
    return [float(f"{mean:.4g}") for mean in means]
