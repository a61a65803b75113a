"""The polygonize stage: turns the masks of a batch of tiles into fragments of footprints."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.special import expit

from model_runtime.core.batches import Event, MaskBatch
from model_runtime.core.runs import Runs
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo.grid import Grid

TOP, LEFT, BOTTOM, RIGHT = range(4)
ROW_COL_STEPS = ((-1, 0), (0, -1), (1, 0), (0, 1))
"""The offset of the neighbouring tile on each side."""


class Fragment(NamedTuple):
    """A connected component of one class's mask within one tile.

    Attributes:
        tile_id: The tile's id in its grid.
        outline: The polygon as well-known binary, in the grid's pixel coordinates.
        probability_sum: The sum of its pixels' probabilities.
        is_reported: Whether it makes a footprint even if it merges with no other fragment.
        borders: Its pixels along `TOP`, `LEFT`, `BOTTOM` and `RIGHT`, each as a bit set.
        gaps: The tile's areas without data, in the same form as `outline`.
        event: In a series, when it changed.
    """

    tile_id: int
    class_name: str
    outline: bytes
    pixel_count: int
    probability_sum: float
    is_reported: bool
    borders: Sequence[int]
    gaps: Sequence[bytes]
    event: Event | None = None


def polygonize_masks(
    class_name: str, masks: MaskBatch, tile_ids: Mapping[int, int], grid: Grid
) -> list[Fragment]:
    """Polygonize one class in several tiles.

    Args:
        class_name: The name of the mask class.
        masks: That class's masks for a batch.
        tile_ids: The id in `grid` of each row of `masks` that is to be polygonized.
        grid: The grid that contains the tiles.

    Returns:
        In the order of `tile_ids`, the reported components, and the others that touch a border
        and so may extend a neighbouring tile's.
    """
    rows = [row for row in tile_ids if _may_have_fragments(masks, row)]
    if not rows:
        return []
    binary_masks = [masks.binary[row] for row in rows]
    logits = [masks.logits[row] for row in rows]
    origins = TILE_SIZE * np.array([grid.get_row_col(tile_ids[row])[::-1] for row in rows], float)
    runs = Runs.from_masks(binary_masks)
    lengths = runs.lengths
    probabilities = expit(np.concatenate(list(map(np.ndarray.__getitem__, logits, binary_masks))))
    run_sums = np.add.reduceat(probabilities.astype(float), np.cumsum(lengths) - lengths)
    probability_sums = np.bincount(runs.labels, run_sums)
    pixel_counts = runs.count_pixels()
    mask_indices = runs.get_component_masks()
    is_reported = (pixel_counts >= masks.min_pixels) & masks.is_reported[rows][mask_indices]
    borders = _collect_borders(runs)
    is_kept = is_reported.copy()
    is_kept[list(borders)] = True
    outlines = shapely.to_wkb(runs.select_components(is_kept).trace_polygons(origins))
    gaps = _polygonize_gaps(logits, origins)
    fragments = []
    for label, outline in zip(np.flatnonzero(is_kept).tolist(), outlines, strict=True):
        mask_index = int(mask_indices[label])
        fragment = Fragment(
            tile_id=tile_ids[rows[mask_index]],
            class_name=class_name,
            outline=outline,
            pixel_count=int(pixel_counts[label]),
            probability_sum=float(probability_sums[label]),
            is_reported=bool(is_reported[label]),
            borders=borders.get(label, (0, 0, 0, 0)),
            gaps=gaps.get(mask_index, ()),
        )
        fragments.append(fragment)
    return fragments


def _may_have_fragments(masks: MaskBatch, row: int) -> bool:
    mask = masks.binary[row]
    if not mask.any():
        return False
    edges = np.s_[:: TILE_SIZE - 1]
    return bool(masks.is_reported[row] or mask[edges].any() or mask[:, edges].any())


def _collect_borders(runs: Runs) -> dict[int, list[int]]:
    """Return `Fragment.borders`, by label, for the components that touch the tile's border."""
    borders: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for side, is_touching, starts, stops in (
        (TOP, runs.rows == 0, runs.starts, runs.stops),
        (LEFT, runs.starts == 0, runs.rows, runs.rows + 1),
        (BOTTOM, runs.rows == TILE_SIZE - 1, runs.starts, runs.stops),
        (RIGHT, runs.stops == TILE_SIZE, runs.rows, runs.rows + 1),
    ):
        columns = (values[is_touching].tolist() for values in (runs.labels, starts, stops))
        for label, start, stop in zip(*columns, strict=True):
            borders[label][side] |= (1 << stop) - (1 << start)
    return borders


def _polygonize_gaps(
    logits: Sequence[NDArray[Any]], origins: NDArray[np.float64]
) -> dict[int, list[bytes]]:
    """Return the polygons of the -inf areas, by the index in `logits`, for those that have any."""
    indices = [index for index, tile_logits in enumerate(logits) if tile_logits.min() == -np.inf]
    gaps = defaultdict(list)
    if indices:
        runs = Runs.from_masks([logits[index] == -np.inf for index in indices])
        polygons = shapely.to_wkb(runs.trace_polygons(origins[indices]))
        for mask_index, polygon in zip(runs.get_component_masks().tolist(), polygons, strict=True):
            gaps[indices[mask_index]].append(polygon)
    return gaps
