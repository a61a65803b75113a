"""The merge stage: groups the fragments that tile borders separate, without any geometry work."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_runtime.geo.grid import Grid
from model_runtime.pipeline.fragments import BOTTOM, LEFT, RIGHT, ROW_COL_STEPS, TOP, Fragment

MIN_CONTACT_FRACTION = 0.4
"""Fragments merge if they share this fraction of the shorter one's pixels along the border."""

MIN_CUT_PIXELS = 8
"""A footprint that ends at a tile border with this many pixels is treated as cut there."""


class FragmentGroup(NamedTuple):
    """All the fragments of one footprint.

    Attributes:
        completing_tile_id: The id of the last tile that could have extended the footprint.
        cutting_tile_ids: The neighbouring tiles at whose border the footprint is cut.
    """

    fragments: Sequence[Fragment]
    completing_tile_id: int
    cutting_tile_ids: Sequence[int] = ()


@dataclass(eq=False, slots=True)
class _OpenGroup:
    """The merged fragments of one footprint, which tiles up to `last_tile_id` may extend."""

    fragments: list[Fragment]
    last_tile_id: int


class FootprintMerger:
    """Merges fragments across tile borders, keeping only incomplete footprints in memory.

    Args:
        grid: The grid that contains the tiles.
        tile_ids: The ids with which `add_tile` will be called, in ascending order.
    """

    def __init__(self, grid: Grid, tile_ids: NDArray[np.int64]) -> None:
        self._grid_shape = (grid.row_count, grid.column_count)
        self._tile_ids = tile_ids
        # The key is the fragment's identity.
        self._groups: dict[int, _OpenGroup] = {}
        self._open_counts: dict[int, int] = {}
        # For each later tile: the fragments next to it, with the side of that tile they touch.
        self._pending_contacts: dict[int, list[tuple[int, Fragment]]] = defaultdict(list)

    @property
    def oldest_open_tile(self) -> int | None:
        """The id of the first tile that has a fragment of an incomplete footprint."""
        return next(iter(self._open_counts), None)

    def add_tile(self, tile_id: int, fragments: Sequence[Fragment]) -> list[FragmentGroup]:
        """Add the next tile's `fragments`, and return the footprints that it completes."""
        contacts = self._pending_contacts.pop(tile_id, [])
        if fragments:
            self._open_counts[tile_id] = len(fragments)
        elif not contacts:
            return []
        for fragment in fragments:
            group = self._groups[id(fragment)] = _OpenGroup([fragment], tile_id)
            for side, neighbor_id in _find_neighbors(fragment, self._grid_shape):
                if side in (BOTTOM, RIGHT) and self._is_selected(neighbor_id):
                    facing_side = TOP if side == BOTTOM else LEFT
                    self._pending_contacts[neighbor_id].append((facing_side, fragment))
                    group.last_tile_id = max(group.last_tile_id, neighbor_id)
            for side, earlier in contacts:
                if _are_connected(earlier, fragment, side):
                    self._merge_groups(earlier, fragment)
        affected = [*(fragment for _, fragment in contacts), *fragments]
        completed_groups = []
        for group in dict.fromkeys([self._groups[id(fragment)] for fragment in affected]):
            if group.last_tile_id <= tile_id:
                self._remove_group(group)
                if any(fragment.is_reported for fragment in group.fragments):
                    cutting_ids = self._find_cutting_tiles(group.fragments)
                    completed_groups.append(FragmentGroup(group.fragments, tile_id, cutting_ids))
        return completed_groups

    def _is_selected(self, tile_id: int) -> bool:
        index = self._tile_ids.searchsorted(tile_id)
        return bool(index < len(self._tile_ids) and self._tile_ids[index] == tile_id)

    def _find_cutting_tiles(self, fragments: list[Fragment]) -> list[int]:
        own_ids = {fragment.tile_id for fragment in fragments}
        return [
            neighbor_id
            for fragment in fragments
            for side, neighbor_id in _find_neighbors(fragment, self._grid_shape)
            if neighbor_id not in own_ids
            and (
                fragment.borders[side].bit_count() >= MIN_CUT_PIXELS
                or not self._is_selected(neighbor_id)
            )
        ]

    def _merge_groups(self, earlier: Fragment, later: Fragment) -> None:
        target = self._groups[id(earlier)]
        source = self._groups[id(later)]
        if target is not source:
            target.fragments += source.fragments
            target.last_tile_id = max(target.last_tile_id, source.last_tile_id)
            self._groups.update(dict.fromkeys(map(id, source.fragments), target))

    def _remove_group(self, group: _OpenGroup) -> None:
        for fragment in group.fragments:
            del self._groups[id(fragment)]
            self._open_counts[fragment.tile_id] -= 1
            if not self._open_counts[fragment.tile_id]:
                del self._open_counts[fragment.tile_id]


def find_adjacent_tiles(grid: Grid, fragments: Iterable[Fragment]) -> set[int]:
    """Return the ids of the tiles of `grid` that lie across a border that `fragments` touch."""
    grid_shape = (grid.row_count, grid.column_count)
    return {
        tile_id for fragment in fragments for _, tile_id in _find_neighbors(fragment, grid_shape)
    }


def _find_neighbors(fragment: Fragment, grid_shape: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Yield each side that `fragment` touches and that has a neighbouring tile, with its id."""
    row_count, column_count = grid_shape
    row, col = divmod(fragment.tile_id, column_count)
    for side, pixels in enumerate(fragment.borders):
        if pixels:
            row_step, col_step = ROW_COL_STEPS[side]
            if 0 <= row + row_step < row_count and 0 <= col + col_step < column_count:
                yield side, fragment.tile_id + row_step * column_count + col_step


def _are_connected(earlier: Fragment, later: Fragment, side: int) -> bool:
    """Return whether two fragments of one class meet across `side` (`TOP` or `LEFT`) of `later`."""
    earlier_pixels = earlier.borders[BOTTOM if side == TOP else RIGHT]
    later_pixels = later.borders[side]
    shared_pixels = earlier_pixels & later_pixels
    if not shared_pixels or earlier.class_name != later.class_name:
        return False
    # The two tiles may date one building differently, but they count its changes alike.
    if earlier.event and later.event and earlier.event.ordinal != later.event.ordinal:
        return False
    shorter_length = min(earlier_pixels.bit_count(), later_pixels.bit_count())
    return shared_pixels.bit_count() >= MIN_CONTACT_FRACTION * shorter_length
