"""Runs tasks on the workers of a Dask cluster."""

import logging
import pickle  # nosec B403
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import rasterio
from distributed import Client, KilledWorker, get_worker

from model_runtime.core.errors import (
    ClusterUnavailableError,
    MissingDependencyError,
    WorkerMismatchError,
)
from model_runtime.core.manifest import ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.core.version import VERSION
from model_runtime.engines.factory import load_engine
from model_runtime.geo.paths import redact_source
from model_runtime.pipeline.executor import PendingResult, Result, Task
from model_runtime.pipeline.layout import RunLayout, TileIds
from model_runtime.pipeline.worker import PredictorLoader, Worker, WorkerSetup
from model_runtime.predictors.base import Predictor

logger = logging.getLogger(__name__)

MAX_CHUNK_TILES = 128
MAX_PENDING_CHUNKS_PER_THREAD = 2
CONNECT_TIMEOUT_SECONDS = 10
THREAD_COUNT_REFRESH_SECONDS = 2

_WORKER_CREATION_LOCK = threading.Lock()


class _RuntimeIdentity(NamedTuple):
    """What must be equal on the client and on every worker."""

    version: str
    model_kind: ModelKind
    weight_checksums: tuple[str, ...]


@dataclass(repr=False, eq=False)
class _ClusterJob:
    """Reaches each Dask worker once, as a dependency of all tasks, and holds its `Worker` there.

    It has no `repr`, so that Dask's logs never print a raster's URL.
    """

    pickled_layout: bytes
    settings: Settings
    identity: _RuntimeIdentity
    load_predictor: PredictorLoader
    worker: Worker | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"worker": None}

    def get_worker(self) -> Worker:
        with _WORKER_CREATION_LOCK:
            if self.worker is None:
                model, predictor = _load_model(self.settings, self.identity, self.load_predictor)
                # The client pickled it, as it does everything that Dask sends.
                layout = pickle.loads(self.pickled_layout)  # nosec B301
                setup = WorkerSetup(layout, model, self.settings, self.load_predictor)
                thread_count = get_worker().state.nthreads
                self.worker = Worker(setup, predictor, thread_count, thread_count)
            return self.worker


class DaskExecutor:
    """An `Executor` on a cluster, whose workers each load the model.

    Raises:
        ClusterUnavailableError: `settings.scheduler` is unreachable or has no workers.
        WorkerMismatchError: A worker has another HIMEC version or model.
    """

    def __init__(self, setup: WorkerSetup) -> None:
        settings = setup.settings
        self._layout = setup.layout
        self._address = str(settings.scheduler)
        self._redacted_address = redact_source(self._address)
        worker_settings = replace(
            settings,
            threads=None,
            scheduler=None,
            model=settings.model and Path(settings.model).absolute(),
            scene_model=settings.scene_model and Path(settings.scene_model).absolute(),
        )
        identity = _compute_identity(setup.model, settings)
        self._model_arguments = (worker_settings, identity, setup.load_predictor)
        with self._connect_client() as client:
            devices = client.run(_get_device, *self._model_arguments).values()
        if not devices:
            raise ClusterUnavailableError(
                f"The scheduler {self._redacted_address} has no workers; start at least one."
            )
        logger.info("The scheduler %s has %d workers", self._redacted_address, len(devices))
        self.device = " and ".join(sorted(set(devices)))

    @contextmanager
    def open_session(self, tile_count: int) -> Iterator["_DaskSession"]:
        """See `Executor.open_session`."""
        job = _ClusterJob(pickle.dumps(self._layout), *self._model_arguments)
        with self._connect_client() as client:
            yield _DaskSession(client, job, self._layout)

    @contextmanager
    def _connect_client(self) -> Iterator[Client]:
        address = self._redacted_address
        try:
            client = Client(self._address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ClusterUnavailableError(f"No Dask scheduler answers at {address}.") from error
        try:
            yield client
        except (CancelledError, KilledWorker, OSError) as error:
            raise ClusterUnavailableError(
                f"The Dask job at scheduler={address} failed with {type(error).__name__}. "
                "Restart the workers, and run again with --resume."
            ) from error
        except ImportError as error:
            raise MissingDependencyError(
                f"A worker of scheduler={address} cannot import HIMEC or one of its dependencies."
            ) from error
        finally:
            client.close()


class _DaskSession:
    """A `Session` on a connected client."""

    max_chunk_size = MAX_CHUNK_TILES

    def __init__(self, client: Client, job: _ClusterJob, layout: RunLayout) -> None:
        self._client = client
        self._layout = layout
        # Unlike scattered data, a task's result is computed again if its workers die.
        self._job_future = client.submit(_return_job, job, pure=False)
        self._thread_count = 1
        self._refresh_time = -float("inf")

    @property
    def thread_count(self) -> int:
        # Workers may join or leave during the job.
        if time.monotonic() - self._refresh_time > THREAD_COUNT_REFRESH_SECONDS:
            self._thread_count = max(sum(self._client.nthreads().values()), 1)
            self._refresh_time = time.monotonic()
        return self._thread_count

    @property
    def max_pending_count(self) -> int:
        return MAX_PENDING_CHUNKS_PER_THREAD * self.thread_count + 1

    def submit(self, task: Task[Result]) -> PendingResult[Result]:
        """See `Session.submit`."""
        # Dask would otherwise traverse the task's arguments, and pickle them several times.
        future: PendingResult[Result] = self._client.submit(
            _run_task, pickle.dumps(task), self._job_future, pure=False
        )
        return future

    def check_unreadable_tiles(self, tile_ids: TileIds) -> None:
        """Raise `WorkerMismatchError` if one of the tiles is readable on this machine."""
        for stack, tile_id in self._layout.get_tile_indices(tile_ids):
            with rasterio.Env(), closing(stack.open_reader()) as reader:
                if reader.read_tile(tile_id):
                    raise WorkerMismatchError(
                        f"A worker cannot read {stack.file_names}; "
                        "every worker needs the rasters under the same path."
                    )


def _return_job(job: _ClusterJob) -> _ClusterJob:
    return job


def _run_task(pickled_task: bytes, job: _ClusterJob) -> Any:
    worker = job.get_worker()
    return pickle.loads(pickled_task)(worker)  # nosec B301


def _compute_identity(model: ModelDirectory, settings: Settings) -> _RuntimeIdentity:
    checksums = [model.manifest.weights_sha256]
    if settings.was_now:
        scene_model = ModelDirectory(settings.scene_model, ModelKind.SCENES)
        checksums.append(scene_model.manifest.weights_sha256)
    return _RuntimeIdentity(VERSION, model.manifest.kind, tuple(checksums))


@lru_cache(maxsize=1)
def _load_model(
    settings: Settings, identity: _RuntimeIdentity, load_predictor: PredictorLoader
) -> tuple[ModelDirectory, Predictor]:
    if identity.version != VERSION:
        raise WorkerMismatchError(
            f"A worker has HIMEC {VERSION}, but the client has {identity.version}."
        )
    model = ModelDirectory(settings.model, identity.model_kind)
    if _compute_identity(model, settings) != identity:
        raise WorkerMismatchError("A worker's model weights differ from the client's.")
    return model, load_predictor(model, settings, load_engine)


def _get_device(
    settings: Settings, identity: _RuntimeIdentity, load_predictor: PredictorLoader
) -> str:
    return _load_model(settings, identity, load_predictor)[1].engine.device
