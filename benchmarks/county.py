"""Writes a county-sized result by repeating a real one, and a grid of parcels that covers it."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import shapely

from model_runtime.geo.features import Features
from model_runtime.results.layer import ResultLayer
from model_runtime.results.schema import FOOTPRINTS, TILES


def write_county(result: Path, county: Path, repeats: int) -> int:
    """Write `repeats` by `repeats` copies of `result` to `county`, and return the tile count."""
    tiles = ResultLayer(result, TILES).read()
    left, bottom, right, top = shapely.total_bounds(shapely.from_wkb(tiles.geometries))
    for name in (TILES, FOOTPRINTS):
        source, target = ResultLayer(result, name), ResultLayer(county, name)
        features, run = source.read(), source.require_metadata()
        shapes = shapely.from_wkb(features.geometries)
        target.create(features, run)
        for copy_index, position in enumerate(product(range(repeats), repeat=2)):
            offset = np.multiply(position, (right - left, bottom - top))
            geometries = shapely.to_wkb(shapely.transform(shapes, offset.__add__))
            ids = features.columns["tile_id"] + copy_index * len(tiles.geometries)
            target.append(
                replace(
                    features, geometries=geometries, columns=features.columns | {"tile_id": ids}
                ),
                run,
            )
    return repeats**2 * len(tiles.geometries)


def write_parcels(county: Path, path: Path, side: int) -> None:
    """Write `side` by `side` rectangles that cover the result `county` to `path`."""
    tiles = ResultLayer(county, TILES).read()
    left, bottom, right, top = shapely.total_bounds(shapely.from_wkb(tiles.geometries))
    xs, ys = np.meshgrid(np.linspace(left, right, side + 1), np.linspace(bottom, top, side + 1))
    boxes = shapely.box(xs[:-1, :-1], ys[:-1, :-1], xs[1:, 1:], ys[1:, 1:]).ravel()
    Features(tiles.crs, shapely.to_wkb(boxes), {}).write(path, "parcels")
