"""Writes and reads the tests' geodata."""

import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine
from rasterio import warp

from model_runtime.datasets.synthetic.scene import CRS, TRANSFORM


def write_raster(
    path, pixels, crs=CRS, transform=TRANSFORM, color_tags=None, names=None, **options
):
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(
        path, "w", crs=crs, transform=transform, dtype=bands.dtype, **shape, **options
    ) as dataset:
        if color_tags:
            dataset.colorinterp = color_tags
        if names:
            dataset.descriptions = names
        dataset.write(bands)
    return path


def write_sheet(path, pixels, left, right, top, bottom, **options):
    """Write a window of the synthetic scene's `pixels` as a GeoTIFF at its position."""
    path.parent.mkdir(exist_ok=True)
    transform = Affine(0.5, 0, TRANSFORM.c + left / 2, 0, -0.5, TRANSFORM.f - top / 2)
    window = pixels[top:bottom, left:right]
    return write_raster(path, window, transform=transform, driver="GTiff", **options)


def write_warped(path, pixels, crs, scale=1.0):
    """Write the synthetic scene's `pixels` in `crs`, with `scale` times the width and height."""
    height, width = pixels.shape[:2]
    bounds = rasterio.transform.array_bounds(height, width, TRANSFORM)
    size = {"dst_width": int(width * scale), "dst_height": int(height * scale)}
    transform, *_ = warp.calculate_default_transform(CRS, crs, width, height, *bounds, **size)
    warped = np.zeros((3, size["dst_height"], size["dst_width"]), np.uint8)
    warp.reproject(
        pixels.transpose(2, 0, 1),
        warped,
        src_transform=TRANSFORM,
        src_crs=CRS,
        dst_transform=transform,
        dst_crs=crs,
        resampling=warp.Resampling.bilinear,
    )
    return write_raster(path, warped.transpose(1, 2, 0), crs, transform, nodata=0)


def write_shapes(path, shapes, crs=CRS, **options):
    geometries = shapely.to_wkb(np.array(shapes, object))
    pyogrio.raw.write(path, geometries, [], [], geometry_type="Unknown", crs=crs, **options)
    return path


def read_features(path, layer=0):
    meta, _, geometries, columns = pyogrio.raw.read(path, layer=layer)
    names, columns = ["geometry", *meta["fields"]], [shapely.from_wkb(geometries), *columns]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return sorted(rows, key=lambda row: row.get("tile_id", 0))


def create_map_box(left, top, right, bottom):
    """Return the box between two pixel corners of the synthetic scene."""
    xs, ys = rasterio.transform.xy(TRANSFORM, [bottom, top], [left, right], offset="ul")
    return shapely.box(xs[0], ys[0], xs[1], ys[1])


def store_reviews(path, decisions):
    """Store decisions by tile id as the plugin does. Any other text is a corrected change."""
    with closing(sqlite3.connect(path)) as database, database:
        # The spatial index's triggers name GDAL's functions, though no geometry changes.
        for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):
            database.create_function(f"ST_{name}", 1, bool)
        present = {row[1] for row in database.execute("PRAGMA table_info(tiles)")}
        for field, field_type in {
            "review": "TEXT",
            "correction": "TEXT",
            "has_change": "BOOLEAN",
        }.items():
            if field not in present:
                database.execute(f"ALTER TABLE tiles ADD COLUMN {field} {field_type}")
        for tile_id, text in decisions.items():
            values = (
                (text, None, None) if text in ("accepted", "rejected") else ("corrected", text, 1)
            )
            query = "UPDATE tiles SET review = ?, correction = ?, has_change = ? WHERE tile_id = ?"
            database.execute(query, (*values, tile_id))
