"""Computes the building counts, areas, permit counts and captions of zones, batch by batch."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyogrio
import shapely
from numpy.typing import NDArray

from model_runtime.analysis.building_result import BuildingResult, compute_representative_points
from model_runtime.analysis.permits.verdicts import PermitCheck, PermitStatus
from model_runtime.core.errors import InvalidResultError, InvalidZonesError
from model_runtime.core.formatting import format_count
from model_runtime.core.records import Finding, Status
from model_runtime.geo.features import Column, Features, create_column
from model_runtime.geo.shapes import Shapes
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.schema import BUILDINGS, CLOUD_FIELD

MAX_CAPTIONS = 3
MAX_PERMIT_NOTES = 3
MISALIGNED_CAPTION = "The dates do not line up."
CLOUD_CAPTION = "Obscured by cloud or smoke, wholly or in part."


class SpatialJoin(NamedTuple):
    """Pairs of a zone and a tile or footprint, as two index arrays of equal length."""

    zones: NDArray[np.intp]
    items: NDArray[np.intp]

    def select_pairs(self, selection: NDArray[np.bool_] | NDArray[np.intp]) -> "SpatialJoin":
        """Return the pairs that a mask or an index array selects."""
        return SpatialJoin(self.zones[selection], self.items[selection])


class ZoneStatistics(NamedTuple):
    """The summary of N zones.

    Attributes:
        columns: The values (N,) of each field.
        shapes: The zones (N,) in the result's CRS, clipped to its surroundings.
        building_join: Each changed building with the zones that contain its point.
    """

    columns: dict[str, Column]
    shapes: Shapes
    building_join: SpatialJoin


class _Coverage(NamedTuple):
    """What the run saw of N zones.

    Attributes:
        is_reached: Whether the zone (N,) lies in the run's region.
        is_known: Whether a zone (N,) without changed buildings is known to have none.
        columns: The fields that describe the coverage.
    """

    is_reached: NDArray[np.bool_]
    is_known: NDArray[np.bool_]
    columns: dict[str, Column]


class ZoneSummariser:
    """Summarises batches of zones against one result, whose spatial indexes it keeps.

    Args:
        result: The changed buildings.
        zones_name: The zones' name in error messages.
        permits: The buildings' permit statuses, which add their own fields.
    """

    def __init__(
        self, result: BuildingResult, zones_name: str, permits: PermitCheck | None = None
    ) -> None:
        self._result = result
        self._zones_name = zones_name
        self._permits = permits
        self._point_index = shapely.STRtree(result.points)
        self._coverage = _TileCoverage(result.tiles) if result.tiles else _RegisterCoverage(result)
        self._later_roles = np.array([roles[-1] for roles in result.roles], str)
        self._has_reached_zone = False

    def list_fields(self) -> list[str]:
        """Return the names of the summary's fields, in order."""
        crs = self._result.crs.to_wkt() if self._result.crs else None
        return list(self.summarise_batch(Features(crs, np.array([None]), {})).columns)

    def summarise_batch(self, features: Features) -> ZoneStatistics:
        """Summarise zones in any CRS. Counts are null where the run may have missed a change."""
        shapes, fractions = self._result.locate_shapes(
            features, f"The layer of zones {self._zones_name}"
        )
        zone_count = len(shapes)
        join = SpatialJoin(*self._point_index.query(shapes, "contains"))
        coverage = self._coverage.measure_zones(shapes, fractions)
        has_buildings = np.bincount(join.zones, minlength=zone_count) > 0
        is_unknown = ~coverage.is_known & ~has_buildings
        self._has_reached_zone |= bool((coverage.is_reached | has_buildings).any())

        def count_pairs(is_selected: NDArray[np.bool_]) -> Column:
            counts = np.bincount(join.zones[is_selected], minlength=zone_count)
            return np.ma.array(counts.astype(np.int32), mask=is_unknown)

        def total_classes(suffix: str, is_selected: NDArray[np.bool_]) -> dict[str, Column]:
            buildings, totals = self._result.buildings, {}
            for class_name, field in self._result.count_fields.items():
                is_of_class = is_selected & (buildings.class_names[join.items] == class_name)
                weights = buildings.areas[join.items] * is_of_class
                areas = np.bincount(join.zones, weights, zone_count).astype(float).round(1)
                totals[f"{field}{suffix}"] = count_pairs(is_of_class)
                totals[f"{field}{suffix}_m2"] = np.ma.array(areas, mask=has_no_area)
            return totals

        has_no_area = is_unknown | (not self._result.metadata.has_areas)
        columns = total_classes("", np.ones(len(join.items), bool))
        if self._permits:
            for status in PermitStatus:
                columns[status.value] = count_pairs(self._permits.statuses[join.items] == status)
            columns["permits"] = _summarise_notes(self._permits, join, zone_count)
        columns |= coverage.columns
        # A building counts for the first date that shows its change.
        for role, text in list(self._result.date_texts.items())[1:]:
            suffix = f"_{text.replace('-', '_')}"
            columns |= total_classes(suffix, self._later_roles[join.items] == role)
        return ZoneStatistics(columns, shapes, join)

    def require_overlap(self) -> None:
        """Raise `InvalidZonesError` unless a summarised zone lies in the run's region."""
        if not self._has_reached_zone:
            target = "a described tile" if self._result.tiles else "a building"
            raise InvalidZonesError(
                f"No polygon of {self._zones_name} lies on {target} of {self._result.path}."
            )


def _summarise_notes(permits: PermitCheck, join: SpatialJoin, zone_count: int) -> Column:
    notes: dict[int, dict[str, None]] = defaultdict(dict)
    for zone, building in zip(join.zones.tolist(), join.items.tolist(), strict=True):
        notes[zone][permits.notes[building]] = None
    texts = [" | ".join(list(notes[zone])[:MAX_PERMIT_NOTES]) or None for zone in range(zone_count)]
    return create_column(texts, str)


class _RegisterCoverage:
    """A comparison stores no tiles, so its buildings alone show which zones were seen."""

    def __init__(self, result: BuildingResult) -> None:
        self._visible_index = self._index_centres(result, "IS NOT")
        self._hidden_index = self._index_centres(result, "IS")

    def measure_zones(self, zones: Shapes, fractions: NDArray[np.float64]) -> _Coverage:
        visible_counts, hidden_counts = (
            np.bincount(index.query(zones, "contains")[0], minlength=len(zones))
            for index in (self._visible_index, self._hidden_index)
        )
        columns = {Finding.NOT_VISIBLE.value: np.ma.array(hidden_counts.astype(np.int32))}
        is_known = (visible_counts > 0) & (hidden_counts == 0)
        return _Coverage(visible_counts + hidden_counts > 0, is_known, columns)

    @staticmethod
    def _index_centres(result: BuildingResult, operator: str) -> shapely.STRtree:
        condition = f"finding {operator} '{Finding.NOT_VISIBLE}'"
        bounds = pyogrio.read_bounds(result.path, layer=BUILDINGS, where=condition)[1]
        return shapely.STRtree(shapely.points(((bounds[:2] + bounds[2:]) / 2).T))


class _TileCoverage:
    """Measures the described fraction of zones, and collects their tiles' captions."""

    def __init__(self, result: ReviewedResult) -> None:
        if not result.footprints:
            raise InvalidResultError(f"{result.path} has no footprints.")
        self._result = result
        self._footprints = result.footprints
        self._date_texts = result.metadata.date_texts
        self._tile_index = shapely.STRtree(result.outlines)
        self._point_index = shapely.STRtree(
            compute_representative_points(result.footprints.outlines)
        )
        tiles = result.tiles
        # A tile of a series counts once, however many rows it has.
        self._is_distinct = np.isin(np.arange(len(result.outlines)), result.find_distinct_rows())
        is_described = self._is_distinct & (tiles["status"] == Status.OK)
        self._coverages = (tiles["coverage"] * is_described).data
        is_cloudy = (tiles["status"] == Status.OBSCURED).filled(False)
        if CLOUD_FIELD in tiles:
            is_cloudy |= tiles[CLOUD_FIELD].filled(0) > 0
        is_cloudy = np.isin(tiles["tile_id"].data, tiles["tile_id"].data[is_cloudy])
        is_misaligned = (tiles["status"] == Status.MISALIGNED).filled(False)
        self._unjudged_masks = {CLOUD_CAPTION: is_cloudy, MISALIGNED_CAPTION: is_misaligned}
        has_buildings = np.isin(np.arange(len(result.outlines)), result.footprints.tile_rows)
        has_buildings |= (tiles["appeared"] + tiles["removed"]).filled(0) != 0
        self._is_ground_change = result.is_changed & ~has_buildings

    def measure_zones(self, zones: Shapes, fractions: NDArray[np.float64]) -> _Coverage:
        zone_count = len(zones)
        join = SpatialJoin(*self._tile_index.query(zones, "intersects"))
        overlaps = _compute_overlap_areas(zones[join.zones], self._result.outlines[join.items])
        weights = overlaps * self._coverages[join.items]
        described_areas = np.bincount(join.zones, weights, zone_count).astype(float)
        is_described = described_areas > 0
        join = join.select_pairs(overlaps > 0)
        described = np.zeros(zone_count)
        np.divide(described_areas, shapely.area(zones), described, where=is_described)
        captions = self._summarise_captions(zones, join)
        # The cloud's position within a tile is not stored, so it may cover the whole zone.
        is_unjudged = np.zeros(zone_count, bool)
        for caption, mask in self._unjudged_masks.items():
            counts = np.bincount(
                join.zones[(mask & self._is_distinct)[join.items]], minlength=zone_count
            )
            is_unjudged |= counts > 0
            for zone in np.flatnonzero(counts).tolist():
                note = f"{format_count(int(counts[zone]), 'tile')}: {caption}"
                captions[zone] = f"{captions[zone]} | {note}" if zone in captions else note
        columns = {
            "described": np.ma.array((described * fractions).clip(0, 1).round(2)),
            "captions": create_column([captions.get(zone) for zone in range(zone_count)], str),
        }
        return _Coverage(is_described | is_unjudged, is_described & ~is_unjudged, columns)

    def _summarise_captions(self, zones: Shapes, tile_join: SpatialJoin) -> dict[int, str]:
        """Return the most frequent captions of each zone that has any.

        A changed tile's caption applies to the zones that contain its buildings or, if it has
        none, to the zones that it overlaps.
        """
        tile_join = tile_join.select_pairs(self._is_ground_change[tile_join.items])
        join = SpatialJoin(*self._point_index.query(zones, "contains"))
        join = join.select_pairs(np.argsort(-self._footprints.areas[join.items], kind="stable"))
        zone_indices = np.concatenate([join.zones, tile_join.zones])
        rows = np.concatenate([self._footprints.tile_rows[join.items], tile_join.items])
        rows_by_zone: dict[int, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for zone, row in zip(zone_indices.tolist(), rows.tolist(), strict=True):
            rows_by_zone[zone][self._format_caption(row)].add(row)
        return {zone: _format_captions(captions) for zone, captions in rows_by_zone.items()}

    def _format_caption(self, row: int) -> str:
        caption: str = self._result.captions[row]
        if not self._date_texts:
            return caption
        earlier, later = (self._date_texts[role] for role in self._result.get_roles(row))
        return f"{caption} ({earlier} to {later})"


def _compute_overlap_areas(zones: Shapes, tiles: Shapes) -> NDArray[np.float64]:
    areas: NDArray[np.float64] = shapely.area(tiles)
    is_partial = ~shapely.contains_properly(zones, tiles)
    areas[is_partial] = shapely.area(shapely.intersection(zones[is_partial], tiles[is_partial]))
    return areas


def _format_captions(rows_by_caption: dict[str, set[int]]) -> str:
    ranked = sorted(rows_by_caption.items(), key=lambda item: -len(item[1]))[:MAX_CAPTIONS]
    # The count comes first, so that no spreadsheet takes a correction for a formula.
    return " | ".join(f"{format_count(len(rows), 'tile')}: {caption}" for caption, rows in ranked)
