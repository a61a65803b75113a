"""The output of a run's merge stage: for one tile as records, and for many as columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.columns import RecordColumns
from model_runtime.core.records import Footprint, Record


@dataclass(frozen=True)
class Step:
    """The output of the merge stage for one tile.

    Attributes:
        oldest_open_tile: The first tile with a fragment of an incomplete footprint. A run that
            restarts from it yields every footprint that is still to come.
        footprints: The footprints that this tile completes.
    """

    record: Record
    oldest_open_tile: int | None
    footprints: tuple[Footprint, ...]


@dataclass(frozen=True)
class StepBlock:
    """The steps of N tiles with ascending ids, which complete F footprints.

    Attributes:
        tiles: The tiles' records, without their `footprints`.
        oldest_open_tiles: Each tile's `Step.oldest_open_tile`.
        footprints: The footprints, in the order of `completing_tile_ids`.
        completing_tile_ids: The tile (F,) that completes each footprint, ascending.
    """

    tiles: RecordColumns
    oldest_open_tiles: Sequence[int | None]
    footprints: RecordColumns
    completing_tile_ids: NDArray[np.int64]

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        """Join one or more consecutive blocks."""
        return cls(
            RecordColumns.concatenate([block.tiles for block in blocks]),
            [tile_id for block in blocks for tile_id in block.oldest_open_tiles],
            RecordColumns.concatenate([block.footprints for block in blocks]),
            np.concatenate([block.completing_tile_ids for block in blocks]),
        )

    def __len__(self) -> int:
        return len(self.tiles)

    def select_steps(self, rows: slice) -> Self:
        """Return the tiles in `rows`, with the footprints that they complete."""
        tiles = self.tiles.select_rows(rows)
        is_completed = np.isin(self.completing_tile_ids, tiles.tile_ids)
        return type(self)(
            tiles,
            self.oldest_open_tiles[rows],
            self.footprints.select_rows(is_completed),
            self.completing_tile_ids[is_completed],
        )

    def iter_steps(self) -> Iterator[Step]:
        """Yield each tile's step. A record with a `footprints` field has it set."""
        all_footprints = self.footprints.to_records()
        stops = self.completing_tile_ids.searchsorted(self.tiles.tile_ids, side="right").tolist()
        start = 0
        for record, oldest_open_tile, stop in zip(
            self.tiles.to_records(), self.oldest_open_tiles, stops, strict=True
        ):
            footprints = tuple(all_footprints[start:stop])
            if footprints and "footprints" in self.tiles.columns:
                record = replace(record, footprints=footprints)
            yield Step(record, oldest_open_tile, footprints)
            start = stop
