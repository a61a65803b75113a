"""Decides each tile's correction from its own match and those of its neighbours.

A decision depends only on the pixels within a few tiles, so not on the region, the order of the
reads or the executor.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from model_runtime.core.batches import Alignment, Offset
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo.correlation import (
    LOCAL_RADIUS_PIXELS,
    Thumbnail,
    compute_agreement,
    find_pooled_peak,
    get_score,
)
from model_runtime.geo.frames import Points
from model_runtime.geo.grid import TILE_CORNERS
from model_runtime.geo.seamlines import TileImage, assign_cells, compose_tile, find_confirmed_pixels
from model_runtime.geo.tile_matching import (
    MAX_DRIFT_PIXELS,
    MIN_LOCAL_SCORE,
    MIN_WIDE_SCORE,
    OFFSET_TOLERANCE_PIXELS,
    Match,
    Position,
    TileMatcher,
    exceeds_tolerance,
    get_distance,
)

NEIGHBOUR_RADIUS_TILES = 2
"""A neighbour's search reads `WIDE_RADIUS_PIXELS` further. The plugin's staging allows for both."""

CERTAIN_SCORE = 9
"""A match with this score needs no corroboration, whatever its offset."""

MAX_NOISE_PIXELS = 6
"""Offsets that differ by no more than this count as equal. Relief alone causes as much."""

MIN_NEAR_ZERO_MATCHES = 2
"""This many matches near zero show that the tiles around are not far apart."""

MIN_AFFINE_MATCHES = 4
MAX_AFFINE_RESIDUAL_PIXELS = 2.5
MIN_AFFINE_VARIATION_PIXELS = 3
"""An affine field that varies less than this across a tile is applied as a translation."""

MIN_CONFIRMING_SCORE = 3
"""At one given offset, chance rarely gives this score."""

MIN_SCORE_MARGIN = 2
"""The score by which another offset must exceed that of an unmatched tile's nearest neighbours."""

MAX_CANDIDATES = 4
MAX_SEAM_JUMP_PIXELS = 32
"""A larger jump can omit whole buildings, so unconfirmed ground beside it becomes a gap."""

POOLED_SEARCHES = ((8, 4), (LOCAL_RADIUS_PIXELS, MIN_WIDE_SCORE))
"""The radius in pixels and the minimum score of each search in unmatched tiles' pooled surface."""

MIN_CORNER_SUM = 0.25
"""The dates plainly disagree only if each has this sum of `corner_fraction` in unmatched tiles."""

MIN_CORNER_RATIO = 0.33
DENSE_CORNER_FRACTION = 0.08
"""The smaller sum must also have that ratio to the larger, or else this mean in a tile."""

DENSE_TILE_COUNT = 4
"""The tiles with the most corners are also judged alone, since open ground dilutes the sums."""

# The other tiles of each 2 x 2 block around a tile. Those in its row are the cheapest to read.
_BLOCKS = [((right, 0), (0, down), (right, down)) for right, down in product((-1, 1), repeat=2)]

_Matches = dict[Position, Match]
"""Matches by their tile's position relative to the tile that is being registered."""


class Registration(NamedTuple):
    """A tile's alignment, and its corrected image, or None if the uncorrected one stands."""

    alignment: Alignment = Alignment()
    image: TileImage | None = None


def register_tile(matcher: TileMatcher, position: Position) -> Registration:
    """Register one tile, reading its neighbours only if its own pixels leave doubt.

    Raises:
        RasterioIOError: The corrected window cannot be read.
    """
    if not matcher.get_thumbnail(0, position).gradients.any():
        return Registration()
    match = matcher.match_locally(position)
    if match and match.is_near_zero and _is_uniform(matcher, position, match):
        return _translate_tile(matcher, position, match.offset)
    if not match and (
        offset := _extend_offset(matcher, position) or _interpolate_offset(matcher, position)
    ):
        return _translate_tile(matcher, position, offset)

    matches = _collect_matches(matcher, position, radius=1)
    if (0, 0) in matches:
        return _correct_tile(matcher, position, matches)
    textures = (matcher.get_texture(_add_step(position, step)) for step in _list_steps(1))
    if not matches and not any(texture.has_features for texture in textures):
        return Registration()
    return _register_unmatched_tile(matcher, position, matches)


def _register_unmatched_tile(
    matcher: TileMatcher, position: Position, adjacent_matches: _Matches
) -> Registration:
    """Register a tile from the tiles within `NEIGHBOUR_RADIUS_TILES`, or mark it misaligned."""
    if _is_sufficient(adjacent_matches):
        return _correct_tile(matcher, position, adjacent_matches)
    if matches := _collect_matches(matcher, position, NEIGHBOUR_RADIUS_TILES):
        return _correct_tile(matcher, position, matches)
    nearby_tiles = (_add_step(position, step) for step in _list_steps(NEIGHBOUR_RADIUS_TILES))
    tiles = [tile for tile in nearby_tiles if matcher.get_texture(tile).is_comparable]
    if not tiles:
        return Registration()
    surfaces = [matcher.get_scores(tile) for tile in tiles]
    for radius, min_score in POOLED_SEARCHES:
        peak = find_pooled_peak(surfaces, radius)
        if peak.score >= min_score:
            return _translate_tile(matcher, position, peak.offset)
    fractions = sorted((matcher.get_texture(tile).corner_fractions for tile in tiles), key=min)
    is_misaligned = _is_disagreement(fractions) or _is_disagreement(fractions[-DENSE_TILE_COUNT:])
    return Registration(Alignment(is_misaligned=is_misaligned))


def _is_sufficient(matches: _Matches) -> bool:
    """Return whether `matches` determine the tile's offset, so that no more need be measured."""
    near_zero_count = sum(match.is_near_zero for match in matches.values())
    return len(matches) >= MIN_AFFINE_MATCHES or near_zero_count >= MIN_NEAR_ZERO_MATCHES


def _is_disagreement(corner_fractions: list[tuple[float, float]]) -> bool:
    """Return whether unmatched tiles have so many corners on both dates that some should match.

    Ground that was built on, cleared or covered by cloud has far fewer corners on one date.
    """
    smaller_sum, larger_sum = sorted(np.sum(corner_fractions, axis=0))
    min_sum = min(MIN_CORNER_RATIO * larger_sum, DENSE_CORNER_FRACTION * len(corner_fractions))
    return bool(smaller_sum >= max(MIN_CORNER_SUM, min_sum))


def _is_uniform(matcher: TileMatcher, position: Position, match: Match) -> bool:
    """Return whether nothing beyond the tile's doubtful sides shows that it has two offsets."""
    for side in match.doubtful_sides:
        neighbour = matcher.match_widely(_add_step(position, side))
        other_offset = neighbour.offset if neighbour else match.second_offset
        if other_offset and get_distance(other_offset, match.offset) > MAX_NOISE_PIXELS:
            return False
    return True


def _add_step(position: Position, step: Position, factor: int = 1) -> Position:
    return position[0] + factor * step[0], position[1] + factor * step[1]


def _list_steps(radius: int) -> list[Position]:
    """Return the relative positions within `radius` tiles, nearest first."""
    steps = product(range(-radius, radius + 1), range(-radius, radius + 1))
    return sorted(steps, key=lambda step: step[0] ** 2 + step[1] ** 2)


def _round_offset(offset: Points) -> Offset:
    return round(float(offset[0])), round(float(offset[1]))


def _translate_tile(matcher: TileMatcher, position: Position, offset: Offset) -> Registration:
    """Shift the tile, unless the model tolerates `offset`: a shift loses pixels at the edges."""
    image = matcher.read_moving(position, offset) if exceeds_tolerance(offset) else None
    return Registration(Alignment(offset), image)


def _extend_offset(matcher: TileMatcher, position: Position) -> Offset | None:
    """Return the offset of an aligned tile in the same row, if this tile's weak score confirms it.

    A reference without features can confirm nothing, and takes that offset too.
    """
    is_bare = not matcher.get_thumbnail(0, position).has_features
    for step in ((-1, 0), (1, 0)):
        match = matcher.match_locally(_add_step(position, step))
        if not match or exceeds_tolerance(match.offset):
            continue
        if is_bare or get_score(matcher.get_scores(position), match.offset) >= MIN_CONFIRMING_SCORE:
            return match.offset
    return None


def _interpolate_offset(matcher: TileMatcher, position: Position) -> Offset | None:
    """Return an unmatched tile's offset, if each 2 x 2 block around it has a consistent match.

    A displaced area would fill one of the blocks, so no wide search is then needed.
    """
    offsets = []
    for steps in _BLOCKS:
        matches = (matcher.match_locally(_add_step(position, step)) for step in steps)
        if not (match := next(filter(None, matches), None)):
            return None
        offsets.append(match.offset)
    mean_offset = _round_offset(np.mean(offsets, axis=0))
    if np.ptp(offsets, axis=0).max() <= MAX_NOISE_PIXELS:
        return mean_offset
    if np.abs(offsets).max() > MAX_DRIFT_PIXELS:
        return None
    return max([mean_offset, *offsets], key=partial(get_score, matcher.get_scores(position)))


def _collect_matches(matcher: TileMatcher, position: Position, radius: int) -> _Matches:
    """Return the matches within `radius` that are certain or corroborated, nearest first."""
    tiles = {step: _add_step(position, step) for step in _list_steps(radius)}
    local_matches = {step: matcher.match_locally(tile) for step, tile in tiles.items()}
    # Among nearly aligned tiles, the costly wide search is needed only for this tile and its seams.
    near_zero_count = sum(bool(match and match.is_near_zero) for match in local_matches.values())
    own_match = local_matches[0, 0]
    wide_steps = {(0, 0), *(own_match.doubtful_sides if own_match else ())}
    if near_zero_count < MIN_NEAR_ZERO_MATCHES:
        wide_steps = set(tiles)
    matches = {
        step: match
        for step, tile in tiles.items()
        if (match := matcher.match_widely(tile) if step in wide_steps else local_matches[step])
    }
    reliable_matches = {
        step: match
        for step, match in matches.items()
        if _is_certain(match) or _is_corroborated(step, matches)
    }
    # Without contrary evidence, a tile's own match stands, as it must in a one-tile raster.
    if not reliable_matches and (0, 0) in matches:
        return {(0, 0): matches[0, 0]}
    return reliable_matches


def _is_certain(match: Match) -> bool:
    return match.score >= (MIN_LOCAL_SCORE if match.is_near_zero else CERTAIN_SCORE)


def _is_corroborated(step: Position, matches: _Matches) -> bool:
    """Return whether another tile's offset can belong to the same smooth field."""
    return any(
        get_distance(matches[step].offset, other.offset)
        <= MAX_DRIFT_PIXELS * get_distance(step, other_step)
        for other_step, other in matches.items()
        if other_step != step
    )


def _fit_affine_field(matches: _Matches) -> Points | None:
    """Return the displacements (4, 2) of the tile's corners, if the offsets vary linearly."""
    design = np.array([(1, *step) for step in matches], float)
    offsets = np.array([match.offset for match in matches.values()], float)
    # Outliers are dropped one at a time, up to a quarter of the matches.
    while len(design) >= max(MIN_AFFINE_MATCHES, 0.75 * len(matches)):
        coefficients, _, rank, _ = np.linalg.lstsq(design, offsets, rcond=None)
        residuals = np.abs(design @ coefficients - offsets).max(axis=1)
        if residuals.max() <= MAX_AFFINE_RESIDUAL_PIXELS:
            variation = np.abs(coefficients[1:]).max()
            if rank < 3 or not MIN_AFFINE_VARIATION_PIXELS <= variation <= MAX_DRIFT_PIXELS:
                return None
            corners: Points = coefficients[0] + (TILE_CORNERS / TILE_SIZE - 0.5) @ coefficients[1:]
            return corners
        design, offsets = (np.delete(array, residuals.argmax(), 0) for array in (design, offsets))
    return None


def _list_translations(matches: _Matches) -> list[Offset]:
    """Return the distinct offsets that the tile may have, the most likely first."""
    offsets = [match.offset for match in matches.values()]
    if (0, 0) not in matches:
        nearest = min(map(get_distance, matches))
        voters = [match.offset for step, match in matches.items() if get_distance(step) == nearest]
        offsets.insert(0, min(voters, key=lambda vote: np.abs(np.subtract(voters, vote)).sum()))
    elif second_offset := matches[0, 0].second_offset:
        offsets.append(second_offset)
    translations: list[Offset] = []
    for offset in offsets:
        if all(get_distance(offset, other) > OFFSET_TOLERANCE_PIXELS for other in translations):
            translations.append(offset)
    return translations[:MAX_CANDIDATES]


def _correct_tile(matcher: TileMatcher, position: Position, matches: _Matches) -> Registration:
    """Read the tile with each candidate correction, and keep in each cell the one that agrees."""
    offsets = _list_translations(matches)
    if (0, 0) not in matches and np.abs(offsets).max() <= LOCAL_RADIUS_PIXELS:
        # A tile without a match cannot locate a seamline, so its own scores select one candidate.
        scores = [get_score(matcher.get_scores(position), offset) for offset in offsets]
        scores[0] += MIN_SCORE_MARGIN
        offsets = [offsets[np.argmax(scores)]]
    displacements: list[Points | Offset] = [
        offset if exceeds_tolerance(offset) else (0, 0) for offset in offsets
    ]
    if (affine := _fit_affine_field(matches)) is not None and (
        np.abs(affine).max() > OFFSET_TOLERANCE_PIXELS
    ):
        offsets = [_round_offset(affine.mean(axis=0)), offsets[0]]
        displacements = [affine, displacements[0]]
    if len(offsets) == 1:
        return _translate_tile(matcher, position, offsets[0])

    reference = matcher.get_thumbnail(0, position)
    images = [matcher.read_moving(position, displacement) for displacement in displacements]
    agreements = [
        compute_agreement(reference, Thumbnail(*image), (0, 0) if np.any(displacement) else offset)
        for image, displacement, offset in zip(images, displacements, offsets, strict=True)
    ]
    labels = assign_cells(agreements)
    pixels, valid = compose_tile(images, labels)
    # Repeated houses give a tile a second peak, which shows no seamline unless it takes cells.
    matched_offsets = {match.offset for match in matches.values()}
    seam_offsets = [
        offset
        for index, offset in enumerate(offsets)
        if offset in matched_offsets or (labels == index).any()
    ]
    if np.ptp(seam_offsets, axis=0).max() > MAX_SEAM_JUMP_PIXELS:
        valid &= find_confirmed_pixels(agreements, labels)
    main_offset = offsets[np.bincount(labels.ravel()).argmax()]
    return Registration(Alignment(main_offset), (pixels, valid))
