"""Turns groups of fragments into footprints: unites, regularizes, clips and measures them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely

from model_runtime.core.columns import Objects, RecordColumns
from model_runtime.core.records import Change, Footprint
from model_runtime.geo import frames
from model_runtime.geo.grid import Grid
from model_runtime.geo.regularization import clip_outlines, regularize_outlines, simplify_outlines
from model_runtime.pipeline.footprints import FragmentGroup

BUILDING_CLASSES = frozenset({*Change, "building"})
"""The mask classes whose outlines are regularized. Those of other classes are simplified."""

_CHANGE_BY_NAME = {change.value: change for change in Change}


def create_footprints(groups: Sequence[FragmentGroup], grid: Grid) -> RecordColumns:
    """Return one `Footprint` for each of `groups`, in the CRS and tile ids of `grid`."""
    if not groups:
        return RecordColumns.create_empty(Footprint)
    gaps = [_collect_gaps(group, grid) for group in groups]
    outlines = frames.transform_to_map(clip_outlines(_create_outlines(groups), gaps, grid), grid)
    values: dict[str, list[object]] = defaultdict(list)
    for fragments, *_ in groups:
        pixel_count = sum(fragment.pixel_count for fragment in fragments)
        probability_sum = sum(fragment.probability_sum for fragment in fragments)
        largest = max(fragments, key=lambda fragment: (fragment.is_reported, fragment.pixel_count))
        area_m2 = round(pixel_count * grid.pixel_area, 1) if grid.pixel_area else None
        values["change"].append(_CHANGE_BY_NAME.get(largest.class_name, largest.class_name))
        values["area_m2"].append(area_m2)
        values["confidence"].append(round(probability_sum / pixel_count, 3))
        values["tile_id"].append(largest.tile_id)
        if largest.event:
            values["date_from"].append(largest.event.date_from)
            values["date_to"].append(largest.event.date_to)
    return RecordColumns.from_values(Footprint, outlines, values)


def _create_outlines(groups: Sequence[FragmentGroup]) -> Objects:
    polygons: Objects = shapely.from_wkb([group.fragments[0].outline for group in groups])
    for index, (fragments, *_) in enumerate(groups):
        if len(fragments) > 1:
            parts = shapely.from_wkb([fragment.outline for fragment in fragments])
            polygons[index] = shapely.union_all(parts)
    is_building = np.array([group.fragments[0].class_name in BUILDING_CLASSES for group in groups])
    polygons[~is_building] = simplify_outlines(polygons[~is_building])
    if is_building.any():
        polygons[is_building] = regularize_outlines(polygons[is_building])
    return polygons


def _collect_gaps(group: FragmentGroup, grid: Grid) -> list[shapely.Polygon]:
    """Return the areas that a footprint must stay out of, in the grid's pixel coordinates."""
    gaps_by_tile = {fragment.tile_id: fragment.gaps for fragment in group.fragments}
    gaps = [shapely.from_wkb(gap) for tile_gaps in gaps_by_tile.values() for gap in tile_gaps]
    for tile_id in group.cutting_tile_ids:
        top_left, *_, bottom_right = grid.get_tile_corners(tile_id).tolist()
        gaps.append(shapely.box(*top_left, *bottom_right))
    return gaps
