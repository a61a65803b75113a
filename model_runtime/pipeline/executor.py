"""The interface between a run and the threads, processes or machines that run its tasks."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol, TypeVar

from model_runtime.pipeline.layout import TileIds
from model_runtime.pipeline.worker import Worker

Result = TypeVar("Result")
_Result_co = TypeVar("_Result_co", covariant=True)

Task = Callable[[Worker], Result]
"""A picklable function without side effects, which may run in any process and more than once."""
ChunkFunction = Callable[[Worker, TileIds], Result]


class PendingResult(Protocol[_Result_co]):
    """The part of a future that the futures of all executors have."""

    def done(self) -> bool:
        """Return whether `result` returns without waiting for the task."""

    def result(self) -> _Result_co:
        """Wait for the task, and return its result or raise its exception."""


class Session(Protocol):
    """Started workers."""

    @property
    def thread_count(self) -> int:
        """The number of tasks that can compute at a time. It may change."""

    @property
    def max_pending_count(self) -> int:
        """The number of submitted tasks that keeps every worker busy."""

    @property
    def max_chunk_size(self) -> int:
        """The preferred number of tiles in a task."""

    def submit(self, task: Task[Result]) -> PendingResult[Result]:
        """Queue `task` for the next idle worker."""

    def check_unreadable_tiles(self, tile_ids: TileIds) -> None:
        """Raise if the workers could not read `tile_ids` for a cause other than the rasters."""


class Executor(Protocol):
    """Runs tasks with a predictor on the compute device that `device` names."""

    device: str

    def open_session(self, tile_count: int) -> AbstractContextManager[Session]:
        """Start workers for a job of `tile_count` tiles. On exit, unfinished tasks are dropped."""


def map_chunks(
    session: Session, function: ChunkFunction[Result], tile_ids: TileIds
) -> Iterator[Result]:
    """Yield `function(worker, chunk)` for consecutive chunks of `tile_ids`, in order."""
    pending: deque[PendingResult[Result]] = deque()
    start = 0
    while start < len(tile_ids):
        size = compute_chunk_size(
            start, len(tile_ids), session.max_chunk_size, session.thread_count
        )
        chunk = tile_ids[start : start + size]
        pending.append(session.submit(partial(_process_chunk, function, chunk)))
        start += size
        while len(pending) > session.max_pending_count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def compute_chunk_size(start: int, tile_count: int, max_size: int, thread_count: int) -> int:
    """Return sizes that start small, for early progress, and end small, so that no thread idles."""
    ramp_up_size = start // thread_count + 2
    ramp_down_size = (tile_count - start - 1) // thread_count + 1
    return min(max_size, ramp_up_size, ramp_down_size)


def _process_chunk(function: ChunkFunction[Result], tile_ids: TileIds, worker: Worker) -> Result:
    return function(worker, tile_ids)
