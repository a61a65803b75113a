"""Rasterizes a tile's polygons at once, in a fraction of the time of one `rasterio` call."""

import numpy as np
import shapely
from numpy.typing import NDArray

from model_runtime.geo.morphology import Mask
from model_runtime.geo.shapes import Shapes


def fill_polygons(polygons: Shapes, box: NDArray[np.int64], stride: int = 1) -> Mask:
    """Return the cells (H, W) of `box` whose centres lie in any of `polygons` (N,).

    Args:
        polygons: Valid polygons in pixel coordinates. They may overlap.
        box: The left, top, right and bottom pixel edges.
        stride: The side of a cell in pixels.
    """
    width, height = ((box[2:] - box[:2]) // stride).tolist()
    rings = shapely.get_rings(shapely.orient_polygons(polygons))
    vertices, ring_ids = shapely.get_coordinates(rings, return_index=True)
    # Cell centres are at whole coordinates.
    x, y = ((vertices - box[:2]) / stride - 0.5).T
    vertex_rows = np.ceil(y).clip(0, height).astype(np.int64)
    counts = np.abs(np.diff(vertex_rows)) * (np.diff(ring_ids) == 0)
    # One entry for each crossing of an edge with a row of centres.
    edges = np.repeat(np.arange(len(counts)), counts)
    first_rows = np.minimum(vertex_rows[:-1], vertex_rows[1:])
    rows = np.arange(len(edges)) + (first_rows - counts.cumsum() + counts)[edges]
    rises = y[edges + 1] - y[edges]
    crossings = x[edges] + (rows - y[edges]) * (x[edges + 1] - x[edges]) / rises
    cols = np.ceil(crossings).clip(0, width).astype(np.int64)
    winding_steps = np.zeros((height, width + 1), np.int16)
    np.add.at(winding_steps, (rows, cols), np.sign(rises).astype(np.int16))
    return np.asarray(winding_steps.cumsum(axis=1, dtype=np.int16)[:, :-1] != 0)
