"""Checks the counts and sides that captions state against the reference building masks."""

from collections.abc import Sequence

import numpy as np

from model_runtime.datasets.images import read_mask
from model_runtime.datasets.pairs import Pair
from model_runtime.evaluation.metrics import (
    Bootstrap,
    MetricResult,
    MetricResults,
    build_mean_metric,
    build_ratio_metric,
)
from model_runtime.predictors.postprocess import Building, find_buildings
from model_runtime.text.normalization import normalize_caption
from model_runtime.text.parser import MAX_EXACT_COUNT, parse_exact_count, parse_sides
from model_runtime.text.rewriting import normalize_positions

MIN_SIDE_OFFSET = 0.15
"""How far the buildings' centroid must lie towards a stated side, in half-widths of the tile."""


def score_factuality(
    pairs: Sequence[Pair], captions: Sequence[str], bootstrap: Bootstrap
) -> MetricResults:
    """Count the numbers and sides that `captions` state, and score them against the masks.

    Returns:
        The counts "numbers_stated" and "sides_stated", and the percentages "numbers_right" and
        "sides_right". "small_counts_stated" is the percentage of the pairs with one to four
        buildings whose caption states a number. Pairs without a mask are ignored.
    """
    correct_numbers, stated_numbers, correct_sides, stated_sides = np.zeros((4, len(pairs)), int)
    has_small_count = np.zeros(len(pairs), bool)
    for row, (pair, caption) in enumerate(zip(pairs, captions, strict=True)):
        if not pair.mask:
            continue
        buildings = find_buildings(read_mask(pair.mask))
        normalized = normalize_positions(normalize_caption(caption))
        count = parse_exact_count(normalized)
        stated_numbers[row] = count is not None
        correct_numbers[row] = count == len(buildings)
        has_small_count[row] = 0 < len(buildings) <= MAX_EXACT_COUNT
        sides = parse_sides(normalized)
        stated_sides[row] = len(sides)
        correct_sides[row] = len(sides & _find_sides(buildings))
    results = {}
    for claim, correct, stated in (
        ("numbers", correct_numbers, stated_numbers),
        ("sides", correct_sides, stated_sides),
    ):
        results[f"{claim}_stated"] = MetricResult(f"{claim.capitalize()} stated", int(stated.sum()))
        results |= bootstrap.estimate_metrics(
            {f"{claim}_right": ("  that match the mask, %", build_ratio_metric(correct, stated))}
        )
    stated_percentage = build_mean_metric(stated_numbers, has_small_count)
    return results | bootstrap.estimate_metrics(
        {"small_counts_stated": ("1 to 4 buildings given a number, %", stated_percentage)}
    )


def _find_sides(buildings: list[Building]) -> set[str]:
    if not buildings:
        return set()
    centroids = [(building.x, building.y) for building in buildings]
    x, y = np.average(centroids, axis=0, weights=[building.pixel_count for building in buildings])
    offsets = {"left": -x, "right": x, "top": -y, "bottom": y}
    return {side for side, offset in offsets.items() if offset > MIN_SIDE_OFFSET}
