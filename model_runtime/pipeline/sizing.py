"""Chooses the numbers of processes, reader threads and compute threads of a local run."""

import math
from typing import NamedTuple

MIN_TILES_PER_PROCESS = 400
"""A child process takes about a second of CPU time to start, which fewer tiles do not repay."""
CPU_THREADS_PER_PROCESS = 2
"""More threads wait for the interpreter lock, and more processes need more memory."""
GPU_THREADS_PER_PROCESS = 2
"""One thread post-processes a batch while the other waits for the device."""
REMOTE_READERS_PER_CORE = 4
"""A reader of a remote raster mostly waits for the network."""


class ProcessSize(NamedTuple):
    """How many batches one process reads at a time, and how many it predicts and post-processes."""

    reader_count: int
    compute_count: int

    @property
    def task_count(self) -> int:
        """The number of tasks in progress, and so of batches in memory."""
        return self.reader_count + self.compute_count


class StageSizes(NamedTuple):
    """The size of the main process's worker, and of each child's."""

    main: ProcessSize
    children: list[ProcessSize]


def plan_stage_sizes(
    core_count: int, tile_count: int, *, uses_gpu: bool, is_remote: bool
) -> StageSizes:
    """Divide `core_count` cores for a job of `tile_count` tiles.

    Args:
        core_count: The number of cores to use.
        tile_count: The size of the job. With 0, there are no children.
        uses_gpu: Whether the main process owns a GPU. If there are children, it does nothing else
            but merge and write.
        is_remote: Whether the rasters are read over a network.
    """
    readers_per_core = REMOTE_READERS_PER_CORE if is_remote else 1
    max_process_count = max(1, min(core_count, tile_count // MIN_TILES_PER_PROCESS))
    if uses_gpu and max_process_count > 2:
        child = ProcessSize(readers_per_core, GPU_THREADS_PER_PROCESS)
        return StageSizes(ProcessSize(0, 0), [child] * (max_process_count - 1))
    process_count = 1
    if not uses_gpu:
        preferred_count = max(2, math.ceil(core_count / CPU_THREADS_PER_PROCESS))
        process_count = min(max_process_count, preferred_count)
    core_counts = [(core_count + index) // process_count for index in range(process_count)]
    main, *children = (ProcessSize(count * readers_per_core, count) for count in core_counts)
    return StageSizes(main, children)
