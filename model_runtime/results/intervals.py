"""Finds the row of a tile to which a dated footprint belongs."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from model_runtime.geo.features import Column
from model_runtime.results.schema import DATE_FIELDS
from model_runtime.results.series_matching import Row, get_interval, rank_intervals

Indices = NDArray[np.intp]


class IntervalIndex:
    """The rows of each tile of a series. In any other result, a tile has only one.

    Args:
        tiles: The columns of the tiles.
    """

    def __init__(self, tiles: Mapping[str, Column]) -> None:
        self._tiles = tiles
        self._rows_by_tile: dict[int, list[int]] = defaultdict(list)
        if tiles.keys() >= set(DATE_FIELDS):
            for row, tile_id in enumerate(tiles["tile_id"].tolist()):
                self._rows_by_tile[tile_id].append(row)

    def select_rows(
        self, tile_rows: Indices, footprints: Mapping[str, Column], indices: Indices
    ) -> Indices:
        """Return the row with each footprint's interval, or else an overlapping or the latest one.

        Args:
            tile_rows: Any row (P,) of the tile to search for each footprint.
            footprints: The columns of the footprints.
            indices: The footprints (P,) to look up.
        """
        if not self._rows_by_tile:
            return tile_rows
        selected = tile_rows.copy()
        for position, tile_id in enumerate(self._tiles["tile_id"].data[tile_rows].tolist()):
            rows = self._rows_by_tile[tile_id]
            if len(rows) > 1:
                dates = _get_dates(footprints, indices[position])
                intervals = [_get_dates(self._tiles, row) for row in rows]
                keys = [
                    (rank_intervals(dates, other), get_interval(other)[::-1]) for other in intervals
                ]
                selected[position] = rows[keys.index(max(keys))]
        return selected


def _get_dates(columns: Mapping[str, Column], row: int) -> Row:
    values = {name: columns[name][row] for name in DATE_FIELDS if name in columns}
    return dict.fromkeys(DATE_FIELDS) | {
        name: str(value) for name, value in values.items() if value is not np.ma.masked
    }
