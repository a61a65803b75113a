"""Relates the tile ids and the CRS of a run to those of its stacks' grids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS

from model_runtime.core.columns import RecordColumns
from model_runtime.geo import frames
from model_runtime.geo.stack import RasterStack

TileIds = NDArray[np.int64]


class TileIndex(NamedTuple):
    """A stack, and the id of a tile in that stack's grid."""

    stack: RasterStack
    tile_id: int


@dataclass(frozen=True, eq=False)
class RunLayout:
    """What a worker needs of a run's stacks.

    Attributes:
        stacks: The stacks, with `tile_ids` truncated to one id, which keeps them small to send.
        first_tile_ids: The number (S,) added to each stack's tile ids, to make them unique.
        crs: That of the grids if they have the same, or else WGS 84.
    """

    stacks: Sequence[RasterStack]
    first_tile_ids: TileIds
    crs: CRS | None

    @classmethod
    def from_stacks(cls, stacks: Sequence[RasterStack]) -> Self:
        """Number the tiles of one or more stacks consecutively."""
        grid_sizes = [stack.grid.row_count * stack.grid.column_count for stack in stacks]
        crs = stacks[0].grid.crs
        if any(stack.grid.crs != crs for stack in stacks):
            crs = CRS.from_string(frames.WGS84)
        truncated = [replace(stack, tile_ids=stack.tile_ids[:1]) for stack in stacks]
        return cls(truncated, np.cumsum([0, *grid_sizes[:-1]], dtype=np.int64), crs)

    def split_by_stack(self, tile_ids: TileIds) -> Iterator[tuple[int, TileIds]]:
        """Split ascending `tile_ids` into pairs of a stack's index and the ids in its grid."""
        start = 0
        while start < len(tile_ids):
            stack_index = int(self.first_tile_ids.searchsorted(tile_ids[start], side="right")) - 1
            stop = len(tile_ids)
            if stack_index + 1 < len(self.stacks):
                stop = int(tile_ids.searchsorted(self.first_tile_ids[stack_index + 1]))
            yield stack_index, tile_ids[start:stop] - self.first_tile_ids[stack_index]
            start = stop

    def get_tile_indices(self, tile_ids: TileIds) -> list[TileIndex]:
        """Return the stack and the grid's id of each of the run's ascending `tile_ids`."""
        return [
            TileIndex(self.stacks[stack_index], tile_id)
            for stack_index, grid_tile_ids in self.split_by_stack(tile_ids)
            for tile_id in grid_tile_ids.tolist()
        ]

    def convert_from_grid(self, records: RecordColumns, stack_index: int) -> RecordColumns:
        """Convert the tile ids and the geometries from the grid of one stack to the run's."""
        if len(self.stacks) == 1:
            return records
        shapes = shapely.from_wkb(records.geometries)
        shapes = frames.reproject_shapes(shapes, self.stacks[stack_index].grid.crs, self.crs)
        tile_ids = records.columns["tile_id"] + int(self.first_tile_ids[stack_index])
        columns = {**records.columns, "tile_id": tile_ids}
        return replace(records, geometries=shapely.to_wkb(shapes), columns=columns)
