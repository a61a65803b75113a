"""Decides in which intervals the roads or the land cover of a tile changed."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from model_runtime.engines.vision_outputs import DatePair
from model_runtime.predictors.semantic_attributes import Evidence
from model_runtime.predictors.series.comparisons import Comparison, TileSeries

MIN_SHARED_FRACTION = 0.3
"""A comparison confirms changed ground if it finds this fraction of the same cells."""


def find_ground_changes(
    series: TileSeries, endpoints: Sequence[Comparison]
) -> dict[DatePair, Evidence]:
    """Return the evidence of each interval with a change of roads or land cover.

    A change between consecutive dates counts if the first and last date show it, or if it also
    shows with either date replaced by its outer neighbour. One that a single date causes does not.
    """
    comparisons = [*endpoints, *map(series.compare_dates, pairwise(series.usable_dates))]
    if not any(map(_get_ground_evidence, comparisons)):
        return {}
    dates = series.reliable_dates
    changes = {}
    for index, (earlier, later) in enumerate(pairwise(dates)):
        evidence = _get_ground_evidence(series.compare_dates((earlier, later)))
        if not evidence:
            continue
        wider_pairs = [(earlier, date) for date in dates[index + 2 :][:1]]
        wider_pairs += [(date, later) for date in dates[:index][-1:]]
        if any(_is_confirmed(evidence, comparison) for comparison in endpoints) or all(
            _is_confirmed(evidence, series.compare_dates(pair)) for pair in wider_pairs
        ):
            changes[earlier, later] = evidence
    # A gradual change shows only between the endpoints.
    evidence = _get_ground_evidence(endpoints[0])
    if evidence and not (changes or evidence.appeared or evidence.removed):
        changes[endpoints[0].dates] = evidence
    return changes


def _get_ground_evidence(comparison: Comparison) -> Evidence | None:
    evidence = comparison.evidence
    return evidence if evidence and (evidence.ground or evidence.road_tags) else None


def _is_confirmed(evidence: Evidence, comparison: Comparison) -> bool:
    other = comparison.evidence
    if other is None:
        return False
    if evidence.road_tags & other.road_tags:
        return True
    if not (evidence.ground and other.ground):
        return False
    shared_count = np.count_nonzero(evidence.ground.mask & other.ground.mask)
    return bool(shared_count >= MIN_SHARED_FRACTION * np.count_nonzero(evidence.ground.mask))
