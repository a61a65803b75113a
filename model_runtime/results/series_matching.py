"""Matches the rows of a series that were described again with those that are stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from model_runtime.results.schema import DATE_FIELDS

MIN_OVERLAP_FRACTION = 0.3
"""Two outlines show one building if they share this fraction of the smaller one's area."""

Row = dict[str, Any]
"""A feature's values as SQLite returns them, with dates as ISO text."""


def get_interval(row: Row) -> tuple[str, str]:
    """Return the row's `date_from` and `date_to`, each the empty string if it is null."""
    start, end = (row[name] or "" for name in DATE_FIELDS)
    return start, end


def rank_intervals(first: Row, second: Row) -> int:
    """Return 2 if the rows have the same interval, 1 if their intervals overlap, and else 0."""
    (first_start, first_end), (second_start, second_end) = map(get_interval, (first, second))
    if (first_start, first_end) == (second_start, second_end):
        return 2
    return int(first_start < second_end and second_start < first_end)


def match_footprints(
    stored: Sequence[Row], described: Sequence[Row]
) -> tuple[dict[int, Row], list[Row]]:
    """Match events by their class, their `outline`, and then their interval.

    Returns:
        The described version of each stored event that has one, by its index in `stored`; and the
        described events that are new.
    """
    outlines = [np.array([row["outline"] for row in rows], object) for rows in (stored, described)]
    indices = shapely.STRtree(outlines[1]).query(outlines[0], "intersects")
    first, second = outlines[0][indices[0]], outlines[1][indices[1]]
    areas = shapely.area(shapely.intersection(first, second))
    is_same = areas >= MIN_OVERLAP_FRACTION * np.minimum(shapely.area(first), shapely.area(second))
    candidates = [
        (rank_intervals(stored[index], described[other]), area, index, other)
        for index, other, area in zip(*indices[:, is_same].tolist(), areas[is_same], strict=True)
        if stored[index]["change"] in (described[other]["change"], None)
    ]
    matches: dict[int, Row] = {}
    known: set[int] = set()
    for rank, _, index, other in sorted(candidates, reverse=True):
        # A building may be outlined in other parts, but a second event at another time is new.
        if rank or (index not in matches and other not in known):
            matches.setdefault(index, described[other])
            known.add(other)
    return matches, [row for index, row in enumerate(described) if index not in known]


def match_tile_rows(
    stored: Sequence[Row], described: Sequence[Row]
) -> tuple[dict[int, Row], list[Row]]:
    """As `match_footprints`, for the rows of one tile. Each row is matched at most once."""
    candidates = [
        (rank_intervals(row, other_row), index, other)
        for index, row in enumerate(stored)
        for other, other_row in enumerate(described)
        if bool(row["changed"]) == bool(other_row["changed"])
    ]
    matches: dict[int, Row] = {}
    known: set[int] = set()
    for rank, index, other in sorted(candidates, reverse=True):
        if (rank or not stored[index]["changed"]) and index not in matches and other not in known:
            matches[index] = described[other]
            known.add(other)
    return matches, [row for index, row in enumerate(described) if index not in known]
