"""Boxes in grid pixels, each of which is its left, top, right and bottom edge."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo.grid import Grid


def pad_box(box: NDArray[np.int64], padding: int) -> NDArray[np.int64]:
    """Enlarge `box` (..., 4) by `padding` on every side."""
    return np.asarray(box + np.repeat([-padding, padding], 2))


def iterate_squares(
    grid: Grid, tile_ids: NDArray[np.int64], side: int
) -> Iterator[tuple[NDArray[np.int64], list[int]]]:
    """Divide `grid` into squares of `side` tiles, and yield those with `tile_ids`, row by row.

    Yields:
        A square's box (4,), and those of `tile_ids` that it contains.
    """
    rows, cols = np.divmod(tile_ids, grid.column_count)
    corner_ids = tile_ids - rows % side * grid.column_count - cols % side
    order = corner_ids.argsort(kind="stable")
    unique_ids, starts, counts = np.unique(corner_ids[order], return_index=True, return_counts=True)
    for corner_id, start, count in zip(unique_ids, starts, counts, strict=True):
        row, col = grid.get_row_col(corner_id)
        box = np.array([col, row, col + side, row + side]) * TILE_SIZE
        yield box, tile_ids[order[start : start + count]].tolist()
