"""Judges an indexed register against an image's stored tiles.

This thread only reads and writes the databases. Each task carries all its inputs to a worker.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import TypeVar

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray

from model_runtime.geo.grid import Grid
from model_runtime.pipeline.executor import PendingResult, Session
from model_runtime.pipeline.footprints import FootprintMerger, FragmentGroup
from model_runtime.pipeline.register.boxes import iterate_squares, pad_box
from model_runtime.pipeline.register.decision import DecisionRule
from model_runtime.pipeline.register.index import BuildingIndex, Registered
from model_runtime.pipeline.register.residual import (
    SEARCH_DISTANCE_M,
    Candidate,
    measure_candidates,
    subtract_register,
)
from model_runtime.pipeline.register.support import BLOCK_TILES, BlockSupport, measure_blocks
from model_runtime.pipeline.register.tile_store import StoredTiles, TileStore
from model_runtime.pipeline.worker import Worker

Result = TypeVar("Result")
ChunkFunction = Callable[[Grid, list[int], StoredTiles, Registered, float], Result]

CHUNK_TILES = 2 * BLOCK_TILES
"""The side of the square that one task processes."""
CANDIDATE_BATCH_TILES = 32
"""The number of tiles with fragments at which their candidates make one task."""


@dataclass(frozen=True)
class Comparison:
    """Two passes over the grid. The second needs the shifts that the first stores in `index`.

    Attributes:
        tile_ids: The ascending ids of the tiles to judge.
        session: The workers. Without them, the tasks run in this thread.
        on_tiles: Called with each number of tiles that a pass has finished. It may raise to cancel.
    """

    grid: Grid
    tile_ids: NDArray[np.int64]
    store: TileStore
    index: BuildingIndex
    rule: DecisionRule
    session: Session | None = None
    on_tiles: Callable[[int], object] = lambda tile_count: None

    def store_findings(self) -> None:
        """Run both passes, and leave every finding in `index`."""
        for block in self.iterate_support():
            self.index.store_findings(block.keys, *self.rule.judge_registered(block.support))
        for candidate in self.iterate_candidates():
            self._store_candidate(candidate)

    def iterate_support(self) -> Iterator[BlockSupport]:
        """Align each block's registered buildings, and yield them with the image's evidence."""
        for _, blocks in self._map_chunks(measure_blocks):
            for block in blocks:
                self.index.store_shifts(block.keys, block.shifts)
                self.index.store_roof_odds(block.tile_ids, block.roof_odds)
                yield block

    def iterate_candidates(self) -> Iterator[Candidate]:
        """Yield each roof that the register does not explain, merged across tile borders."""
        tasks = map(self._create_candidate_task, self._iterate_group_batches())
        return chain.from_iterable(self._run_tasks(tasks))

    def _store_candidate(self, candidate: Candidate) -> None:
        """Store `candidate` as an unregistered building or an extension, if the rule accepts it."""
        confidence = self.rule.score_candidate(candidate)
        if confidence < self.rule.min_confidence:
            return
        if candidate.host_key is None:
            self.index.add_unregistered(candidate.outline, confidence, candidate.tile_id)
        else:
            self.index.add_extension(candidate.host_key, candidate.outline, confidence)

    def _iterate_group_batches(self) -> Iterator[list[FragmentGroup]]:
        """Yield the merged results of `subtract_register` in non-empty batches."""
        merger = FootprintMerger(self.grid, self.tile_ids)
        groups: list[FragmentGroup] = []
        batch_tile_count = 0
        chunks = self._map_chunks(subtract_register)
        # The merger takes tiles in ascending order, so a whole row of chunks is collected first.
        chunk_row_size = CHUNK_TILES * self.grid.column_count
        for _, chunk_row in groupby(chunks, lambda chunk: chunk[0][0] // chunk_row_size):
            row_tile_ids = []
            fragments_by_tile = defaultdict(list)
            for tile_ids, fragments in chunk_row:
                row_tile_ids += tile_ids
                for fragment in fragments:
                    fragments_by_tile[fragment.tile_id].append(fragment)
            for tile_id in sorted(row_tile_ids):
                batch_tile_count += tile_id in fragments_by_tile
                groups += merger.add_tile(tile_id, fragments_by_tile.get(tile_id, []))
                if groups and batch_tile_count >= CANDIDATE_BATCH_TILES:
                    yield groups
                    groups = []
                    batch_tile_count = 0
        if groups:
            yield groups

    def _create_candidate_task(self, groups: list[FragmentGroup]) -> Callable[[], list[Candidate]]:
        fragments = [fragment for group in groups for fragment in group.fragments]
        tile_ids = {fragment.tile_id for fragment in fragments}
        boxes = shapely.bounds(shapely.from_wkb([fragment.outline for fragment in fragments]))
        return partial(
            measure_candidates,
            replace(self.grid, transform=Affine.identity()),
            groups,
            self.store.read_tiles(tile_ids),
            self._read_nearby(boxes.astype(np.int64)),
            {tile_id: self.index.read_roof_odds(tile_id) for tile_id in tile_ids},
            self.index.pixel_size,
        )

    def _map_chunks(self, function: ChunkFunction[Result]) -> Iterator[tuple[list[int], Result]]:
        """Yield each chunk's tile ids with the result of `function`, row by row."""
        tasks = (
            partial(
                function,
                self.grid,
                tile_ids,
                self.store.read_tiles(tile_ids, halo=1),
                self._read_nearby(box[None]),
                self.index.pixel_size,
            )
            for box, tile_ids in iterate_squares(self.grid, self.tile_ids, CHUNK_TILES)
        )
        chunks = iterate_squares(self.grid, self.tile_ids, CHUNK_TILES)
        for (_, tile_ids), result in zip(chunks, self._run_tasks(tasks), strict=True):
            yield tile_ids, result
            self.on_tiles(len(tile_ids))

    def _read_nearby(self, boxes: NDArray[np.int64]) -> Registered:
        padding = math.ceil(SEARCH_DISTANCE_M / self.index.pixel_size) + 1
        return self.index.read_boxes(pad_box(boxes, padding))

    def _run_tasks(self, tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        """Yield the results of the picklable `tasks` in order."""
        if self.session is None:
            yield from (task() for task in tasks)
            return
        pending: deque[PendingResult[Result]] = deque()
        for task in tasks:
            pending.append(self.session.submit(partial(_call_task, task)))
            while len(pending) > self.session.max_pending_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _call_task(task: Callable[[], Result], _worker: Worker) -> Result:
    return task()
