"""Measures each tile's offset between two dates, from that tile's own pixels."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from rasterio.errors import RasterioIOError

from model_runtime.core.batches import Offset
from model_runtime.core.tiles import TILE_SIZE, Floats
from model_runtime.geo.correlation import (
    Correlation,
    Thumbnail,
    search_wide_offset,
)
from model_runtime.geo.frames import Points
from model_runtime.geo.grid import TILE_CORNERS
from model_runtime.geo.reading import TILE_SHAPE
from model_runtime.geo.seamlines import TileImage, find_doubtful_sides

OFFSET_TOLERANCE_PIXELS = 4
"""The largest misregistration that the model is trained on."""

# Peak scores. Of unrelated tiles, under 1 in 1,000 reaches the score for its search area.
MIN_SCORE_AT_ZERO = 4.2
MIN_LOCAL_SCORE = 5.5
MIN_WIDE_SCORE = 6.5

MAX_DRIFT_PIXELS = 12
"""The largest difference between adjacent tiles of one smooth field: a rotation of 2.7 degrees."""

MAX_CACHED_THUMBNAILS = 128
MAX_CACHED_SURFACES = 512
MAX_CACHED_MATCHES = 4096

Position = tuple[int, int]
"""A tile's column and row. It may lie outside the grid."""

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Match(NamedTuple):
    """A tile's significant peak.

    Attributes:
        doubtful_sides: The directions in which a seamline may cut a part off the tile.
        second_offset: That part's offset, if it has a significant peak of its own.
    """

    offset: Offset
    score: float
    doubtful_sides: tuple[Position, ...] = ()
    second_offset: Offset | None = None

    @property
    def is_near_zero(self) -> bool:
        """Whether the offset is within `MAX_DRIFT_PIXELS`, where a chance peak is rare."""
        return get_distance(self.offset) <= MAX_DRIFT_PIXELS


class Texture(NamedTuple):
    """What a tile shows, uncorrected.

    Attributes:
        has_features: Whether either date has any.
        is_comparable: Whether, in addition, both dates have data.
        corner_fractions: `Thumbnail.corner_fraction` on both dates, or 0 unless `is_comparable`.
    """

    has_features: bool
    is_comparable: bool
    corner_fractions: tuple[float, float]


class TileMatcher:
    """Matches the tiles of a later date to the reference. For one thread at a time.

    Every result is a function of the pixels alone; the bounded caches only save reads.

    Args:
        read_reference: Reads the reference at four `TILE_CORNERS` in grid pixels.
        read_moving: The same for the later date.
    """

    def __init__(
        self,
        read_reference: Callable[[Points], TileImage],
        read_moving: Callable[[Points], TileImage],
    ) -> None:
        self._readers = read_reference, read_moving
        self._thumbnails: OrderedDict[tuple[int, Position], Thumbnail] = OrderedDict()
        self._local_matches: OrderedDict[Position, Match | None] = OrderedDict()
        self._matches: OrderedDict[Position, Match | None] = OrderedDict()
        self._textures: OrderedDict[Position, Texture] = OrderedDict()
        self._surfaces: OrderedDict[Position, Floats] = OrderedDict()

    def add_thumbnail(self, date_index: int, position: Position, thumbnail: Thumbnail) -> None:
        """Cache an uncorrected tile that the caller has read, so that it is not read again."""
        key = date_index, position
        _get_cached(self._thumbnails, key, lambda: thumbnail, MAX_CACHED_THUMBNAILS)

    def get_thumbnail(self, date_index: int, position: Position) -> Thumbnail:
        """Return an uncorrected tile of the reference (0) or of the later date (1)."""
        return _get_cached(
            self._thumbnails,
            (date_index, position),
            lambda: self._read_thumbnail(date_index, position),
            MAX_CACHED_THUMBNAILS,
        )

    def read_moving(self, position: Position, displacements: ArrayLike) -> TileImage:
        """Read the later date, with the tile's corners moved by `displacements` (2,) or (4, 2)."""
        return self._readers[1](_get_corners(position) + np.asarray(displacements))

    def get_texture(self, position: Position) -> Texture:
        """Return the texture of the uncorrected tile."""

        def compute_texture() -> Texture:
            reference, moving = (self.get_thumbnail(index, position) for index in (0, 1))
            has_features = reference.has_features or moving.has_features
            if not (has_features and reference.has_data and moving.has_data):
                return Texture(has_features, is_comparable=False, corner_fractions=(0, 0))
            corner_fractions = reference.corner_fraction, moving.corner_fraction
            return Texture(has_features, is_comparable=True, corner_fractions=corner_fractions)

        return _get_cached(self._textures, position, compute_texture, MAX_CACHED_MATCHES)

    def get_scores(self, position: Position) -> Floats:
        """Return the `Correlation.scores` of the uncorrected tile."""

        def compute_scores() -> Floats:
            reference, moving = (self.get_thumbnail(index, position) for index in (0, 1))
            return Correlation.from_thumbnails(reference, moving).scores

        return _get_cached(self._surfaces, position, compute_scores, MAX_CACHED_SURFACES)

    def match_locally(self, position: Position) -> Match | None:
        """Return the match within `LOCAL_RADIUS_PIXELS`, which reads no other tile."""
        return _get_cached(
            self._local_matches, position, lambda: self._match_locally(position), MAX_CACHED_MATCHES
        )

    def match_widely(self, position: Position) -> Match | None:
        """Return the match within `WIDE_RADIUS_PIXELS`, which may read the adjacent tiles."""
        return _get_cached(
            self._matches, position, lambda: self._match_widely(position), MAX_CACHED_MATCHES
        )

    def _read_thumbnail(
        self, date_index: int, position: Position, offset: Offset = (0, 0)
    ) -> Thumbnail:
        try:
            return Thumbnail(*self._readers[date_index](_get_corners(position) + offset))
        except RasterioIOError:
            # A corrupt tile is reported when it is described, and must not affect its neighbours.
            return Thumbnail(np.zeros((*TILE_SHAPE, 3), np.uint8), np.zeros(TILE_SHAPE, bool))

    def _match_locally(self, position: Position) -> Match | None:
        reference = self.get_thumbnail(0, position)
        if not reference.has_data or not (moving := self.get_thumbnail(1, position)).has_data:
            return None
        correlation = Correlation.from_thumbnails(reference, moving)
        peak = correlation.find_peak()
        if exceeds_tolerance(peak.offset) and peak.score < MIN_LOCAL_SCORE:
            peak = correlation.find_peak(OFFSET_TOLERANCE_PIXELS)
        if peak.score < MIN_SCORE_AT_ZERO:
            _get_cached(self._surfaces, position, lambda: correlation.scores, MAX_CACHED_SURFACES)
            return None
        second_peak = correlation.find_second_peak()
        sides = find_doubtful_sides(reference, moving, peak, second_peak)
        is_significant = sides and second_peak.score >= MIN_LOCAL_SCORE
        return Match(*peak, sides, second_peak.offset if is_significant else None)

    def _match_widely(self, position: Position) -> Match | None:
        match = self.match_locally(position)
        if match and match.is_near_zero:
            return match
        reference = self.get_thumbnail(0, position)
        if not reference.has_data or not reference.has_features:
            return match
        col, row = position
        surroundings = [
            [self.get_thumbnail(1, (col + right, row + down)) for right in (-1, 0, 1)]
            for down in (-1, 0, 1)
        ]
        coarse = search_wide_offset(reference, surroundings)
        moving = self._read_thumbnail(1, position, coarse)
        residual, score = Correlation.from_thumbnails(reference, moving).find_peak(
            OFFSET_TOLERANCE_PIXELS
        )
        if not moving.has_data or score < max(MIN_WIDE_SCORE, match.score if match else 0):
            return match
        if match and get_distance(match.offset, coarse) <= MAX_DRIFT_PIXELS:
            return match
        if self._is_repetition(position, coarse):
            return match
        return Match((coarse[0] + residual[0], coarse[1] + residual[1]), score)

    def _is_repetition(self, position: Position, offset: Offset) -> bool:
        """Return whether `offset` leads from a gap of the later date to an aligned tile.

        Those pixels show that tile's ground, so the match is only a repeated pattern.
        """
        if self.get_thumbnail(1, position).has_data:
            return False
        right, down = (round(distance / TILE_SIZE) for distance in offset)
        match = self.match_locally((position[0] + right, position[1] + down))
        return bool(match and match.is_near_zero)


def exceeds_tolerance(offset: Offset) -> bool:
    """Return whether `offset` is over `OFFSET_TOLERANCE_PIXELS` on either axis."""
    return get_distance(offset) > OFFSET_TOLERANCE_PIXELS


def get_distance(first: tuple[int, int], second: tuple[int, int] = (0, 0)) -> int:
    """Return the Chebyshev distance between two offsets or positions."""
    return max(abs(first[0] - second[0]), abs(first[1] - second[1]))


def _get_corners(position: Position) -> Points:
    corners: Points = TILE_CORNERS + np.array(position, float) * TILE_SIZE
    return corners


def _get_cached(
    cache: OrderedDict[_Key, _Value], key: _Key, compute: Callable[[], _Value], max_size: int
) -> _Value:
    """Return the value of `key` in a least-recently-used `cache`, computing it if it is absent."""
    if key in cache:
        cache.move_to_end(key)
        return cache[key]
    cache[key] = value = compute()
    if len(cache) > max_size:
        cache.popitem(last=False)
    return value
