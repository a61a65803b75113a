import numpy as np
import pytest
from scipy.special import expit

from model_runtime.training.export.calibration import (
    GATE_SAFETY_MARGIN,
    fit_change_calibration,
    fit_gate_margin,
    fit_scene_temperature,
)


def test_fit_change_calibration_recovers_threshold_and_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 5, 3000)
    is_changed = rng.random(3000) < expit((logits - 1) / 2)
    threshold, temperature = fit_change_calibration(logits, is_changed.tolist(), ["a"] * 3000)
    assert threshold == pytest.approx(1, abs=0.25)
    assert temperature == pytest.approx(2, abs=0.25)


def test_fit_change_calibration_weights_sources_equally():
    logits = np.array([-1.0, 0, 1, 2, 0, 1, 2, 3])
    is_changed = np.array([False, True, False, True] * 2)
    sources = np.array(list("aaaabbbb"))
    rows = [0, 1, 2, 3] * 20 + [4, 5, 6, 7]
    expected = fit_change_calibration(logits, is_changed, sources)
    assert fit_change_calibration(logits[rows], is_changed[rows], sources[rows]) == expected


@pytest.mark.parametrize(("true_temperature", "expected"), [(2, 2), (0.5, 1)])
def test_fit_scene_temperature_recovers_temperatures_of_at_least_one(true_temperature, expected):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (3000, 5))
    labels = (logits / true_temperature + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_scene_temperature(logits, labels.tolist()) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(
    ("outlier_source", "outlier_change_logit", "expected"),
    [("large", 1, 0), ("small", 1, 5), ("small", -1, 3), ("small", -3, 0)],
)
def test_fit_gate_margin_keeps_the_flagged_tiles_of_each_source_at_each_threshold(
    outlier_source, outlier_change_logit, expected
):
    change_logits = np.array([outlier_change_logit, *[1] * 1000])
    gate_logits = np.array([-5, *[1] * 999, np.inf])
    sources = [outlier_source, *["large"] * 990, *["small"] * 10]
    margin = fit_gate_margin(change_logits, gate_logits, sources, flagged_logits=[0, -2])
    assert margin == expected + GATE_SAFETY_MARGIN
