"""A worker in a child process.

The child is a new interpreter on every platform. Unlike the `multiprocessing` module's, it does
not import the parent's main module, so a script needs no `__main__` guard.
"""

import os
import subprocess  # nosec B404
import sys
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, cast

import rasterio

from model_runtime.engines.base import Engine
from model_runtime.engines.factory import load_engine
from model_runtime.pipeline.channel import Channel
from model_runtime.pipeline.executor import Result, Task
from model_runtime.pipeline.remote_engine import load_remote_engine
from model_runtime.pipeline.sizing import ProcessSize
from model_runtime.pipeline.worker import Worker, WorkerSetup

PIPE_BYTES = 1 << 18


def can_start_processes() -> bool:
    """Return whether `sys.executable` is Python, and not an application that embeds it."""
    return Path(sys.executable or "").name.lower().startswith("python")


class ChildProcess:
    """A started child process. It runs tasks once `load_worker` has returned.

    Args:
        size: The child's numbers of threads.
        engines: The engines of this process by model path, which the child uses instead of
            loading its own. With None, it loads its own.

    Raises:
        OSError: The process cannot be started.
    """

    def __init__(self, size: ProcessSize, engines: Mapping[Path, Engine] | None) -> None:
        self._size = size
        self._has_remote_engines = engines is not None
        module = "model_runtime.pipeline.child_main"
        self._process = subprocess.Popen(  # nosec B603
            [sys.executable, "-P", "-m", module, str(size.task_count)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_build_environment(),
            pipesize=PIPE_BYTES,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        pipes = cast(tuple[IO[bytes], IO[bytes]], (self._process.stdout, self._process.stdin))
        self._channel = Channel(*pipes, engines, size.compute_count)
        threading.Thread(target=self._channel.serve, daemon=True).start()

    def load_worker(self, setup: WorkerSetup) -> None:
        """Wait until the child has loaded the predictor. Raises as `Channel.call` does."""
        self._channel.call(partial(_load_worker, setup, self._size, self._has_remote_engines))

    def run_task(self, task: Task[Result]) -> Result:
        """Run `task` in the child. Raises as `Channel.call` does."""
        return self._channel.call(partial(_run_task, task))

    def kill(self) -> None:
        """End the process, which holds no state that must be saved."""
        self._process.kill()
        self._process.wait()


def _build_environment() -> dict[str, str]:
    # GDAL reads its configuration options from the environment too.
    gdal_options = rasterio.env.getenv() if rasterio.env.hasenv() else {}
    return {
        **os.environ,
        **{name: str(value) for name, value in gdal_options.items() if value is not None},
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",
    }


def _load_worker(
    setup: WorkerSetup, size: ProcessSize, has_remote_engines: bool, context: SimpleNamespace
) -> None:
    loader = partial(load_remote_engine, context.channel) if has_remote_engines else load_engine
    predictor = setup.load_predictor(setup.model, setup.settings, loader)
    context.worker = Worker(setup, predictor, size.reader_count, size.compute_count, is_child=True)


def _run_task(task: Task[Result], context: SimpleNamespace) -> Result:
    return task(context.worker)
