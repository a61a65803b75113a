"""Matches permits to changed buildings by position, or through the parcels that both lie on."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely

from model_runtime.analysis.building_result import BuildingResult
from model_runtime.analysis.permits.keys import KeyJoin, join_by_key, normalise_key
from model_runtime.analysis.permits.options import PermitOptions
from model_runtime.analysis.permits.source import Permits, load_permits
from model_runtime.analysis.permits.table import Table, find_field
from model_runtime.analysis.permits.verdicts import (
    PermitCheck,
    PermitJudge,
    PermitMatch,
    PermitStatus,
)
from model_runtime.core.errors import InvalidPermitsError
from model_runtime.core.formatting import format_count
from model_runtime.geo.attributes import LayerStream
from model_runtime.geo.shapes import Shapes

MIN_OVERLAP_FRACTION = 0.25
"""The part of a building that must lie on a permit's polygon, or on a second parcel."""

ROOF_TOLERANCE_METRES = 5
"""A point that is on no parcel, and this close to the nearest building, is that building's."""

MAX_POINT_DISTANCE_METRES = 30
"""Up to this distance, such a point may be the nearest building's."""

MAX_PARCEL_DISTANCE_METRES = 100
"""A point on a building's parcel, but further away than this, may be another building's."""

logger = logging.getLogger(__name__)

Matches = defaultdict[int, list[PermitMatch]]
"""The matches of each building, by its index."""


class _ParcelLink(NamedTuple):
    """A building that stands wholly or in part on the parcel `zone` of a batch."""

    zone: int
    building: int
    doubt: str | None


def match_permits(
    result: BuildingResult, zones: LayerStream | None, options: PermitOptions
) -> PermitCheck:
    """Give each changed building a permit status.

    Args:
        result: The buildings.
        zones: The parcels. A table needs them, and points use them to reach a parcel's buildings.
        options: The permits, and how to read them.

    Raises:
        InvalidPermitsError: The permits are unreadable or ambiguous, or need parcels or dates.
    """
    permits = load_permits(result, options)
    table = permits.table
    join = None
    has_parcel_id = np.ones(len(result.points), bool)
    if permits.shapes is not None:
        matches = _match_by_position(result, zones, permits.shapes)
    elif zones is None:
        raise InvalidPermitsError(f"{table.name} is a table, so it needs a layer of parcels.")
    else:
        join = _join_table(table, zones, options)
        matches = _match_by_key(result, zones, join)
        has_parcel_id = np.isin(np.arange(len(result.points)), list(matches))
    judge = PermitJudge(table, join.permit_field if join else None, result, options)
    verdicts = [
        judge.judge_building(index, matches[index])
        if has_parcel_id[index]
        else (PermitStatus.UNCERTAIN, "The building is on no parcel that has an id.")
        for index in range(len(result.points))
    ]
    statuses = np.array([status.value for status, _ in verdicts], object)
    notes = [note for _, note in verdicts]
    method = _describe_method(permits, join, judge)
    return PermitCheck(statuses, notes, join.zone_field if join else None, method)


def _describe_method(permits: Permits, join: KeyJoin | None, judge: PermitJudge) -> str:
    """Return the sentences of `PermitCheck.method`, and log a warning about unused permits."""
    how = f"by '{join.permit_field}' = '{join.zone_field}'" if join else "by position"
    dates = f"the dates in '{judge.dates.name}'" if judge.dates else "no dates"
    statuses = f" and the statuses in '{judge.status_field}'" if judge.status_field else ""
    method = f"Permits were matched {how}, with {dates}{statuses}."
    logger.info("%s", method)
    warning = None
    if join and join.unmatched_ids:
        count = format_count(len(join.unmatched_ids), "permit")
        warning = (
            f"Left out {count} without the id of a parcel, such as '{max(join.unmatched_ids)}'."
        )
    elif permits.unlocated_count:
        warning = f"Left out {format_count(permits.unlocated_count, 'permit')} without a geometry."
    if warning is None:
        return method
    logger.warning("%s", warning)
    return f"{method} {warning}"


def _join_table(table: Table, zones: LayerStream, options: PermitOptions) -> KeyJoin:
    permit_field = None
    if options.permit_key:
        permit_field = find_field(list(table.columns), options.permit_key, table.name)
    zone_fields = zones.names
    if options.zone_key:
        zone_fields = [find_field(zones.names, options.zone_key, zones.name)]

    def iter_zone_values() -> Iterator[dict[str, list[Any]]]:
        for batch in zones.iter_batches():
            yield {name: batch.read_values(zones.names.index(name)) for name in zone_fields}

    return join_by_key(table, permit_field, iter_zone_values(), zones.name)


def _match_by_key(result: BuildingResult, zones: LayerStream, join: KeyJoin) -> Matches:
    """Return an entry, which may be empty, for each building on a parcel that has an id."""
    matches: Matches = defaultdict(list)
    building_index = shapely.STRtree(result.buildings.outlines)
    for batch in zones.iter_batches():
        parcels = result.locate_shapes(batch.features, f"The layer of zones {zones.name}")[0]
        ids = batch.read_values(zones.names.index(join.zone_field))
        for link in _link_parcels(result, building_index, parcels):
            if key := normalise_key(ids[link.zone]):
                rows = join.rows_by_key.get(key, [])
                matches[link.building] += [PermitMatch(row, link.doubt) for row in rows]
    return matches


def _link_parcels(
    result: BuildingResult, building_index: shapely.STRtree, parcels: Shapes
) -> Iterator[_ParcelLink]:
    """Link each building to its own parcel, and to any other that has a large part of it."""
    zones, buildings = building_index.query(parcels, "intersects")
    outlines = result.buildings.outlines[buildings]
    is_own = shapely.contains(parcels[zones], result.points[buildings])
    overlaps = shapely.area(shapely.intersection(parcels[zones], outlines))
    is_linked = is_own | (overlaps >= MIN_OVERLAP_FRACTION * shapely.area(outlines))
    # A neighbour's permit is more probably for the neighbour's own changed building.
    is_doubtful = ~is_own & np.isin(zones, zones[is_own])
    for pair in np.flatnonzero(is_linked):
        doubt = "is for the adjoining parcel" if is_doubtful[pair] else None
        yield _ParcelLink(int(zones[pair]), int(buildings[pair]), doubt)


def _match_by_position(
    result: BuildingResult, zones: LayerStream | None, shapes: Shapes
) -> Matches:
    matches: Matches = defaultdict(list)
    outlines = result.buildings.outlines
    building_index = shapely.STRtree(outlines)
    rows, buildings = building_index.query(shapes, "intersects")
    overlaps = shapely.area(shapely.intersection(shapes[rows], outlines[buildings]))
    smaller_areas = np.minimum(shapely.area(shapes[rows]), shapely.area(outlines[buildings]))
    # A point has no area, and so matches the roof that it lies on.
    for pair in np.flatnonzero(overlaps >= MIN_OVERLAP_FRACTION * smaller_areas):
        matches[int(buildings[pair])].append(PermitMatch(int(rows[pair])))
    points = np.where(shapely.get_dimensions(shapes) == 0, shapes, np.array(None))
    if not shapely.is_geometry(points).any():
        return matches
    unit_size = result.compute_unit_size()
    metric_points = shapely.transform(points, lambda xy: xy * unit_size)
    metric_outlines = shapely.transform(outlines, lambda xy: xy * unit_size)
    is_on_parcel = np.zeros(len(points), bool)
    point_index = shapely.STRtree(points)
    for parcels in _iter_parcels(result, zones):
        rows_by_zone = defaultdict(list)
        for zone, row in point_index.query(parcels, "intersects").T.tolist():
            rows_by_zone[zone].append(row)
            is_on_parcel[row] = True
        for link in _link_parcels(result, building_index, parcels):
            for row in rows_by_zone[link.zone]:
                distance = shapely.distance(metric_points[row], metric_outlines[link.building])
                doubt = link.doubt or _describe_distance(distance, MAX_PARCEL_DISTANCE_METRES)
                matches[link.building].append(PermitMatch(row, doubt))
    metric_points[is_on_parcel] = None
    # One permit covers both the removal of a building and its replacement.
    for class_name in result.count_fields:
        indices = np.flatnonzero(result.buildings.class_names == class_name)
        pairs, distances = shapely.STRtree(metric_outlines[indices]).query_nearest(
            metric_points, max_distance=MAX_POINT_DISTANCE_METRES, return_distance=True
        )
        for (row, nearest), distance in zip(pairs.T.tolist(), distances, strict=True):
            doubt = _describe_distance(distance, ROOF_TOLERANCE_METRES)
            matches[int(indices[nearest])].append(PermitMatch(row, doubt))
    return matches


def _iter_parcels(result: BuildingResult, zones: LayerStream | None) -> Iterator[Shapes]:
    if zones is not None:
        for batch in zones.iter_batches():
            yield result.locate_shapes(batch.features, f"The layer of zones {zones.name}")[0]


def _describe_distance(distance: float, max_distance: float) -> str | None:
    return f"is {distance:.0f} m away" if distance > max_distance else None
