"""Evaluates change decisions on NAIP sites, and on land-cover swaps composed of UCM images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.datasets.images import read_image
from model_runtime.datasets.naip import load_sites
from model_runtime.datasets.ucm import IMAGE_CREDIT, load_covers
from model_runtime.evaluation.base import Evaluation, EvaluationJob
from model_runtime.evaluation.inference import (
    ImagePair,
    build_obscured_metric,
    predict_decisions,
    predict_tiles,
    read_image_pairs,
)
from model_runtime.evaluation.metrics import Bootstrap, MetricResult, build_mean_metric
from model_runtime.evaluation.robustness import add_haze

SWAP_VARIANTS = {
    "cover_swaps_flagged": ("Land-cover swaps flagged, %", TILE_SIZE),
    "half_swaps_flagged": ("Swaps of half the tile flagged, %", TILE_SIZE // 2),
    "false_alarms": ("Other light alone flagged, %", 0),
}
"""The display label and the number of replaced pixel columns, by JSON key."""


def evaluate_sites(job: EvaluationJob) -> Evaluation:
    """Score the recall and the false positive rate of `changed` on NAIP sites."""
    sites, excluded_count = job.exclude_training_samples(
        load_sites(job.directory, job.split), lambda site: site.name
    )
    rows = [tile.fields for tile in predict_tiles(job.predictor, read_image_pairs(sites))]
    decisions = [bool(row["changed"]) for row in rows]
    is_changed = np.array([site.label != "none" for site in sites])
    metrics = {
        "changes_found": ("Building changes found, %", build_mean_metric(decisions, is_changed)),
        "false_alarms": ("False alarms, %", build_mean_metric(decisions, ~is_changed)),
    } | build_obscured_metric([row["status"] for row in rows])
    results = {
        "pairs": MetricResult("Pairs", len(sites)),
        "changed_pairs": MetricResult("Changed pairs", int(is_changed.sum())),
        **Bootstrap([site.name for site in sites]).estimate_metrics(metrics),
    }
    return Evaluation(results, excluded_count=excluded_count)


def evaluate_cover_swaps(job: EvaluationJob) -> Evaluation:
    """Pair each UCM image with one of each other land cover, and score `SWAP_VARIANTS`.

    Raises:
        InvalidDatasetError: The model was trained on the split, or it has under two covers.
    """
    covers = load_covers(job.directory, job.split)
    if job.split == "train" and IMAGE_CREDIT in job.predictor.manifest.training_data:
        raise InvalidDatasetError(
            f"The model was trained on the split 'train' of {job.directory}. Choose val or test."
        )
    if len(covers) < 2:
        raise InvalidDatasetError(
            f"The split '{job.split}' of {job.directory} needs images of two or more land covers, "
            f"and has {len(covers)}."
        )
    rng = np.random.default_rng(0)
    swaps = [
        (before_path, covers[after_cover][rng.integers(len(covers[after_cover]))])
        for before_cover in sorted(covers)
        for before_path in covers[before_cover]
        for after_cover in sorted(covers.keys() - {before_cover})
    ]
    metrics = {}
    for key, (label, column_count) in SWAP_VARIANTS.items():
        decisions = predict_decisions(job.predictor, _compose_pairs(swaps, column_count))
        metrics[key] = (label, build_mean_metric(decisions))
    results = Bootstrap([before_path for before_path, _ in swaps]).estimate_metrics(metrics)
    return Evaluation({"pairs": MetricResult("Pairs", len(swaps))} | results)


def _compose_pairs(swaps: list[tuple[Path, Path]], column_count: int) -> Iterator[ImagePair]:
    """Replace the left `column_count` columns. A partial swap also gets haze."""
    for before_path, after_path in swaps:
        before = read_image(before_path)
        after = np.hstack([read_image(after_path)[:, :column_count], before[:, column_count:]])
        yield before, after if column_count == TILE_SIZE else add_haze(after)
