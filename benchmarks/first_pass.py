"""Counts the changed tiles that the first pass clears, on each source."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.labelled_tiles import LabelledTile
from benchmarks.workspace import Workspace
from model_runtime.core.batches import TileBatch
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.core.tiles import Floats
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.predictors.semantic import SemanticPredictor

SENSITIVITIES = (0.5, 0.9)


def benchmark_first_pass(workspace: Workspace) -> None:
    """Print, of the tiles that the full network flags, the fraction that the first pass clears."""
    model = ModelDirectory()
    manifest = model.manifest
    if manifest.gate_margin is None:
        print(f"The model {manifest.name} has no first pass, and so loses no tile to it.")
        return
    predictor = SemanticPredictor(manifest, OnnxEngine(model), Settings())

    def compute_logits(tile: LabelledTile) -> Floats:
        batch = TileBatch.from_dates(*tile.read_pixels()[:, None])
        return np.concatenate(predictor.compute_gate_logits(batch))

    # A workspace of the default size takes every tile.
    tiles = workspace.labelled_tiles
    tiles = tiles[:: max(len(tiles) // workspace.tile_count, 1)]
    with ThreadPoolExecutor(workspace.core_count) as pool:
        full_logits, gate_logits = np.transpose(list(pool.map(compute_logits, tiles)))
    sources = np.array([tile.source for tile in tiles])
    print("| Source | Sensitivity | Tiles | Cleared | Flagged | Flagged but cleared |")
    print("|---" * 6 + "|")
    for source in np.unique(sources):
        for sensitivity in SENSITIVITIES:
            threshold = manifest.compute_change_logit(round(1 - sensitivity, 4))
            is_flagged = full_logits[sources == source] >= threshold
            is_cleared = gate_logits[sources == source] < threshold - manifest.gate_margin
            lost_count = np.count_nonzero(is_flagged & is_cleared)
            lost_fraction = lost_count / max(is_flagged.sum(), 1)
            print(
                f"| {source} | {sensitivity} | {len(is_flagged)} | {is_cleared.mean():.0%} "
                f"| {is_flagged.sum()} | {lost_count} ({lost_fraction:.1%}) |"
            )
