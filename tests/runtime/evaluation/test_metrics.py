import pytest

from model_runtime.evaluation.metrics import Bootstrap, build_mean_metric, build_ratio_metric


def estimate_metric(group_ids, metric):
    return Bootstrap(group_ids).estimate_metrics({"key": ("label", metric)})["key"]


def test_bootstrap_resamples_whole_groups():
    metric = build_mean_metric([1] * 50 + [0] * 50)
    by_scene = estimate_metric(["a"] * 50 + ["b"] * 50, metric)
    by_tile = estimate_metric(range(100), metric)
    assert by_scene.value == 50
    assert by_scene.interval == (0, 100)
    assert by_tile.interval == pytest.approx((40, 60), abs=2)


def test_ratio_with_a_zero_denominator_is_undefined():
    result = estimate_metric("ab", build_ratio_metric([0, 0], [0, 0]))
    assert result.value is None
    assert result.interval is None
