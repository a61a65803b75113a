"""Times the whole `himec describe` process against eager ResNet-50, on the same cores."""

import statistics
import time
import timeit
from collections import Counter

import torch

from benchmarks.mosaic import build_extent_option, draw_tiles
from benchmarks.timing import time_run
from benchmarks.workspace import HALF, TENTH, Workspace
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.networks.backbone import create_backbone
from model_runtime.results.layer import ResultLayer
from model_runtime.results.schema import TILES

BASELINE_WARM_UP_COUNT = 3
BASELINE_PAIR_COUNT = 15
ONE_TILE_ROUND_COUNT = 3
SETTLE_SECONDS = 0.5


@torch.inference_mode()
def measure_baseline_rate(core_count: int) -> float:
    """Return the pairs a second of float32 ResNet-50, one pair at a time."""
    # OMP_NUM_THREADS may be set, and must not slow the baseline.
    torch.set_num_threads(core_count)
    network = create_backbone("resnet50", stage_count=4).eval()
    pair = torch.randn(2, 3, TILE_SIZE, TILE_SIZE)
    repeat_count = BASELINE_WARM_UP_COUNT + BASELINE_PAIR_COUNT
    seconds = timeit.repeat(lambda: network(pair), number=1, repeat=repeat_count)
    # PyTorch's threads spin for a while after their last operation.
    time.sleep(SETTLE_SECONDS)
    return 1 / statistics.median(seconds[BASELINE_WARM_UP_COUNT:])


def print_composition(workspace: Workspace, changed_fraction: float) -> None:
    """Print a main mosaic's sources and repeats, and what its result says of its tiles."""
    tiles = draw_tiles(workspace.labelled_tiles, workspace.tile_count, changed_fraction)
    sources = Counter(drawn.tile.source for drawn in tiles)
    repeat_count = sum(drawn.repeat_index > 0 for drawn in tiles)
    print(f"  Sources: {dict(sources)}; {repeat_count} tiles are rotated repeats")
    layer = ResultLayer(workspace.get_result_path(changed_fraction), TILES)
    flagged_fraction = layer.read_column("changed").filled(False).mean()
    statuses = Counter(layer.read_column("status").tolist())
    print(f"  Flagged by the model: {flagged_fraction:.0%}; statuses: {dict(statuses)}", flush=True)


def benchmark_throughput(workspace: Workspace) -> None:
    """Print the command's rate against the mean of the baseline's rates before and after it."""
    for changed_fraction in (TENTH, HALF):
        workspace.get_mosaics(changed_fraction)
    baseline_rates = [measure_baseline_rate(workspace.core_count)]
    for changed_fraction in (TENTH, HALF):
        rate = workspace.measure_tile_rate(changed_fraction)
        baseline_rates.append(measure_baseline_rate(workspace.core_count))
        baseline_rate = statistics.mean(baseline_rates[-2:])
        print(
            f"{workspace.tile_count} tiles, {changed_fraction:.0%} changed: "
            f"{rate / baseline_rate:.1f} times the baseline ({rate:.1f} tiles a second against "
            f"{baseline_rate:.2f}, on {workspace.core_count} cores)"
        )
        print_composition(workspace, changed_fraction)
    one_tile_seconds = statistics.median(
        time_run(workspace.get_mosaics(TENTH), *build_extent_option(1, 1))
        for _ in range(ONE_TILE_ROUND_COUNT)
    )
    print(f"One tile, from the start: {one_tile_seconds:.2f} s")
