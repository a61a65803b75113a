"""Metrics over samples, with 95% confidence intervals from a cluster bootstrap."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLE_COUNT = 500
DECIMALS = 4

Rows = NDArray[np.int64]
"""Sample indices, which may repeat."""
Metric = Callable[[Rows], float | None]
"""Computes a value on some rows, or None if it is undefined there."""
Metrics = dict[str, tuple[str, Metric]]
"""The display label and the metric, by JSON key."""


@dataclass(frozen=True)
class MetricResult:
    """A metric's display label, its value, and its 95% confidence interval."""

    label: str
    value: float | None
    interval: tuple[float, float] | None = None


MetricResults = dict[str, MetricResult]
"""Results by JSON key."""


def compute_metric_values(metrics: Metrics, row_count: int) -> dict[str, float]:
    """Return each metric's value on all rows, without an interval. Undefined values are 0."""
    rows = np.arange(row_count)
    return {key: float(metric(rows) or 0) for key, (_, metric) in metrics.items()}


def build_ratio_metric(
    numerators: ArrayLike, denominators: ArrayLike, scale: float = 100
) -> Metric:
    """Return the metric `scale * sum(numerators) / sum(denominators)`, of one value per row."""
    numerator, denominator = np.broadcast_arrays(
        np.asarray(numerators, float), np.asarray(denominators, float)
    )

    def compute_ratio(rows: Rows) -> float | None:
        total = denominator[rows].sum()
        return scale * numerator[rows].sum() / total if total else None

    return compute_ratio


def build_mean_metric(values: ArrayLike, where: ArrayLike = True, scale: float = 100) -> Metric:
    """Return the metric `scale * mean(values)`, over the rows in which `where` is true."""
    return build_ratio_metric(np.multiply(values, where), where, scale)


def build_f1_metric(true_positives: ArrayLike, predicted: ArrayLike, actual: ArrayLike) -> Metric:
    """Return the micro-averaged F1, from each row's true, predicted and actual positives."""
    return build_ratio_metric(true_positives, np.add(predicted, actual), scale=2)


class Bootstrap:
    """Resamples whole groups of rows, because the tiles of one scene are correlated."""

    def __init__(self, group_ids: Sequence[Hashable]) -> None:
        """Draw `RESAMPLE_COUNT` seeded resamples of the rows, whose groups are `group_ids`."""
        rows_by_group = defaultdict(list)
        for row, group_id in enumerate(group_ids):
            rows_by_group[group_id].append(row)
        groups = list(rows_by_group.values())
        draws = np.random.default_rng(0).integers(len(groups), size=(RESAMPLE_COUNT, len(groups)))
        self._all_rows = np.arange(len(group_ids))
        self._resamples = [np.concatenate([groups[index] for index in draw]) for draw in draws]

    def estimate_metrics(self, metrics: Metrics) -> MetricResults:
        """Return each metric's value on all rows, with its percentile interval."""
        return {key: self._estimate_metric(*entry) for key, entry in metrics.items()}

    def _estimate_metric(self, label: str, metric: Metric) -> MetricResult:
        value = metric(self._all_rows)
        if value is None:
            return MetricResult(label, None)
        values = [value for value in map(metric, self._resamples) if value is not None]
        low, high = np.percentile(values, [2.5, 97.5]).round(DECIMALS).tolist()
        return MetricResult(label, round(float(value), DECIMALS), (low, high))
