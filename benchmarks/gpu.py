"""Checks the CUDA engine against the CPU's, and times the model, the reading and the whole job."""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.forms import write_repeated_vrt
from benchmarks.replay import read_chunk
from benchmarks.stages import measure_tile_cost
from benchmarks.workspace import HALF, TENTH, Workspace
from model_runtime import ChangeRun
from model_runtime.core.model_directory import COMPARE_GRAPH, ENCODE_GRAPH
from model_runtime.engines.cascade import get_fusion_inputs
from model_runtime.engines.torch_engine import TorchEngine

MOSAIC_REPEATS = 5
BATCH_COUNT = 100
MIN_AGREEMENT = 0.99


def measure_rate(item_count: int, function: Callable[[], object]) -> float:
    """Call `function`, which processes `item_count` items, and return the items a second."""
    start = time.perf_counter()
    function()
    return item_count / (time.perf_counter() - start)


def measure_vision_rate(run: ChangeRun, workspace: Workspace) -> float:
    """Return the pairs a second of the full vision network, on inputs that are on the device."""
    engine = TorchEngine.from_model(run.model, run.device)
    pair_count = min(engine.batch_size, workspace.tile_count)
    pixels = engine.to_device(np.stack(workspace.draw_pairs(pair_count, HALF)))

    def run_batches() -> None:
        for _ in range(BATCH_COUNT):
            dates = (engine.run_graph(ENCODE_GRAPH, {"image": pixels[:, i]}) for i in range(2))
            outputs = engine.run_graph(COMPARE_GRAPH, get_fusion_inputs(*dates))
        engine.to_host(outputs["tags"])

    # The first pass warms up the device.
    run_batches()
    return measure_rate(pair_count * BATCH_COUNT, run_batches)


def benchmark_device(workspace: Workspace, device: str) -> None:
    """Print the agreement with the CPU, and the rates."""
    before, after = workspace.get_mosaics(HALF)
    run = ChangeRun(before, after, device=device)
    record_pairs = zip(run, list(ChangeRun(before, after, device="cpu")), strict=True)
    agreement = np.mean([gpu.changed == cpu.changed for gpu, cpu in record_pairs])
    print(
        f"PyTorch {torch.__version__} on {device} agrees with the CPU on {agreement:.1%} of tiles."
    )
    print(f"The vision network alone: {measure_vision_rate(run, workspace):.0f} pairs a second")
    for changed_fraction in (TENTH, HALF):
        paths = workspace.get_mosaics(changed_fraction)
        before, after = (write_repeated_vrt(path, MOSAIC_REPEATS) for path in paths)
        run = ChangeRun(before, after, device=device)
        cost = measure_tile_cost(run, workspace)
        print(
            f"The whole job, {len(run)} tiles, {changed_fraction:.0%} changed, on "
            f"{workspace.core_count} cores: {1000 / cost.wall:.0f} tiles a second, each with "
            f"{cost.main_process:.2f} ms of CPU time here and {cost.children:.2f} ms in children",
            flush=True,
        )
    tile_ids = run.tile_ids[: math.ceil(len(run) / 2)]
    read_rate = measure_rate(len(tile_ids), lambda: list(run.map_chunks(read_chunk, tile_ids)))
    print(f"Reading alone: {read_rate:.0f} tiles a second")
    if agreement < MIN_AGREEMENT:
        sys.exit(
            f"The engines agree on {agreement:.1%} of tiles; the minimum is {MIN_AGREEMENT:.0%}."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of levir_cc, naip and world_pairs")
    with tempfile.TemporaryDirectory(prefix="himec_") as directory:
        benchmark_device(Workspace(parser.parse_args().data, Path(directory)), "cuda")
