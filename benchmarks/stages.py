"""Measures everything but the network, with a stub engine, and derives the sizing table."""

import os
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks.loopback import start_loopback_cluster
from benchmarks.mosaic import write_mosaics
from benchmarks.replay import load_replaying_predictor
from benchmarks.workspace import HALF, TENTH, Workspace
from model_runtime import ChangeRun, HimecError, save_changes
from model_runtime.core.options import Settings
from model_runtime.core.records import Record
from model_runtime.pipeline.run import Run

CALLS_DIRECTORY = "engine_calls"
PATTERN_SIDE_TILES = 16
STUB_JOB_SCALE = 2
"""The size of the stub engine's job, in multiples of the workspace's mosaic."""
AREAS = {
    "A city, 300 km²": 18_000,
    "A county, 3,000 km²": 180_000,
    "A country, 300,000 km²": 18_000_000,
}
CORE_COUNTS = (8, 64, 512)


class TileCost(NamedTuple):
    """The milliseconds that a run spends on each tile.

    Attributes:
        wall: The elapsed time.
        main_thread: The CPU time of the thread that merges and writes.
        main_process: The CPU time of this process.
        children: The CPU time of the run's child processes.
    """

    wall: float
    main_thread: float
    main_process: float
    children: float


def _read_clocks() -> list[float]:
    times = os.times()
    child_seconds = times.children_user + times.children_system
    return [time.perf_counter(), time.thread_time(), time.process_time(), child_seconds]


def measure_tile_cost(run: Run[Record], workspace: Workspace) -> TileCost:
    """Save `run` into a new GeoPackage, and return its cost."""
    (output := workspace.directory / "stub.gpkg").unlink(missing_ok=True)
    starts = _read_clocks()
    save_changes(run, output)
    elapsed = (end - start for start, end in zip(starts, _read_clocks(), strict=True))
    return TileCost(*(1000 * seconds / len(run) for seconds in elapsed))


def plan_stub_run(workspace: Workspace) -> partial[Run[Record]]:
    """Return a function from settings to a run, half changed, whose engine replays its calls.

    The mosaic repeats one square pattern, so that the real engine computes few distinct calls.
    """
    side = min(PATTERN_SIDE_TILES, workspace.side)
    repeat_count = round(STUB_JOB_SCALE * workspace.tile_count / side**2)
    pairs = workspace.draw_pairs(side**2, HALF) * repeat_count
    before, after = write_mosaics(workspace.directory / "stub", pairs, side)
    plan = ChangeRun(before, after, device="cpu")
    (directory := workspace.directory / CALLS_DIRECTORY).mkdir()
    load_predictor = partial(load_replaying_predictor, directory)
    return partial(Run, plan.stacks, model=plan.model, load_predictor=load_predictor)


def benchmark_stages(workspace: Workspace) -> None:
    """Print the rate and the serial time with a stub engine, locally and on Dask."""
    create_run = plan_stub_run(workspace)
    settings = Settings(device="cpu")
    run = create_run(settings)
    # The first run on each executor records the engine's calls.
    measure_tile_cost(run, workspace)
    recorded_calls = set((workspace.directory / CALLS_DIRECTORY).iterdir())
    local = measure_tile_cost(run, workspace)
    if set((workspace.directory / CALLS_DIRECTORY).iterdir()) != recorded_calls:
        raise HimecError("The second run made engine calls that the first did not record.")
    print(
        f"With a stub engine, {len(run)} tiles, half changed: "
        f"{1000 / local.wall / workspace.core_count:.0f} tiles a second for each core "
        f"({local.main_process + local.children:.2f} ms of CPU time a tile)"
    )
    print(f"The serial part, locally: {local.main_thread:.3f} ms a tile", flush=True)
    with start_loopback_cluster(workspace.directory, workspace.core_count) as (address, processes):
        run = create_run(replace(settings, scheduler=address))
        measure_tile_cost(run, workspace)
        scheduler = psutil.Process(processes[-1].pid)
        start_seconds = sum(scheduler.cpu_times()[:2])
        coordinator = measure_tile_cost(run, workspace).main_process
        scheduling = 1000 * (sum(scheduler.cpu_times()[:2]) - start_seconds) / len(run)
    print(f"The serial part, on a Dask coordinator: {coordinator:.3f} ms a tile")
    print(f"The Dask scheduler: {scheduling:.3f} ms a tile")
    core_rate = workspace.measure_tile_rate(TENTH) / workspace.core_count
    print_sizing_table(core_rate, max_rate=1000 / max(coordinator, scheduling))


def print_sizing_table(core_rate: float, max_rate: float) -> None:
    """Print each area's time, given the tiles a second of one core and of the serial part."""
    print(
        f"With a tenth changed, a core describes {core_rate:.0f} tiles a second. The serial part "
        f"allows {max_rate:.0f}, which {max_rate / core_rate:.0f} cores reach."
    )
    print("| Area | Tiles | " + " | ".join(f"{count} cores" for count in CORE_COUNTS) + " |")
    print("|---" * (2 + len(CORE_COUNTS)) + "|")
    for area, tile_count in AREAS.items():
        times = (tile_count / min(count * core_rate, max_rate) for count in CORE_COUNTS)
        print(f"| {area} | {tile_count:,} | " + " | ".join(map(format_duration, times)) + " |")


def format_duration(seconds: float) -> str:
    """Return `seconds` in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
