"""The read, predict and polygonize stages, as functions of one batch that executors schedule."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import rasterio
import shapely

from model_runtime.core.batches import Alignment, PredictionBatch, TileBatch
from model_runtime.core.class_schema import MaskClass
from model_runtime.core.columns import RecordColumns
from model_runtime.core.records import Record, Status
from model_runtime.core.tiles import MIN_COVERAGE, TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.grid import TILE_CORNERS
from model_runtime.geo.mosaic import format_tile_files
from model_runtime.geo.reading import TileArrays, allocate_tile_arrays, fill_gaps
from model_runtime.geo.stack import RasterStack
from model_runtime.pipeline.fragments import Fragment, polygonize_masks
from model_runtime.pipeline.layout import TileIndex
from model_runtime.predictors.base import Predictor


@dataclass(frozen=True)
class BatchLayout:
    """Relates the tiles of a batch to the rows of its `TileBatch` and `PredictionBatch`.

    Attributes:
        tile_indices: Every tile of the batch.
        coverages: The coverage of each tile that could be read.
        rows: The row of each tile that has at least `MIN_COVERAGE`.
        alignments: The later dates' alignments in each tile that was registered.
    """

    tile_indices: Sequence[TileIndex]
    coverages: Mapping[TileIndex, float]
    rows: Mapping[TileIndex, int]
    alignments: Mapping[TileIndex, Sequence[Alignment]]

    def get_read_status(self, index: TileIndex) -> Status:
        """Return the status that a tile has if it gets no prediction."""
        if any(alignment.is_misaligned for alignment in self.alignments.get(index, ())):
            return Status.MISALIGNED
        return Status.NO_DATA if index in self.coverages else Status.UNREADABLE

    def split_by_stack(self) -> dict[RasterStack, "BatchLayout"]:
        """Return a layout for the tiles of each stack. The rows stay those of the whole batch."""
        groups = defaultdict(list)
        for index in self.tile_indices:
            groups[index.stack].append(index)
        return {stack: replace(self, tile_indices=group) for stack, group in groups.items()}


def read_batch(
    tile_indices: Sequence[TileIndex],
    read_tile: Callable[[TileIndex, TileArrays], TileBatch | None],
) -> tuple[BatchLayout, TileBatch | None]:
    """Read tiles, which may belong to several stacks with the same number of dates.

    Args:
        tile_indices: One or more tiles to read.
        read_tile: Reads a tile into the given arrays, as `StackReader.read_tile` does.

    Returns:
        The layout, and the tiles with at least `MIN_COVERAGE`, or None if there are none.
    """
    pixels, valid = allocate_tile_arrays(len(tile_indices), len(tile_indices[0].stack.rasters))
    coverages: dict[TileIndex, float] = {}
    rows: dict[TileIndex, int] = {}
    alignments: dict[TileIndex, Sequence[Alignment]] = {}
    # Within an environment, GDAL's messages go to `logging` and not to the terminal.
    with rasterio.Env():
        for index in tile_indices:
            # The next tile overwrites the row of a tile that is left out.
            row = len(rows)
            tile = read_tile(index, (pixels[row : row + 1], valid[row : row + 1]))
            if tile is None:
                continue
            if tile.alignments:
                alignments[index] = tile.alignments
            coverages[index] = tile.coverages[0]
            if coverages[index] >= MIN_COVERAGE:
                fill_gaps(tile)
                rows[index] = row
    layout = BatchLayout(tile_indices, coverages, rows, alignments)
    if not rows:
        return layout, None
    pixel_areas = [index.stack.grid.pixel_area for index in rows]
    return layout, TileBatch(pixels[: len(rows)], valid[: len(rows)], pixel_areas)


def predict_batch(predictor: Predictor, tiles: TileBatch | None) -> PredictionBatch:
    """Return one row of predictions for each of the tiles that `read_batch` returned."""
    return PredictionBatch({"status": []}) if tiles is None else predictor.predict(tiles)


def collect_tiles(
    layout: BatchLayout, predictions: PredictionBatch, record_type: type[Record]
) -> RecordColumns:
    """Return the record of every tile in `layout`, in the ids and the CRS of their one grid.

    Args:
        layout: A value of `BatchLayout.split_by_stack`.
        predictions: The result of `predict_batch`.
        record_type: The record class whose fields the predicted columns fill.
    """
    indices = layout.tile_indices
    stack = indices[0].stack
    tile_ids = [index.tile_id for index in indices]
    rows, cols = np.divmod(tile_ids, stack.grid.column_count)
    values: dict[str, list[Any]] = {
        "tile_id": tile_ids,
        "row": rows.tolist(),
        "col": cols.tolist(),
        "coverage": [round(layout.coverages.get(index, 0.0), 4) for index in indices],
        "status": [layout.get_read_status(index) for index in indices],
    }
    alignments = [layout.alignments.get(index, ()) for index in indices]
    if len(stack.rasters) > 2:
        values["offsets"] = [[date.offset for date in dates] for dates in alignments]
    elif stack.align:
        offsets = [dates[0].offset if dates else None for dates in alignments]
        values["offset_x"] = [offset[0] if offset else None for offset in offsets]
        values["offset_y"] = [offset[1] if offset else None for offset in offsets]
    if stack.name:
        values["pair"] = [format_tile_files(stack.rasters, stack.grid, i) for i in tile_ids]
    batch_rows = [layout.rows.get(index) for index in indices]
    # A predictor replaces the status, and may replace the coverage, for example to leave cloud out.
    for name, predicted in predictions.columns.items():
        defaults = values.get(name) or [getattr(record_type, name, None)] * len(indices)
        values[name] = [
            default if row is None else predicted[row]
            for row, default in zip(batch_rows, defaults, strict=True)
        ]
    corners = TILE_SIZE * np.column_stack([cols, rows])[:, None] + TILE_CORNERS[[0, 2, 3, 1]]
    rings = frames.apply_affine(stack.grid.transform, corners.reshape(-1, 2)).reshape(-1, 4, 2)
    return RecordColumns.from_values(record_type, shapely.polygons(rings), values)


def polygonize_batch(
    layout: BatchLayout, predictions: PredictionBatch, mask_classes: Sequence[MaskClass]
) -> list[Fragment]:
    """Return the fragments of `mask_classes`, class by class. See `collect_tiles` for the rest."""
    indices = layout.tile_indices
    tile_ids = {layout.rows[index]: index.tile_id for index in indices if index in layout.rows}
    fragments = []
    grid = indices[0].stack.grid
    for name in (mask_class.name for mask_class in mask_classes):
        if name in predictions.masks:
            fragments += polygonize_masks(name, predictions.masks[name], tile_ids, grid)
        for row, class_name, event, masks in predictions.event_masks:
            if class_name == name and row in tile_ids:
                parts = polygonize_masks(name, masks, {0: tile_ids[row]}, grid)
                fragments += [part._replace(event=event) for part in parts]
    return fragments
