"""The pipeline: plan, read, predict, polygonize, merge, write.

`planning` builds a `Run`. An `Executor` runs the tasks of `chunks`, which apply the `stages`. The
run merges the fragments at tile borders, and `saving` writes its blocks.
"""

import copy
import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Generic, Self, TypeVar, cast

import numpy as np

from model_runtime.core.errors import MissingDependencyError
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.core.records import Record, Status
from model_runtime.core.steps import Step, StepBlock
from model_runtime.geo.stack import RasterStack
from model_runtime.pipeline.chunks import ChunkResult, describe_chunk, merge_chunks
from model_runtime.pipeline.executor import ChunkFunction, Executor, Result, Session, map_chunks
from model_runtime.pipeline.footprints import find_adjacent_tiles
from model_runtime.pipeline.layout import RunLayout, TileIds
from model_runtime.pipeline.local_executor import LocalExecutor
from model_runtime.pipeline.worker import PredictorLoader, WorkerSetup
from model_runtime.predictors import registry

logger = logging.getLogger(__name__)

RecordType = TypeVar("RecordType", bound=Record, covariant=True)


class Run(Generic[RecordType]):
    """A validated, planned job. Iteration yields each stack's records in row-major order.

    Args:
        stacks: One or more planned stacks with the same number of dates.
        settings: The run's settings.
        model: The model.
        load_predictor: A picklable function that each of the run's processes calls once.

    Attributes:
        first_tile_ids: The number added to each stack's tile ids, to make them unique in the run.
        tile_ids: The run's ids of all selected tiles, ascending.
        crs: The CRS of the geometries: that of the grids if they have the same, or else WGS 84.
        device: The name of the compute device.
    """

    def __init__(
        self,
        stacks: list[RasterStack],
        settings: Settings,
        model: ModelDirectory,
        load_predictor: PredictorLoader = registry.load_predictor,
    ) -> None:
        if not model.manifest.classes.masks:
            settings = replace(settings, footprints=False)
        self.settings = settings
        self.model = model
        self._predictor_loader = load_predictor
        self._set_stacks(stacks)

    def copy_with_stacks(self, stacks: list[RasterStack]) -> Self:
        """Return a run of the same settings and model over `stacks`."""
        run = copy.copy(self)
        run._set_stacks(stacks)
        return run

    def _set_stacks(self, stacks: list[RasterStack]) -> None:
        self.stacks = stacks
        self._layout = RunLayout.from_stacks(stacks)
        self.first_tile_ids: dict[RasterStack, int] = dict(
            zip(stacks, self._layout.first_tile_ids.tolist(), strict=True)
        )
        self.tile_ids = np.concatenate(
            [stack.tile_ids + first_id for stack, first_id in self.first_tile_ids.items()]
        )
        self.crs = self._layout.crs
        setup = WorkerSetup(self._layout, self.model, self.settings, self._predictor_loader)
        self.executor = _create_executor(setup)
        self.device = self.executor.device
        logger.info("Planned %d tiles in %d stacks on %s", len(self), len(stacks), self.device)

    def __len__(self) -> int:
        return len(self.tile_ids)

    def __iter__(self) -> Iterator[RecordType]:
        return (cast(RecordType, step.record) for step in self.describe_tiles(self.tile_ids))

    def describe_tiles(self, tile_ids: TileIds) -> Generator[Step, None, None]:
        """Yield a step for each of `tile_ids`, an ascending subset of the run's."""
        with closing(self.describe_blocks(tile_ids)) as blocks:
            for block in blocks:
                yield from block.iter_steps()

    def describe_blocks(self, tile_ids: TileIds) -> Generator[StepBlock, None, None]:
        """Yield the steps of `describe_tiles` as columns, in blocks of consecutive tiles."""
        with self.executor.open_session(len(tile_ids)) as session:
            chunks = _describe_chunks(session, tile_ids)
            yield from merge_chunks(session, self._layout, tile_ids, chunks)

    def map_chunks(
        self, function: ChunkFunction[Result], tile_ids: TileIds
    ) -> Generator[Result, None, None]:
        """Yield the picklable `function(worker, chunk)` for consecutive chunks of `tile_ids`."""
        with self.executor.open_session(len(tile_ids)) as session:
            yield from map_chunks(session, function, tile_ids)

    def describe_connected_tiles(
        self, tile_ids: list[int], on_chunk: Callable[[], object]
    ) -> StepBlock:
        """Describe tiles, and transitively all those into which their fragments extend.

        No footprint is then truncated, so they equal those of the whole run on these tiles.

        Args:
            tile_ids: One or more of the run's tiles to start from.
            on_chunk: Called after every few tiles. It may raise to cancel.
        """
        chunks = []
        described_ids = np.empty(0, np.int64)
        pending_ids = np.intersect1d(tile_ids, self.tile_ids)
        with self.executor.open_session(len(pending_ids)) as session:
            while len(pending_ids):
                adjacent_ids: list[int] = []
                for chunk in _describe_chunks(session, pending_ids):
                    chunks.append(chunk)
                    adjacent_ids += self._find_adjacent_tiles(chunk)
                    on_chunk()
                described_ids = np.union1d(described_ids, pending_ids)
                new_ids = np.setdiff1d(np.array(adjacent_ids, np.int64), described_ids)
                pending_ids = np.intersect1d(new_ids, self.tile_ids)
            all_tiles = ChunkResult.concatenate(chunks)
            (block,) = merge_chunks(session, self._layout, described_ids, [all_tiles])
        return block

    def _find_adjacent_tiles(self, chunk: ChunkResult) -> Iterator[int]:
        for tile_id, fragments in chunk.border_fragments.items():
            ((stack, grid_tile_id),) = self._layout.get_tile_indices(np.array([tile_id]))
            for adjacent_id in find_adjacent_tiles(stack.grid, fragments):
                yield adjacent_id + tile_id - grid_tile_id


def _describe_chunks(session: Session, tile_ids: TileIds) -> Iterator[ChunkResult]:
    for chunk in map_chunks(session, describe_chunk, tile_ids):
        is_unreadable = chunk.tiles.columns["status"] == Status.UNREADABLE
        if is_unreadable.any():
            session.check_unreadable_tiles(chunk.tiles.tile_ids[is_unreadable])
        yield chunk


def _create_executor(setup: WorkerSetup) -> Executor:
    if setup.settings.scheduler is None:
        return LocalExecutor(setup)
    if not find_spec("distributed"):
        raise MissingDependencyError("A scheduler needs Dask: install the 'cluster' extra.")
    from model_runtime.pipeline.dask_executor import DaskExecutor

    return DaskExecutor(setup)
