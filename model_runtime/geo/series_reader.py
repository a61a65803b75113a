"""Reads the tiles of three or more dates, each registered to a date that shows the tile."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rasterio.errors import RasterioIOError

from model_runtime.core.batches import Alignment, Offset, TileBatch
from model_runtime.core.series_dates import SeriesDate
from model_runtime.geo.correlation import Thumbnail
from model_runtime.geo.frames import Points
from model_runtime.geo.grid import Grid
from model_runtime.geo.offset_field import Registration, register_tile
from model_runtime.geo.raster import Raster
from model_runtime.geo.reading import StackReader, TileArrays
from model_runtime.geo.seamlines import TileImage
from model_runtime.geo.tile_matching import Match, Position, TileMatcher, exceeds_tolerance

MAX_CACHED_REGISTRATIONS = 512
"""The matchers are dropped after this many, which bounds their caches for any number of dates."""
MAX_CACHED_WINDOWS = 32
MAX_REFERENCE_ATTEMPTS = 2

logger = logging.getLogger(__name__)


class SeriesReader(StackReader):
    """A `StackReader` that registers every date to a reference, which it selects for each tile.

    The reference is the earliest date of the earliest run that has data in the tile, so that an
    added date moves no stored outline. If every other date disagrees with it, the next one is used.
    A single date that disagrees is registered to the nearest date that agrees.
    """

    def __init__(self, grid: Grid, rasters: Sequence[Raster], dates: Sequence[SeriesDate]) -> None:
        super().__init__(grid, rasters)
        self._reference_order = sorted(range(len(dates)), key=lambda index: dates[index].run)
        self._matchers: dict[tuple[int, int], TileMatcher] = {}
        self._reference_windows: dict[tuple[int, bytes], TileImage] = {}
        self._registration_count = 0

    def close(self) -> None:
        """Close the rasters, and free the cached tiles."""
        super().close()
        self._reference_windows.clear()
        self._matchers.clear()

    def read_tile(self, tile_id: int, out: TileArrays | None = None) -> TileBatch | None:
        """See `StackReader.read_tile`. The batch has the later dates' `alignments`."""
        tile = super().read_tile(tile_id, out)
        if tile is None:
            return None
        row, col = self._grid.get_row_col(tile_id)
        pixels, valid = tile.pixels[0], tile.valid[0]
        thumbnails = {
            index: Thumbnail(pixels[index], valid[index])
            for index in self._reference_order
            if valid[index].any()
        }
        try:
            registrations = self._register_dates((col, row), thumbnails)
        except RasterioIOError:
            logger.info("Cannot read the corrected window of tile %d", tile_id)
            return None
        alignments = [Alignment()] * len(pixels)
        for index, (alignment, image) in registrations.items():
            if image:
                pixels[index], valid[index] = image
            if alignment.is_misaligned:
                valid[index] = False
            alignments[index] = alignment
        return replace(tile, alignments=alignments[1:])

    def _register_dates(
        self, position: Position, thumbnails: dict[int, Thumbnail]
    ) -> dict[int, Registration]:
        """Register the dates of `thumbnails`, which are in order of preference as the reference."""
        if self._registration_count > MAX_CACHED_REGISTRATIONS:
            self._matchers.clear()
            self._registration_count = 0
        references = sorted(thumbnails, key=lambda index: not thumbnails[index].has_data)
        registrations: dict[int, Registration] = {}
        for reference in references[:MAX_REFERENCE_ATTEMPTS]:
            registrations = {}
            for index in sorted(thumbnails.keys() - {reference}):
                matcher = self._get_matcher(reference, index, position, thumbnails)
                registration = None
                if index - 1 in registrations and not _is_plain(matcher.match_locally(position)):
                    adjacent = self._get_matcher(index - 1, index, position, thumbnails)
                    match = adjacent.match_locally(position)
                    registration = _follow_registration(registrations[index - 1], match)
                registrations[index] = registration or register_tile(matcher, position)
            self._registration_count += len(registrations)
            if not all(result.alignment.is_misaligned for result in registrations.values()):
                self._repair_registrations(position, registrations)
                break
        return registrations

    def _repair_registrations(
        self, position: Position, registrations: dict[int, Registration]
    ) -> None:
        """Register each misaligned date to the nearest aligned one, whose ground is more alike."""
        for index in sorted(registrations):
            offsets = {
                other: offset
                for other, (alignment, _) in registrations.items()
                if (offset := alignment.offset)
            }
            if offsets and registrations[index].alignment.is_misaligned:
                _, nearest = min((abs(other - index), other) for other in offsets)
                read_reference = partial(self._read_shifted, nearest, offsets[nearest])
                matcher = TileMatcher(read_reference, partial(self._read_shifted, index, (0, 0)))
                registration = register_tile(matcher, position)
                if registration.alignment.offset:
                    registrations[index] = registration

    def _read_reference(self, index: int, corners: Points) -> TileImage:
        """Read a window of a reference, which the matchers of all other dates may ask for."""
        key = index, corners.tobytes()
        if key not in self._reference_windows:
            if len(self._reference_windows) == MAX_CACHED_WINDOWS:
                del self._reference_windows[next(iter(self._reference_windows))]
            self._reference_windows[key] = self._read_raster(self._rasters[index], corners)
        return self._reference_windows[key]

    def _read_shifted(self, index: int, offset: Offset, corners: Points) -> TileImage:
        return self._read_raster(self._rasters[index], corners + offset)

    def _get_matcher(
        self, reference: int, moving: int, position: Position, thumbnails: dict[int, Thumbnail]
    ) -> TileMatcher:
        if (reference, moving) not in self._matchers:
            self._matchers[reference, moving] = TileMatcher(
                partial(self._read_reference, reference),
                partial(self._read_raster, self._rasters[moving]),
            )
        matcher = self._matchers[reference, moving]
        matcher.add_thumbnail(0, position, thumbnails[reference])
        matcher.add_thumbnail(1, position, thumbnails[moving])
        return matcher


def _is_plain(match: Match | None) -> bool:
    """Return whether a match holds for the whole tile, without a look at its neighbours."""
    return bool(match and match.is_near_zero and not match.doubtful_sides)


def _follow_registration(previous: Registration, match: Match | None) -> Registration | None:
    """Leave a date uncorrected if it plainly matches the previous one, which is uncorrected.

    After a large change, this spares every further date the search among the tile's neighbours.
    """
    if not (match and _is_plain(match)) or previous.image or previous.alignment.is_misaligned:
        return None
    right, down = previous.alignment.offset or (0, 0)
    offset = (right + match.offset[0], down + match.offset[1])
    if exceeds_tolerance(offset):
        return None
    return Registration(Alignment(previous.alignment.offset and offset))
