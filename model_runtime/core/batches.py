"""The input and the output of a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.tiles import Floats, Pixels

Offset = tuple[int, int]
"""A ground feature's position on a later date minus that on the first: (right, down) pixels."""


class Alignment(NamedTuple):
    """How one tile of a later date relates to the first date.

    Attributes:
        offset: The offset of most of the tile, measured there or nearby. None if it is unknown.
        is_misaligned: Whether the dates plainly disagree, and no offset explains it. The later
            date then has no valid pixel in the tile.
    """

    offset: Offset | None = None
    is_misaligned: bool = False


@dataclass(frozen=True)
class TileBatch:
    """N tiles on T dates, earliest first.

    Attributes:
        pixels: 8-bit RGB, (N, T, 256, 256, 3).
        valid: Where a date has data, (N, T, 256, 256). It may be a read-only view.
        pixel_areas: Each tile's ground pixel area in square metres, or None if it is unknown.
        alignments: In a batch of one registered tile, that of each later date.
    """

    pixels: Pixels
    valid: NDArray[np.bool_]
    pixel_areas: Sequence[float | None]
    alignments: Sequence[Alignment] = ()

    @classmethod
    def from_dates(cls, *dates: Pixels) -> Self:
        """Stack one (N, 256, 256, 3) array for each date, without gaps or georeferencing."""
        pixels = np.stack(dates, axis=1)
        return cls(pixels, np.ones(pixels.shape[:-1], bool), [None] * len(pixels))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join one or more batches with the same number of dates along the tile axis."""
        return cls(
            np.concatenate([batch.pixels for batch in batches]),
            np.concatenate([batch.valid for batch in batches]),
            [area for batch in batches for area in batch.pixel_areas],
        )

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def coverages(self) -> list[float]:
        """Each tile's fraction of pixels that `find_usable_pixels` selects."""
        return [int(np.count_nonzero(mask)) / mask.size for mask in self.find_usable_pixels()]

    def find_usable_pixels(self) -> NDArray[np.bool_]:
        """Return the pixels (N, 256, 256) that are valid on two dates, or on the only date."""
        if self.valid.shape[1] > 2:
            return np.asarray(self.valid.sum(axis=1, dtype=np.uint8) >= 2)
        return np.asarray(self.valid.all(axis=1))

    def get_date(self, date_index: int) -> Pixels:
        """Return a view (N, 256, 256, 3) of one date's pixels."""
        return self.pixels[:, date_index]


@dataclass(frozen=True)
class MaskBatch:
    """One class's segmentation of N tiles.

    Attributes:
        logits: N arrays (256, 256), with -inf in gaps. Undefined where a tile's `binary` is empty.
        binary: The pixels of the class, (N, 256, 256).
        is_reported: The tiles (N,) whose regions become footprints. A region in another tile
            can only extend a neighbouring tile's footprint.
        min_pixels: The same holds for a region with fewer pixels than this.
    """

    logits: Floats | Sequence[Floats]
    binary: NDArray[np.bool_]
    is_reported: NDArray[np.bool_]
    min_pixels: int = 1


class Event(NamedTuple):
    """When a region of a series changed.

    Attributes:
        ordinal: The number of earlier changes of the same class in that region.
    """

    date_from: date
    date_to: date
    ordinal: int


class EventMask(NamedTuple):
    """The regions of one class in the tile in `row` that share `event`, as a batch of one tile."""

    row: int
    class_name: str
    event: Event
    masks: MaskBatch


@dataclass(frozen=True)
class PredictionBatch:
    """The predictions for N tiles.

    Attributes:
        columns: N values for each predicted field of the predictor's record type. `status` is
            required. `coverage`, if present, replaces the reader's.
        masks: The segmentation, by the name of the mask class.
        event_masks: The segmentation of a series, which has no `masks`.
    """

    columns: Mapping[str, Sequence[Any]]
    masks: Mapping[str, MaskBatch] = field(default_factory=dict)
    event_masks: Sequence[EventMask] = ()

    def __len__(self) -> int:
        return len(self.columns["status"])

    def get_row(self, row: int) -> dict[str, Any]:
        """Return one tile's value of each column."""
        return {name: values[row] for name, values in self.columns.items()}
