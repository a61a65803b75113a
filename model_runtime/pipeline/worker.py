"""The state that the tasks of one process share: the predictor and the open rasters."""

import math
import os
import queue
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from dataclasses import dataclass

import rasterio

from model_runtime.core.batches import TileBatch
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.geo.reading import StackReader, TileArrays
from model_runtime.geo.stack import RasterStack
from model_runtime.pipeline.layout import RunLayout, TileIds, TileIndex
from model_runtime.pipeline.stages import BatchLayout, read_batch
from model_runtime.predictors.base import Predictor
from model_runtime.predictors.registry import EngineLoader

# GDAL's default block cache grows to a twentieth of the machine's memory.
MIN_CACHE_BYTES_PER_RASTER = 24 << 20
MAX_CACHED_RASTER_COUNT = 8
MAX_CACHE_BYTES = 2 << 30
REGISTRATION_ROW_COUNT = 3
"""Registration reads the rows of tiles above and below a doubtful tile."""

PredictorLoader = Callable[[ModelDirectory, Settings, EngineLoader], Predictor]


@dataclass(frozen=True, eq=False)
class WorkerSetup:
    """What each process of a run receives once. `load_predictor` must be picklable."""

    layout: RunLayout
    model: ModelDirectory
    settings: Settings
    load_predictor: PredictorLoader


class UnreadableInChildError(Exception):
    """A child process cannot read a tile, which the main process may be able to read."""


class Worker:
    """The argument of every task. Any number of threads may use it.

    Args:
        setup: The run's stacks and settings.
        predictor: The loaded predictor.
        reader_count: How many batches may be read at a time.
        compute_count: How many batches may be predicted and post-processed at a time.
        is_child: Whether an unreadable tile raises `UnreadableInChildError`.
    """

    def __init__(
        self,
        setup: WorkerSetup,
        predictor: Predictor,
        reader_count: int,
        compute_count: int,
        *,
        is_child: bool = False,
    ) -> None:
        self.layout = setup.layout
        self.settings = setup.settings
        self.predictor = predictor
        self._is_child = is_child
        self._is_cancelled = False
        self._compute_permits = threading.Semaphore(compute_count)
        # The reader that was used last has the most useful cache.
        self._readers: queue.LifoQueue[_ReaderCache] = queue.LifoQueue()
        for _ in range(reader_count):
            self._readers.put(_ReaderCache(reader_count))

    def read_batches(
        self, tile_ids: TileIds
    ) -> Generator[tuple[BatchLayout, TileBatch | None], None, None]:
        """Yield the results of `read_batch` for the run's ascending `tile_ids`.

        The caller holds one of the `compute_count` permits while it processes a batch, so it must
        exhaust or close the generator.

        Raises:
            CancelledError: `cancel` has been called.
        """
        tile_indices = self.layout.get_tile_indices(tile_ids)
        # A batch of a series has no more images than one of a pair, or else a single tile.
        batch_size = max(
            1, 2 * self.predictor.engine.batch_size // max(2, self.predictor.date_count)
        )
        for start in range(0, len(tile_indices), batch_size):
            batch = self._read_batch(tile_indices[start : start + batch_size])
            with self._compute_permits:
                self._check_not_cancelled()
                yield batch

    def cancel(self) -> None:
        """Make the running tasks stop before their next tile or batch."""
        self._is_cancelled = True

    def close(self) -> None:
        """Close the rasters. No task may be running."""
        for reader in self._readers.queue:
            reader.close()

    def _read_batch(self, tile_indices: list[TileIndex]) -> tuple[BatchLayout, TileBatch | None]:
        strip_lengths = _find_strips(tile_indices)
        reader = self._readers.get()

        def read_tile(index: TileIndex, out: TileArrays) -> TileBatch | None:
            self._check_not_cancelled()
            tile = reader.read_tile(index, out, strip_lengths.get(index, 1))
            if tile is None and self._is_child:
                raise UnreadableInChildError
            return tile

        try:
            return read_batch(tile_indices, read_tile)
        finally:
            self._readers.put(reader)

    def _check_not_cancelled(self) -> None:
        if self._is_cancelled:
            raise CancelledError


def _find_strips(tile_indices: list[TileIndex]) -> dict[TileIndex, int]:
    """Return the length of each run of adjacent tiles in a row, by its first tile."""
    lengths: dict[TileIndex, int] = {}
    first = tile_indices[0]
    for index in tile_indices:
        is_next = index == (first.stack, first.tile_id + lengths.get(first, 0))
        if not is_next or index.tile_id % index.stack.grid.column_count == 0:
            first = index
        lengths[first] = lengths.get(first, 0) + 1
    return lengths


class _ReaderCache:
    """Keeps open the rasters of the stack that was read last. For one thread at a time."""

    def __init__(self, reader_count: int) -> None:
        self._reader_count = reader_count
        self._stack: RasterStack | None = None
        self._reader: StackReader | None = None

    def read_tile(self, index: TileIndex, out: TileArrays, strip_length: int) -> TileBatch | None:
        stack, tile_id = index
        if self._reader is None or self._stack is not stack:
            self.close()
            self._reader = stack.open_reader()
            self._stack = stack
            self._set_gdal_cache_size(stack)
        if strip_length > 1:
            self._reader.prefetch_strip(tile_id, strip_length)
        return self._reader.read_tile(tile_id, out)

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()

    def _set_gdal_cache_size(self, stack: RasterStack) -> None:
        if "GDAL_CACHEMAX" in os.environ:
            return
        # Each reader caches its own strips, and a strip that is evicted is decoded for each tile.
        row_count = REGISTRATION_ROW_COUNT if stack.align else 1
        strip_bytes = int(1.2 * self._reader_count * row_count * stack.strip_bytes)
        raster_count = min(len(stack.rasters), MAX_CACHED_RASTER_COUNT)
        min_bytes = MIN_CACHE_BYTES_PER_RASTER * raster_count * math.ceil(self._reader_count / 2)
        cache_bytes = min(max(strip_bytes, min_bytes), MAX_CACHE_BYTES)
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", cache_bytes)
