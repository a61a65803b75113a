"""Finds the roofs that remain when the aligned register is subtracted from the building mask.

Components of the mask are never matched with registered buildings, because in a dense block one
component covers many of them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from model_runtime.core.batches import MaskBatch
from model_runtime.core.records import Finding
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo.grid import Grid
from model_runtime.geo.morphology import Mask, dilate_mask
from model_runtime.geo.shapes import Shapes
from model_runtime.pipeline.footprints import FragmentGroup
from model_runtime.pipeline.fragments import Fragment, polygonize_masks
from model_runtime.pipeline.outlines import create_footprints
from model_runtime.pipeline.register.boxes import pad_box
from model_runtime.pipeline.register.index import Registered
from model_runtime.pipeline.register.sampling import sample_boundaries, sample_interiors
from model_runtime.pipeline.register.scanline import fill_polygons
from model_runtime.pipeline.register.support import MAX_SHIFT_M
from model_runtime.pipeline.register.tile_store import LOGIT_BY_CODE, StoredTiles

MIN_ROOF_LOGIT = 0
TOLERANCE_M = 1.0
"""A roof may exceed its aligned outline by this much: eaves, and the blur of the mask."""
OPENING_RADIUS_M = 1.5
"""What remains must contain a disc of this radius."""
CONTACT_DISTANCE_M = 1.0
MIN_AREA_M2 = 20
SEARCH_DISTANCE_M = MAX_SHIFT_M + 2 * (TOLERANCE_M + OPENING_RADIUS_M) + CONTACT_DISTANCE_M
"""An unaligned building that is farther than this from a pixel cannot affect it."""

MIN_EXTENSION_CONTACT = 0.2
"""An extension shares at least this fraction of its perimeter with one registered building."""
MAX_SECOND_CONTACT_RATIO = 0.7
"""It shares less with any other building than this fraction of what it shares with its host."""
MAX_EXTENSION_AREA_RATIO = 1.0

CANDIDATE_FEATURES = ("mean_logit", "edge_logit", "log_area", "log_width", "contact", "roof_odds")


class Candidate(NamedTuple):
    """A roof, or part of one, that the register does not explain.

    Attributes:
        outline: The polygon in grid pixels.
        host_key: The index key of the registered building that it extends, if any.
        features: The values of `CANDIDATE_FEATURES`, (F,).
    """

    outline: shapely.Polygon
    tile_id: int
    host_key: int | None
    features: NDArray[np.float64]


def subtract_register(
    grid: Grid, tile_ids: list[int], tiles: StoredTiles, nearby: Registered, pixel_size: float
) -> list[Fragment]:
    """Return the unexplained roofs of a few adjacent tiles.

    They are processed with a halo, so the mask continues exactly into the other tiles.

    Args:
        grid: The grid that contains the tiles.
        tile_ids: The tiles to process.
        tiles: Those tiles, with a halo of one tile.
        nearby: The buildings within `SEARCH_DISTANCE_M` of them.
        pixel_size: The ground pixel size in metres.
    """
    tolerance = round(TOLERANCE_M / pixel_size)
    radius = round(OPENING_RADIUS_M / pixel_size)
    origins = TILE_SIZE * np.array([grid.get_row_col(tile_id)[::-1] for tile_id in tile_ids])
    box = np.append(origins.min(axis=0), origins.max(axis=0) + TILE_SIZE)
    box = pad_box(box, 2 * (tolerance + radius) + 1)
    codes = tiles.logits.read_window(box)
    is_roof = codes > int(np.searchsorted(LOGIT_BY_CODE, MIN_ROOF_LOGIT))
    if not is_roof.any():
        return []
    is_registered = fill_polygons(nearby.parse_outlines(is_aligned=True), box)
    is_unexplained = is_roof & ~_dilate_by_octagon(is_registered, tolerance)
    seeds = ~_dilate_by_octagon(~is_unexplained, radius)
    # This completes the opening, and gives back the tolerance so that the area is whole.
    mask = _dilate_by_octagon(seeds, radius + tolerance) & is_roof & ~is_registered
    windows = [np.s_[y : y + TILE_SIZE, x : x + TILE_SIZE] for x, y in origins - box[:2]]
    masks = MaskBatch(
        [LOGIT_BY_CODE.take(codes[window]) for window in windows],
        np.array([mask[window] for window in windows]),
        np.ones(len(windows), bool),
        round(MIN_AREA_M2 / pixel_size**2),
    )
    return polygonize_masks("building", masks, dict(enumerate(tile_ids)), grid)


def measure_candidates(
    pixel_grid: Grid,
    groups: list[FragmentGroup],
    tiles: StoredTiles,
    nearby: Registered,
    roof_odds_by_tile: Mapping[int, NDArray[np.float16]],
    pixel_size: float,
) -> list[Candidate]:
    """Outline and measure one or more merged regions of `subtract_register`.

    Args:
        pixel_grid: The grid with the identity transform.
        groups: The regions.
        tiles: The tiles of their fragments.
        nearby: The buildings within `SEARCH_DISTANCE_M` of them.
        roof_odds_by_tile: The result of `fit_roof_odds` for each of those tiles.
        pixel_size: The ground pixel size in metres.
    """
    footprints = create_footprints(groups, pixel_grid)
    outlines = shapely.from_wkb(footprints.geometries)
    tile_ids = footprints.tile_ids.tolist()
    interiors = sample_interiors(outlines)
    edges = sample_boundaries(outlines)
    logits = LOGIT_BY_CODE[tiles.logits.read_points(interiors.points)]
    edge_logits = LOGIT_BY_CODE[tiles.logits.read_points(edges.points)]
    all_odds = np.array([roof_odds_by_tile[tile_id] for tile_id in tile_ids])
    roof_odds = all_odds[interiors.rows, tiles.appearance.read_points(interiors.points)]
    contacts, host_keys = _relate_to_register(outlines, edges.points, nearby, pixel_size)
    areas = shapely.area(outlines)
    features = [
        interiors.compute_means(logits, np.isfinite(logits)),
        edges.compute_means(edge_logits, np.isfinite(edge_logits)),
        np.log(areas * pixel_size**2),
        np.log(4 * areas / shapely.length(outlines) * pixel_size),
        contacts,
        interiors.compute_means(roof_odds, np.isfinite(logits)),
    ]
    return list(map(Candidate, outlines, tile_ids, host_keys, np.column_stack(features)))


def _relate_to_register(
    outlines: Shapes, edge_points: NDArray[np.int64], nearby: Registered, pixel_size: float
) -> tuple[list[float], list[int | None]]:
    """Return each outline's fraction of perimeter that touches `nearby`, and its host's key."""
    neighbors = nearby.parse_outlines(is_aligned=True)
    shapely.prepare(neighbors)
    distance = CONTACT_DISTANCE_M / pixel_size
    outline_rows, neighbor_rows = shapely.STRtree(neighbors).query(outlines, "dwithin", distance)
    points = shapely.points(edge_points + 0.5).reshape(len(outlines), -1)
    # Whether each boundary point of an outline touches a neighbour, for each such pair.
    is_touching = shapely.dwithin(neighbors[neighbor_rows, None], points[outline_rows], distance)
    pair_contacts = is_touching.mean(axis=1)
    is_confirmed = nearby.findings[neighbor_rows] == Finding.CONFIRMED
    contacts = []
    host_keys = []
    for row, outline in enumerate(outlines):
        contacts.append(is_touching[outline_rows == row].any(axis=0).mean())
        is_pair = is_confirmed & (outline_rows == row)
        max_contact = pair_contacts[is_pair].max(initial=0)
        hosts = neighbor_rows[is_pair & (pair_contacts >= MAX_SECOND_CONTACT_RATIO * max_contact)]
        # Between two registered buildings, as in a terrace, it is a building of its own.
        is_extension = (
            len(hosts) == 1
            and max_contact >= MIN_EXTENSION_CONTACT
            and outline.area <= MAX_EXTENSION_AREA_RATIO * neighbors[hosts[0]].area
        )
        host_keys.append(int(nearby.keys[hosts[0]]) if is_extension else None)
    return contacts, host_keys


def _dilate_by_octagon(mask: Mask, radius: int) -> Mask:
    """Unlike a square, an octagon treats all wall directions nearly alike."""
    dilated = dilate_mask(mask, radius // 2)
    for _ in range(radius - radius // 2):
        source = dilated.copy()
        dilated[1:] |= source[:-1]
        dilated[:-1] |= source[1:]
        dilated[:, 1:] |= source[:, :-1]
        dilated[:, :-1] |= source[:, 1:]
    return dilated
