"""A Dask cluster on this machine, started with Dask's own commands."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Client

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def start_loopback_cluster(
    directory: Path, worker_count: int
) -> Iterator[tuple[str, list[subprocess.Popen[bytes]]]]:
    """Yield the scheduler's address, and the processes: single-threaded workers, then its own."""
    scheduler_file = str(directory / "scheduler.json")
    Path(scheduler_file).unlink(missing_ok=True)
    # The workers import the benchmarks' stub engine.
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    roles = [
        ["scheduler", "--port", "0"],
        *[["worker", "--nthreads", "1", "--no-nanny"]] * worker_count,
    ]
    commands = (
        [sys.executable, "-m", "dask", *role, *LOOPBACK_OPTIONS, "--scheduler-file", scheduler_file]
        for role in roles
    )
    processes = [
        subprocess.Popen(command, cwd=directory, env=variables, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        with Client(scheduler_file=scheduler_file, timeout=60) as client:
            client.wait_for_workers(worker_count, timeout=60)
            address = client.scheduler_info()["address"]
        yield address, processes[::-1]
    finally:
        for process in processes:
            process.kill()
            process.wait()
