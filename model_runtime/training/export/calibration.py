"""Fits a model's temperatures and its gate's margin, on the validation split."""

from collections import Counter
from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.special import log_expit, log_softmax

from model_runtime.core.tiles import Floats

MAX_LOST_FRACTION = 0.0025
"""Half of the 0.5% of flagged tiles that the gate may lose on other imagery of the same source."""
GATE_SAFETY_MARGIN = 0.25
"""Added to the margin, since a source's few hundred tiles seldom include the gate's worst error."""


def fit_change_calibration(
    logits: Floats, is_changed: Sequence[bool], sources: Sequence[str]
) -> tuple[float, float]:
    """Return the maximum-likelihood threshold and temperature of change logits (N,).

    Each of the tiles' `sources` has the same total weight, whatever its tile count. Training
    oversamples changes, so the threshold is usually above 0.
    """
    signs = np.where(is_changed, 1, -1)
    tile_counts = Counter(sources)
    weights = np.array([1 / tile_counts[source] for source in sources])
    threshold, temperature = max(
        product(np.linspace(-3, 3, 61), np.geomspace(0.5, 4, 40)),
        key=lambda candidate: log_expit(signs * (logits - candidate[0]) / candidate[1]) @ weights,
    )
    return round(float(threshold), 3), round(float(temperature), 3)


def fit_gate_margin(
    change_logits: Floats,
    gate_logits: Floats,
    sources: Sequence[str],
    flagged_logits: Sequence[float],
) -> float:
    """Return `Manifest.gate_margin`, which holds for every source at every flagging threshold.

    Args:
        change_logits: The full network's, (N,).
        gate_logits: The gate's, (N,). An infinite one is never cleared.
        sources: The data set of each tile.
        flagged_logits: The change logits from which a tile is flagged, one for each sensitivity.
    """
    margin = 0.0
    for source, flagged_logit in product(set(sources), flagged_logits):
        is_flagged = (np.array(sources) == source) & (change_logits >= flagged_logit)
        if is_flagged.any():
            estimates = np.sort(gate_logits[is_flagged])
            lowest_kept = estimates[int(MAX_LOST_FRACTION * len(estimates))]
            margin = max(margin, flagged_logit - float(lowest_kept))
    return round(margin + GATE_SAFETY_MARGIN, 3)


def fit_scene_temperature(logits: Floats, labels: Sequence[int]) -> float:
    """Return the maximum-likelihood temperature of scene logits (N, K), given class indices (N,).

    It is at least 1, because users' imagery is harder than the validation images.
    """
    rows = np.arange(len(labels))
    temperature = max(
        np.geomspace(1, 4, 30),
        key=lambda candidate: log_softmax(logits / candidate, axis=1)[rows, labels].sum(),
    )
    return round(float(temperature), 3)
