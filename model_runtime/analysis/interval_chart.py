"""Computes the report's bar charts of a series, with one row for each date after the first."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.records import Change
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.styles import COLORS


@dataclass(frozen=True)
class Bar:
    """A total of the changes that one date is the first to show.

    Attributes:
        label: What it counts.
        color: Its "#rrggbb".
        total: The sum over all those changes.
        widened: The part whose interval starts before the previous date.
    """

    label: str
    color: str
    total: float
    widened: float


@dataclass(frozen=True)
class Chart:
    """The bars of each interval, by its label, in time order."""

    title: str
    rows: dict[str, list[Bar]]

    @property
    def maximum(self) -> float:
        """The total of the longest bar, or 1 if that is smaller."""
        return max(1, *(bar.total for bars in self.rows.values() for bar in bars))

    @property
    def has_widened(self) -> bool:
        """Whether any change has a wider interval than its row."""
        return any(bar.widened for bars in self.rows.values() for bar in bars)


def build_charts(result: ReviewedResult) -> list[Chart]:
    """Return charts of buildings and area, or of tiles if there are no footprints.

    A result that is not a series has none.
    """
    if not result.metadata.dates:
        return []
    footprints = result.footprints
    if not footprints:
        rows = np.flatnonzero(result.is_changed).tolist()
        roles = [result.get_roles(row) for row in rows]
        weights = {("changed", COLORS["added"]): np.ones(len(rows))}
        return [_build_chart(result, "Changed tiles", roles, weights)]
    roles = [
        result.get_footprint_roles(footprints, index) for index in range(len(footprints.areas))
    ]
    counts = {
        (label, COLORS[label]): (footprints.class_names == change).astype(float)
        for change, label in ((Change.APPEARED, "built"), (Change.REMOVED, "removed"))
    }
    charts = [_build_chart(result, "Buildings", roles, counts)]
    if footprints.areas.any():
        areas = {key: count * footprints.areas for key, count in counts.items()}
        charts.append(_build_chart(result, "Area in m²", roles, areas))
    return charts


def _build_chart(
    result: ReviewedResult,
    title: str,
    roles: list[tuple[str, str]],
    weights: dict[tuple[str, str], NDArray[Any]],
) -> Chart:
    """Sum `weights` (M,), keyed by label and colour, over M changes with the dates `roles`."""
    starts, ends = np.array(roles, str).reshape(-1, 2).T
    rows = {}
    for previous, date in pairwise(result.metadata.dates):
        is_in_row = ends == date.role
        is_widened = is_in_row & (starts != previous.role)
        rows[f"{previous.text} to {date.text}"] = [
            Bar(label, color, values[is_in_row].sum(), values[is_widened].sum())
            for (label, color), values in weights.items()
        ]
    return Chart(title, rows)
