"""Runs the `himec` command as a user does, and measures its processes."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from model_runtime.core.errors import HimecError

MEMORY_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class ProcessCost:
    """The wall time, and the peak resident memory, of a process with its children."""

    seconds: float
    megabytes: float


def run_python(*arguments: object) -> float:
    """Run Python, and return the elapsed seconds."""
    command = list(map(str, [sys.executable, *arguments]))
    start = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise HimecError(process.stderr)
    return time.perf_counter() - start


def time_command(*arguments: object) -> float:
    """Run the `himec` command, and return the elapsed seconds."""
    return run_python("-m", "model_runtime", *arguments)


def time_run(rasters: Sequence[Path], *options: object, task: str = "describe") -> float:
    """Time the subcommand `task` on `rasters` on the CPU. It writes `out.gpkg` beside them."""
    (output := rasters[0].with_name("out.gpkg")).unlink(missing_ok=True)
    arguments = (task, *rasters, "-o", output, "--device", "cpu", *options)
    return time_command(*arguments)


def run_himec(*arguments: object) -> ProcessCost:
    """Run the `himec` command while sampling its memory, which slows it a little."""
    return sample_memory(partial(time_command, *arguments))


def sample_memory(run_process: Callable[[], float]) -> ProcessCost:
    """Call `run_process`, which returns its seconds, and watch all descendants of this process."""
    peak_bytes = 0
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_process)
        while wait([future], MEMORY_SAMPLE_SECONDS).not_done:
            peak_bytes = max(peak_bytes, _measure_resident_bytes())
    return ProcessCost(future.result(), peak_bytes / 2**20)


def _measure_resident_bytes() -> int:
    """Sum the memory of this Linux process's descendants, counting shared libraries once."""
    usages = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            usages.append(process.memory_info())
    private_bytes = sum(usage.rss - usage.shared for usage in usages)
    return int(private_bytes + max((usage.shared for usage in usages), default=0))


def run_benchmark(benchmark: Callable[[Path, Path], None]) -> None:
    """Call `benchmark` with the data set that the command line names, and an empty directory."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("dataset", type=Path, help="real imagery in the LEVIR-CC layout")
    try:
        with tempfile.TemporaryDirectory() as directory:
            benchmark(parser.parse_args().dataset, Path(directory))
    except HimecError as error:
        sys.exit(f"The benchmark failed: {error}")
