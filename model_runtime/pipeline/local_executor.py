"""Runs tasks on this machine: in threads of this process, and for a large job in children too."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from model_runtime.core.model_directory import ModelDirectory
from model_runtime.engines.base import Engine
from model_runtime.engines.factory import load_engine
from model_runtime.geo.reading import is_remote
from model_runtime.pipeline.channel import ChannelClosedError, RemoteCallError
from model_runtime.pipeline.child_process import ChildProcess, can_start_processes
from model_runtime.pipeline.executor import Result, Task
from model_runtime.pipeline.layout import TileIds
from model_runtime.pipeline.sizing import ProcessSize, StageSizes, plan_stage_sizes
from model_runtime.pipeline.worker import UnreadableInChildError, Worker, WorkerSetup
from model_runtime.predictors.base import Predictor

logger = logging.getLogger(__name__)

CHUNK_IMAGES = 64
"""Tiles times dates. Shorter chunks repeat more registration, and longer ones delay Cancel."""
STRIPPED_CHUNK_TILES = 64
"""Each reader decodes the whole width of a stripped raster, so its chunks are longer."""

_Runner = Callable[[Task[Any]], Any]


class LocalExecutor:
    """An `Executor` that loads the predictor in this process, which alone uses a GPU."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        self._engines: dict[Path, Engine] = {}
        self._predictor = setup.load_predictor(setup.model, setup.settings, self._load_engine)
        self.device = self._predictor.engine.device

    @contextmanager
    def open_session(self, tile_count: int) -> Iterator["_LocalSession"]:
        """See `Executor.open_session`."""
        rasters = self._setup.layout.stacks[0].rasters
        sizes = plan_stage_sizes(
            self._setup.settings.thread_count,
            tile_count if can_start_processes() else 0,
            uses_gpu=self.device != "cpu",
            is_remote=any(map(is_remote, rasters)),
        )
        logger.debug("Processing %d tiles with %s", tile_count, sizes)
        session = _LocalSession(self._setup, self._predictor, sizes)
        try:
            session.start_workers(None if self.device == "cpu" else self._engines)
            yield session
        finally:
            session.close()

    def _load_engine(self, model: ModelDirectory, device: str) -> Engine:
        self._engines[model.path] = load_engine(model, device)
        return self._engines[model.path]


class _LocalSession:
    """A `Session` in which each task takes an idle runner: a slot in this process or in a child.

    A task that fails in a child runs again in this process. That raises the task's own exception,
    and reads what only this process can, such as a file in memory. Any other
    failure that does not recur is logged as a warning, once for each kind.
    """

    def __init__(self, setup: WorkerSetup, predictor: Predictor, sizes: StageSizes) -> None:
        self._setup = setup
        self._predictor = predictor
        self._sizes = sizes
        all_sizes = [sizes.main, *sizes.children]
        task_count = sum(size.task_count for size in all_sizes)
        self.thread_count = sum(size.compute_count for size in all_sizes)
        self.max_pending_count = task_count + self.thread_count
        self.max_chunk_size = max(predictor.engine.batch_size, CHUNK_IMAGES // predictor.date_count)
        if sum(size.reader_count for size in all_sizes) > 1 and setup.layout.stacks[0].strip_bytes:
            self.max_chunk_size = max(self.max_chunk_size, STRIPPED_CHUNK_TILES)
        self._pool = ThreadPoolExecutor(task_count)
        self._runners: queue.SimpleQueue[_Runner] = queue.SimpleQueue()
        self._workers: list[Worker] = []
        self._children = ExitStack()
        self._is_closing = False
        self._reported_failures = {repr(RemoteCallError(UnreadableInChildError.__name__))}

    def start_workers(self, engines: Mapping[Path, Engine] | None) -> None:
        """Start the children, which share `engines` if given, without waiting for them."""
        main_worker = self._create_worker(self._sizes.main)
        self._add_runners(lambda task: task(main_worker), self._sizes.main)
        for size in self._sizes.children:
            fallback = self._create_worker(size)
            try:
                child = ChildProcess(size, engines)
            except OSError as error:
                self._replace_child(size, fallback, error)
            else:
                self._children.callback(child.kill)
                arguments = (child, size, fallback)
                threading.Thread(target=self._load_child, args=arguments, daemon=True).start()

    def submit(self, task: Task[Result]) -> Future[Result]:
        """See `Session.submit`."""
        return self._pool.submit(self._run_task, task)

    def check_unreadable_tiles(self, tile_ids: TileIds) -> None:
        """Do nothing: only this process reports a tile as unreadable."""

    def close(self) -> None:
        """Drop the unfinished tasks, end the children and close the rasters."""
        self._is_closing = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.cancel()
        self._children.close()
        self._pool.shutdown()
        for worker in self._workers:
            worker.close()

    def _create_worker(self, size: ProcessSize) -> Worker:
        self._workers.append(Worker(self._setup, self._predictor, *size))
        return self._workers[-1]

    def _add_runners(self, runner: _Runner, size: ProcessSize) -> None:
        for _ in range(size.task_count):
            self._runners.put(runner)

    def _run_task(self, task: Task[Result]) -> Result:
        runner = self._runners.get()
        try:
            result: Result = runner(task)
            return result
        finally:
            self._runners.put(runner)

    def _load_child(self, child: ChildProcess, size: ProcessSize, fallback: Worker) -> None:
        try:
            child.load_worker(self._setup)
        except Exception as error:  # noqa: BLE001
            child.kill()
            self._replace_child(size, fallback, error)
        else:
            self._add_runners(partial(self._run_in_child, child, fallback), size)

    def _replace_child(self, size: ProcessSize, fallback: Worker, error: Exception) -> None:
        if not self._is_closing:
            logger.warning("A worker process failed to start with %r; threads replace it", error)
        self._add_runners(lambda task: task(fallback), size)

    def _run_in_child(self, child: ChildProcess, fallback: Worker, task: Task[Result]) -> Result:
        try:
            return child.run_task(task)
        except (RemoteCallError, ChannelClosedError) as error:
            failure = repr(error)
        result = task(fallback)
        if not self._is_closing and failure not in self._reported_failures:
            self._reported_failures.add(failure)
            logger.warning("A worker process failed with %s; threads did its work", failure)
        return result
