"""Scores the comparison with a register on simulated faults, and fits its decision rule.

    python -m benchmarks.register DATA/world_buildings --split val
    python -m benchmarks.register DATA/world_buildings --fit
    python -m benchmarks.register DATA/world_buildings --speed
    python -m benchmarks.register DATA/world_buildings --memory

`model_runtime.evaluation.register` defines the faults and the scores.
"""

import argparse
import sqlite3
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from benchmarks.register_speed import print_peak_memory, print_speed_ratio
from model_runtime.cli.evaluate import print_metrics
from model_runtime.datasets.images import open_image
from model_runtime.datasets.synthetic.scene import TRANSFORM, write_raster
from model_runtime.datasets.world import MaskedScene, load_masked_scenes
from model_runtime.evaluation import register as evaluation
from model_runtime.evaluation.register import DISTORTIONS, SimulatedRegister
from model_runtime.geo import frames
from model_runtime.geo.grid import Grid
from model_runtime.pipeline.register.comparison import Comparison
from model_runtime.pipeline.register.decision import (
    RULE_PATH,
    DecisionRule,
    LogisticModel,
    can_be_missing,
)
from model_runtime.pipeline.register.index import BuildingIndex
from model_runtime.pipeline.register.residual import CANDIDATE_FEATURES
from model_runtime.pipeline.register.segmentation import SegmentationRun
from model_runtime.pipeline.register.support import SUPPORT_FEATURES
from model_runtime.pipeline.register.tile_store import TileStore

SEED_COUNT = 5
RIDGE_PENALTY = 0.5
TARGET_RECALL = 0.85
TARGET_PRECISION = 0.75


@dataclass(frozen=True)
class SegmentedScene:
    """An image that the model has segmented, on a grid in metres from its top-left corner."""

    name: str
    mask: NDArray[np.uint8]
    pixel_size: float
    grid: Grid
    store: TileStore

    def simulate_register(self, distortion_name: str, seed: int) -> SimulatedRegister:
        """Return a register of this image with seeded faults."""
        distortion = DISTORTIONS[distortion_name]
        return evaluation.simulate_register(
            self.mask, self.pixel_size, distortion, f"{self.name} {seed}"
        )

    def create_comparison(self, register: SimulatedRegister, rule: DecisionRule) -> Comparison:
        """Index `register`, with each part of an outline under that outline's row as its id."""
        index = BuildingIndex(sqlite3.connect(":memory:"), self.grid)
        polygons, rows = shapely.get_parts(register.outlines, return_index=True)
        index.add_registered(polygons, list(map(str, rows)))
        return Comparison(self.grid, self.store.list_tile_ids(), self.store, index, rule)


def segment_scene(scene: MaskedScene, model: Path | None) -> SegmentedScene:
    """Run the pipeline's segmentation on one image of a data set."""
    pixel_size = scene.pixel_size_m or TRANSFORM.a
    transform = Affine(pixel_size, 0, TRANSFORM.c, 0, -pixel_size, TRANSFORM.f)
    with TemporaryDirectory(prefix="himec_") as directory:
        path = Path(directory, "image.tif")
        write_raster(path, np.asarray(open_image(scene.images[0])), transform)
        run = SegmentationRun(path, {"model": model, "device": "cpu", "threads": 1})
        store = TileStore(sqlite3.connect(":memory:"), run.grid)
        for record in run:
            store.add_tile(record.tile_id, record.logits, record.appearance)
    grid = replace(run.grid, transform=Affine.scale(run.grid.transform.a))
    return SegmentedScene(scene.name, scene.read_mask(), pixel_size, grid, store)


def count_outcomes(
    scene: SegmentedScene, register: SimulatedRegister, rule: DecisionRule
) -> Counter[str]:
    """Compare one image with `register`, and count the faults and the findings."""
    comparison = scene.create_comparison(register, rule)
    comparison.store_findings()
    features = next(comparison.index.iterate_features(), None)
    if features is None:
        return Counter(omitted=len(register.omitted))
    return evaluation.count_outcomes(
        register,
        features.columns["finding"].data,
        shapely.from_wkb(features.geometries),
        features.columns["register_id"].filled("-1").astype(int),
    )


def fit_rule(scenes: Sequence[SegmentedScene]) -> DecisionRule:
    """Fit both logistic models, with the distortions in rotation over the images and seeds."""
    # Only the hosts of extensions depend on the earlier rule, and the fit does not use them.
    earlier_rule = DecisionRule.load()
    missing_rows = []
    added_rows: list[list[Any]] = []
    fault_counts: Counter[str] = Counter()
    for (seed, scene), name in zip(product(range(2), scenes), cycle(DISTORTIONS)):
        register = scene.simulate_register(name, seed)
        comparison = scene.create_comparison(register, earlier_rule)
        is_invented = np.repeat(register.is_invented, shapely.get_num_geometries(register.outlines))
        for block in comparison.iterate_support():
            rows = np.column_stack([block.support.features, is_invented[block.keys]])
            missing_rows += rows[can_be_missing(block.support)].tolist()
        faults = np.concatenate([register.omitted, register.additions])
        for candidate in comparison.iterate_candidates():
            outline = frames.transform_to_map([candidate.outline], scene.grid)
            added_rows.append(
                [*candidate.features, evaluation.match_outlines(outline, faults).any()]
            )
        fault_counts.update(missing=register.is_invented.sum(), added=len(faults))
    return DecisionRule(
        missing=fit_logistic_model(missing_rows, SUPPORT_FEATURES, fault_counts["missing"]),
        added=fit_logistic_model(added_rows, CANDIDATE_FEATURES, fault_counts["added"]),
    )


def fit_logistic_model(
    rows: list[list[float]], names: tuple[str, ...], fault_count: int
) -> LogisticModel:
    """Fit `rows` of features and a label, and move the bias to the best operating point.

    That point maximises the smaller of recall and precision, each relative to its target.
    """
    features, labels = np.hsplit(np.array(rows), [-1])
    inputs = np.column_stack([features, np.ones(len(features))])
    signs = 2 * labels[:, 0] - 1

    def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        margins = signs * (inputs @ weights)
        loss = RIDGE_PENALTY * weights @ weights - log_expit(margins).sum()
        return loss, 2 * RIDGE_PENALTY * weights - (signs * expit(-margins)) @ inputs

    weights = minimize(compute_loss, np.zeros(inputs.shape[1]), jac=True).x
    scores = inputs @ weights
    order = np.argsort(-scores)
    true_counts = labels[order, 0].cumsum()
    recalls = true_counts / fault_count
    precisions = true_counts / np.arange(1, len(order) + 1)
    best = np.minimum(recalls / TARGET_RECALL, precisions / TARGET_PRECISION).argmax()
    weights[-1] -= scores[order[best]]
    *feature_weights, bias = weights.round(3).tolist()
    return LogisticModel(bias, dict(zip(names, feature_weights, strict=True)))


def main() -> None:
    """Fit the rule on `train` and write it, score the bundled rule, or measure the costs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="images and masks, listed in an index.jsonl")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--split", help="the split to score")
    mode.add_argument("--fit", action="store_true", help=f"rewrite {RULE_PATH.name}")
    mode.add_argument("--speed", type=int, nargs="?", const=12, metavar="IMAGES_PER_SIDE")
    mode.add_argument("--memory", type=int, nargs="?", const=1_000_000, metavar="BUILDING_COUNT")
    parser.add_argument("--source", default="cities")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--sensitivity", type=float, default=0.5)
    parser.add_argument("--distortions", nargs="+", choices=DISTORTIONS, default=list(DISTORTIONS))
    options = parser.parse_args()
    all_scenes = load_masked_scenes(options.dataset, options.split or "train")
    masked_scenes = [scene for scene in all_scenes if scene.source == options.source]
    if options.speed or options.memory:
        measure = print_speed_ratio if options.speed else print_peak_memory
        model_options = ["--model", options.model] if options.model else []
        with TemporaryDirectory(prefix="himec_") as directory:
            measure(masked_scenes, options.speed or options.memory, Path(directory), model_options)
        return
    scenes = [segment_scene(scene, options.model) for scene in masked_scenes]
    if options.fit:
        RULE_PATH.write_bytes(msgspec.json.format(msgspec.json.encode(fit_rule(scenes))) + b"\n")
        return
    rule = replace(DecisionRule.load(), min_confidence=1 - options.sensitivity)
    trials = list(product(scenes, range(SEED_COUNT)))
    for name in options.distortions:
        outcomes = [
            count_outcomes(scene, scene.simulate_register(name, seed), rule)
            for scene, seed in trials
        ]
        print(f"\nRegister: {name}, {dict(sum(outcomes, Counter()))}")
        print_metrics(evaluation.score_outcomes(outcomes, [scene.name for scene, _ in trials]))


if __name__ == "__main__":
    main()
