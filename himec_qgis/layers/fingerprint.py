"""Compares a raster file with the fingerprint that a run stored for its input.

The sampling is that of `model_runtime/geo/fingerprint.py`, which the plugin cannot import.
"""

from __future__ import annotations

import hashlib
import math
from array import array
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from osgeo import gdal

CHUNK_COUNT, CHUNK_BYTES = 64, 16_384
PATCHES_PER_SIDE, PATCH_SIZE, PATCH_MEAN_TOLERANCE = 4, 64, 0.01


def is_same_raster(stored: dict[str, Any], path: Path) -> bool:
    """Return whether the file is the run's input, by the strongest evidence in `stored`."""
    status = path.stat()
    has_same_size = status.st_size == stored["bytes"]
    if has_same_size and stored.get("file_sha256"):
        return bool(_hash_file_sample(path) == stored["file_sha256"])
    if stored.get("patch_means") and (means := _compute_patch_means(path)):
        pairs = zip(stored["patch_means"], means)
        return all(math.isclose(*pair, rel_tol=PATCH_MEAN_TOLERANCE) for pair in pairs)
    has_moved = path.resolve() != Path(stored["source"])
    return has_same_size and (has_moved or int(status.st_mtime) == stored["modified"])


def _hash_file_sample(path: Path) -> str:
    digest, last_offset = hashlib.sha256(), max(path.stat().st_size - CHUNK_BYTES, 0)
    with path.open("rb") as file:
        for offset in sorted({last_offset * i // (CHUNK_COUNT - 1) for i in range(CHUNK_COUNT)}):
            file.seek(offset)
            digest.update(file.read(CHUNK_BYTES))
    return digest.hexdigest()


def _compute_patch_means(path: Path) -> list[float] | None:
    # GDAL reports a failure by None, or by RuntimeError if any plugin has enabled exceptions.
    with suppress(RuntimeError):
        if (dataset := gdal.Open(str(path))) is None:
            return None
        band, means = dataset.GetRasterBand(1), []
        height, width = min(PATCH_SIZE, band.YSize), min(PATCH_SIZE, band.XSize)
        tops, lefts = (
            [span * (2 * i + 1) // (2 * PATCHES_PER_SIDE) for i in range(PATCHES_PER_SIDE)]
            for span in (band.YSize - height, band.XSize - width)
        )
        for top, left in product(tops, lefts):
            if not (
                content := band.ReadRaster(left, top, width, height, buf_type=gdal.GDT_Float64)
            ):
                return None
            values = array("d", bytes(content))
            means.append(sum(value for value in values if abs(value) < 1e30) / len(values))
        return means
    return None
