"""The tasks of a run, and the serial merge between them.

`describe_chunk` finishes everything that depends on one tile alone. `merge_chunks` groups the
fragments that touch a tile border, and sends each chunk's complete groups to `outline_groups`.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from model_runtime.core.columns import RecordColumns
from model_runtime.core.records import Footprint
from model_runtime.core.steps import StepBlock
from model_runtime.pipeline.executor import PendingResult, Session
from model_runtime.pipeline.footprints import FootprintMerger, FragmentGroup
from model_runtime.pipeline.fragments import Fragment
from model_runtime.pipeline.layout import RunLayout, TileIds
from model_runtime.pipeline.outlines import create_footprints
from model_runtime.pipeline.stages import collect_tiles, polygonize_batch, predict_batch
from model_runtime.pipeline.worker import Worker

GroupsByStack = Mapping[int, Sequence[FragmentGroup]]
"""The key is the stack's index in `RunLayout.stacks`."""


class CompletedFootprints(NamedTuple):
    """F footprints, and the run's id (F,) of the tile that completes each."""

    records: RecordColumns
    completing_tile_ids: TileIds

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join any number of parts, and sort them stably by `completing_tile_ids`."""
        if not parts:
            return cls(RecordColumns.create_empty(Footprint), np.empty(0, np.int64))
        tile_ids = np.concatenate([part.completing_tile_ids for part in parts])
        order = tile_ids.argsort(kind="stable")
        records = RecordColumns.concatenate([part.records for part in parts])
        return cls(records.select_rows(order), tile_ids[order])


@dataclass(frozen=True)
class ChunkResult:
    """The result of `describe_chunk`, in the run's CRS and tile ids.

    Attributes:
        tiles: The records, by ascending id.
        footprints: The footprints that touch no tile border.
        border_fragments: The fragments that touch one, for each tile that has any.
    """

    tiles: RecordColumns
    footprints: CompletedFootprints
    border_fragments: Mapping[int, Sequence[Fragment]]

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        """Join one or more chunks without a common tile, in any order."""
        tiles = RecordColumns.concatenate([chunk.tiles for chunk in chunks])
        return cls(
            tiles.select_rows(tiles.tile_ids.argsort()),
            CompletedFootprints.concatenate([chunk.footprints for chunk in chunks]),
            {key: value for chunk in chunks for key, value in chunk.border_fragments.items()},
        )


def describe_chunk(worker: Worker, tile_ids: TileIds) -> ChunkResult:
    """Read, predict and polygonize the run's ascending `tile_ids`."""
    layout = worker.layout
    predictor = worker.predictor
    mask_classes = predictor.mask_classes if worker.settings.footprints else ()
    stack_indices = {layout.stacks[index]: index for index, _ in layout.split_by_stack(tile_ids)}
    tiles = []
    interior_groups = defaultdict(list)
    border_fragments = defaultdict(list)
    with closing(worker.read_batches(tile_ids)) as batches:
        for batch_layout, tile_batch in batches:
            predictions = predict_batch(predictor, tile_batch)
            for stack, stack_layout in batch_layout.split_by_stack().items():
                stack_index = stack_indices[stack]
                first_tile_id = int(layout.first_tile_ids[stack_index])
                records = collect_tiles(stack_layout, predictions, predictor.record_type)
                tiles.append(layout.convert_from_grid(records, stack_index))
                for fragment in polygonize_batch(stack_layout, predictions, mask_classes):
                    if any(fragment.borders):
                        border_fragments[first_tile_id + fragment.tile_id].append(fragment)
                    else:
                        group = FragmentGroup([fragment], fragment.tile_id)
                        interior_groups[stack_index].append(group)
    footprints = outline_groups(interior_groups, worker)
    return ChunkResult(RecordColumns.concatenate(tiles), footprints, dict(border_fragments))


def outline_groups(groups_by_stack: GroupsByStack, worker: Worker) -> CompletedFootprints:
    """Return the footprint of each group, in the run's CRS and tile ids."""
    layout = worker.layout
    parts = []
    for stack_index, groups in groups_by_stack.items():
        records = create_footprints(groups, layout.stacks[stack_index].grid)
        tile_ids = np.array([group.completing_tile_id for group in groups], np.int64)
        tile_ids += layout.first_tile_ids[stack_index]
        parts.append(CompletedFootprints(layout.convert_from_grid(records, stack_index), tile_ids))
    return CompletedFootprints.concatenate(parts)


class _MergedChunk(NamedTuple):
    chunk: ChunkResult
    oldest_open_tiles: list[int | None]
    border_footprints: PendingResult[CompletedFootprints] | None

    def is_ready(self) -> bool:
        return self.border_footprints is None or self.border_footprints.done()

    def create_block(self) -> StepBlock:
        footprints = self.chunk.footprints
        if self.border_footprints is not None:
            parts = [self.border_footprints.result(), footprints]
            footprints = CompletedFootprints.concatenate(parts)
        return StepBlock(self.chunk.tiles, self.oldest_open_tiles, *footprints)


def merge_chunks(
    session: Session, layout: RunLayout, tile_ids: TileIds, chunks: Iterable[ChunkResult]
) -> Iterator[StepBlock]:
    """Yield a block for each of `chunks`, which hold the run's ascending `tile_ids` in order."""
    selections = dict(layout.split_by_stack(tile_ids))
    mergers: dict[int, FootprintMerger] = {}
    pending: deque[_MergedChunk] = deque()
    for chunk in chunks:
        groups: dict[int, list[FragmentGroup]] = defaultdict(list)
        oldest_open_tiles = []
        for stack_index, grid_tile_ids in layout.split_by_stack(chunk.tiles.tile_ids):
            if stack_index not in mergers:
                grid = layout.stacks[stack_index].grid
                mergers = {stack_index: FootprintMerger(grid, selections.pop(stack_index))}
            merger = mergers[stack_index]
            first_tile_id = int(layout.first_tile_ids[stack_index])
            for tile_id in grid_tile_ids.tolist():
                fragments = chunk.border_fragments.get(first_tile_id + tile_id, ())
                if completed_groups := merger.add_tile(tile_id, fragments):
                    groups[stack_index] += completed_groups
                oldest_id = merger.oldest_open_tile
                oldest_open_tiles.append(None if oldest_id is None else first_tile_id + oldest_id)
        future = session.submit(partial(outline_groups, dict(groups))) if groups else None
        pending.append(_MergedChunk(chunk, oldest_open_tiles, future))
        while pending and (pending[0].is_ready() or len(pending) > 2 * session.max_pending_count):
            yield pending.popleft().create_block()
    while pending:
        yield pending.popleft().create_block()
