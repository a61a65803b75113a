"""Rewrites the benchmark's mosaics in formats that are slower to read."""

import math
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

from model_runtime.core.tiles import TILE_SIZE

STRIPPED_TILE_ROWS = 5
JPEG_COG = {"driver": "COG", "compress": "JPEG", "quality": 90, "num_threads": "ALL_CPUS"}


def _build_variant_path(source: Path, variant: str) -> Path:
    return source.with_stem(f"{source.stem}_{variant}")


def write_stripped(source: Path) -> Path:
    """Write the same tiles as a wide GeoTIFF in compressed strips, and return its path."""
    with rasterio.open(source) as dataset:
        rows = np.split(dataset.read(), dataset.height // TILE_SIZE, axis=1)
        row_count = math.gcd(len(rows), STRIPPED_TILE_ROWS)
        pixels = np.block([rows[start::row_count] for start in range(row_count)])
        layout = {"height": pixels.shape[1], "width": pixels.shape[2], "tiled": False}
        profile = dataset.profile | layout | {"blockysize": 1, "compress": "deflate", "zlevel": 1}
    with rasterio.open(_build_variant_path(source, "strips"), "w", **profile) as target:
        target.write(pixels)
    return _build_variant_path(source, "strips")


def write_jpeg_cog(source: Path) -> Path:
    """Write `source` as a JPEG-compressed COG, and return its path."""
    rasterio.shutil.copy(source, _build_variant_path(source, "cog"), **JPEG_COG)
    return _build_variant_path(source, "cog")


def write_web_mercator(source: Path) -> Path:
    """Write `source` reprojected to EPSG:3857, and return its path."""
    with (
        rasterio.open(source) as dataset,
        WarpedVRT(dataset, crs="EPSG:3857", resampling=Resampling.bilinear) as warped,
    ):
        rasterio.shutil.copy(warped, _build_variant_path(source, "mercator"), "GTiff", tiled=True)
    return _build_variant_path(source, "mercator")


def write_upsampled_cog(source: Path) -> Path:
    """Write `source` with five times finer pixels and overviews, and return its path."""
    upsampled = write_repeated_vrt(source, 1, scale=5)
    rasterio.shutil.copy(
        upsampled, _build_variant_path(source, "fine"), overview_resampling="AVERAGE", **JPEG_COG
    )
    return _build_variant_path(source, "fine")


def write_repeated_vrt(source: Path, repeats: int, scale: int = 1) -> Path:
    """Write a VRT of `repeats` by `repeats` copies, with `scale` times finer pixels."""
    with rasterio.open(source) as dataset:
        side, crs, layout = dataset.width, dataset.crs, dataset.transform
    step = side * scale
    bands = ""
    for band in (1, 2, 3):
        copies = (
            f"<SimpleSource><SourceFilename>{source}</SourceFilename><SourceBand>{band}</SourceBand>"
            f'<SrcRect xOff="0" yOff="0" xSize="{side}" ySize="{side}"/>'
            f'<DstRect xOff="{x * step}" yOff="{y * step}" xSize="{step}" ySize="{step}"/>'
            "</SimpleSource>"
            for x, y in product(range(repeats), repeat=2)
        )
        bands += f'<VRTRasterBand dataType="Byte">{"".join(copies)}</VRTRasterBand>'
    transform = f"{layout.c}, {layout.a / scale}, 0, {layout.f}, 0, {layout.e / scale}"
    path = _build_variant_path(source, f"{repeats}_{scale}").with_suffix(".vrt")
    path.write_text(
        f'<VRTDataset rasterXSize="{repeats * step}" rasterYSize="{repeats * step}">'
        f"<SRS>{crs}</SRS><GeoTransform>{transform}</GeoTransform>{bands}</VRTDataset>"
    )
    return path
