"""Samples polygons at a bounded number of pixels. Unlike in a label raster, they may overlap."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from model_runtime.geo.shapes import Shapes

INTERIOR_SAMPLE_COUNT = 48
"""The approximate number of points inside a polygon, whatever its size."""
MAX_LATTICE_SIZE = 2048
BOUNDARY_SAMPLE_COUNT = 32


class Samples(NamedTuple):
    """P pixels of N polygons, at least one of each.

    Attributes:
        points: The columns and rows, (P, 2).
        rows: The ascending index of each point's polygon, (P,).
    """

    points: NDArray[np.int64]
    rows: NDArray[np.int64]

    def compute_means(self, values: NDArray[Any], is_valid: NDArray[np.bool_]) -> NDArray[Any]:
        """Return each polygon's mean (N, ...) of the valid `values` (P, ...), or 0 without any."""
        starts = np.flatnonzero(np.diff(self.rows, prepend=-1))
        sums = np.add.reduceat(np.where(is_valid, values, 0), starts, dtype=np.float32)
        return np.asarray(sums / np.add.reduceat(is_valid, starts, dtype=np.float32).clip(1))


def sample_interiors(outlines: Shapes, limits: NDArray[np.int64] | None = None) -> Samples:
    """Sample polygons (N,) in pixel coordinates on a lattice, optionally in the box `limits`."""
    corners = shapely.bounds(outlines).reshape(-1, 2, 2)
    if limits is not None:
        corners = corners.clip(limits[:2], limits[2:])
    sizes = corners[:, 1] - corners[:, 0]
    box_areas = sizes.prod(axis=1)
    cell_areas = np.minimum(shapely.area(outlines), box_areas) / INTERIOR_SAMPLE_COUNT
    steps = np.sqrt(np.maximum(cell_areas, box_areas / MAX_LATTICE_SIZE)).clip(1)
    shapes = np.ceil(sizes / steps[:, None]).astype(int).clip(1)
    counts = shapes.prod(axis=1)
    rows = np.repeat(np.arange(len(outlines)), counts)
    cell_indices = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    cells = np.column_stack(np.divmod(cell_indices, shapes[rows, 1]))
    points = corners[rows, 0] + (cells + 0.5) * (sizes / shapes)[rows]
    shapely.prepare(outlines)
    is_inside = shapely.intersects_xy(outlines[rows], points)
    # The lattice can miss a sliver.
    is_missed = np.bincount(rows, is_inside) == 0
    is_inside |= is_missed[rows] & (cell_indices == counts[rows] // 2)
    return Samples(np.floor(points[is_inside]).astype(np.int64), rows[is_inside])


def sample_boundaries(outlines: Shapes) -> Samples:
    """Sample the exterior of each polygon (N,) at `BOUNDARY_SAMPLE_COUNT` equal intervals."""
    vertices, vertex_rows = shapely.get_coordinates(
        shapely.get_exterior_ring(outlines), return_index=True
    )
    distances = np.append(0, np.linalg.norm(np.diff(vertices, axis=0), axis=1).cumsum())
    indices = np.arange(len(outlines))
    starts = distances[np.searchsorted(vertex_rows, indices)]
    stops = distances[np.searchsorted(vertex_rows, indices, side="right") - 1]
    positions = np.linspace(starts, stops, BOUNDARY_SAMPLE_COUNT, endpoint=False).T.ravel()
    points = np.column_stack([np.interp(positions, distances, axis) for axis in vertices.T])
    # Rounding keeps a wall on a pixel edge from depending on the floating-point error.
    pixels = np.floor(points.round(3)).astype(np.int64)
    return Samples(pixels, np.repeat(indices, BOUNDARY_SAMPLE_COUNT))
