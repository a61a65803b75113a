"""Updates the fields that the map's styles read, around the buildings that a decision affects.

The runtime's `ReviewedResult` derives the same values for a whole result. Starting it would take
too long for a key press.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsDistanceArea,
    QgsGeometry,
    QgsProject,
    QgsRectangle,
)

from himec_qgis import bundle
from himec_qgis.json_types import Json
from himec_qgis.layers.captions import drop_contradicted_counts, format_count_caption
from himec_qgis.layers.edit_log import EditLog
from himec_qgis.layers.intervals import DATE_FIELDS, Interval
from himec_qgis.layers.result_metadata import (
    CLASS_FIELDS,
    DRAWN_CLASSES,
    FOOTPRINTS,
    TILES,
    find_tile_pair,
    list_rasters,
)
from himec_qgis.layers.review_file import ACCEPTED, CORRECTED, REJECTED, ReviewFile, Row

MIN_TILE_FRACTION = 60 / 256**2
"""A building counts in its own tile, and in each changed tile of which it covers this fraction."""
RECOUNT_FIELDS = ("caption", "kind", "appeared", "removed", "area_m2")
BUILDING_KINDS = {(True, True): "replaced", (True, False): "built", (False, True): "removed"}
NO_CHANGE = bundle.load_pattern("no_change")


@dataclass(frozen=True)
class _Footprint:
    """`is_altered` is false while the model's output for the building and its tile stands."""

    outline: QgsGeometry
    change: str
    area_m2: float
    tile_id: int | None
    interval: Interval
    is_rejected: bool
    is_altered: bool


class Recount:
    """Derives the stored fields of the layer of buildings `table`, and of its tiles if any."""

    def __init__(self, file: ReviewFile, table: str, run: Json) -> None:
        self._file, self._table, self._run = file, table, run
        self._log = EditLog(file, table)
        self._footprints: dict[int, _Footprint] = {}
        rasters = list_rasters(find_tile_pair(run, 0)[0]).values()
        self._has_crs = any(raster["crs"] for raster in rasters)
        self._local_unit_area: float | None = run.get("local_unit_area")
        self._has_areas = self._has_crs or self._local_unit_area is not None
        self._ellipsoid = QgsDistanceArea()
        if self._has_crs:
            wkt = file.dataset.GetLayerByName(table).GetSpatialRef().ExportToWkt()
            crs = QgsCoordinateReferenceSystem.fromWkt(wkt)
            self._ellipsoid.setSourceCrs(crs, QgsProject.instance().transformContext())
            self._ellipsoid.setEllipsoid("WGS84")

    def update_extents(self, boxes: Iterable[QgsRectangle]) -> list[int]:
        """Update the buildings in `boxes` and their tiles, and return those tiles' feature ids."""
        tiles: dict[int, Row] = {}
        for box in boxes:
            extent = QgsRectangle(box)
            for footprint in self._find_footprints(box):
                extent.combineExtentWith(footprint.outline.boundingBox())
            tiles.update({tile.fid: tile for tile in self._find_tiles(extent)})
        for fid, tile in tiles.items():
            values = self._recount_tile(tile)
            fields = {f"reviewed_{name}": values.get(name) for name in RECOUNT_FIELDS}
            self._file.set_values(TILES, fid, fields)
        return list(tiles)

    def _find_tiles(self, box: QgsRectangle) -> list[Row]:
        return self._file.find_features(TILES, box) if self._table == FOOTPRINTS else []

    def _find_footprints(self, box: QgsRectangle) -> list[_Footprint]:
        features = self._file.find_features(self._table, box)
        for feature in features:
            if feature.fid not in self._footprints:
                self._footprints[feature.fid] = self._update_footprint(feature)
        return [self._footprints[feature.fid] for feature in features]

    def _update_footprint(self, feature: Row) -> _Footprint:
        stored, outline, values = dict(feature.values), feature.outline, {}
        class_field, tile_id = CLASS_FIELDS[self._table], stored["tile_id"]
        interval = Interval.from_row(stored)
        tiles = select_tile_rows(self._find_tiles(outline.boundingBox()), interval)
        own_tile = next((tile for tile in tiles if tile.values["tile_id"] == tile_id), None)
        is_edited = feature.fid in self._log or stored[class_field] is None
        if is_edited:
            values[class_field] = stored[class_field] or DRAWN_CLASSES[self._table]
            values["area_m2"] = self._measure_area(outline)
            if tiles:
                same_pair = [
                    tile for tile in tiles if self._is_same_pair(tile.values["tile_id"], tile_id)
                ]
                own_tile = max(
                    same_pair or tiles,
                    key=lambda tile: tile.outline.intersection(outline).area(),
                )
                values["tile_id"] = own_tile.values["tile_id"]
                if not interval.date_to:
                    values.update(
                        {name: own_tile.values.get(name) for name in DATE_FIELDS if name in stored}
                    )
        has_verdict = is_edited or stored.get("review") in (ACCEPTED, REJECTED)
        is_tile_rejected = own_tile is not None and not _is_changed(own_tile.values)
        values["tile_review"] = REJECTED if is_tile_rejected and not has_verdict else None
        self._file.set_values(self._table, feature.fid, values)
        stored.update(values)
        is_rejected = REJECTED in (stored.get("review"), stored["tile_review"])
        return _Footprint(
            outline=outline,
            change=stored[class_field],
            area_m2=stored["area_m2"] or 0,
            tile_id=stored["tile_id"],
            interval=Interval.from_row(stored),
            is_rejected=is_rejected,
            is_altered=is_edited or is_rejected or is_tile_rejected,
        )

    def _measure_area(self, outline: QgsGeometry) -> float | None:
        """Return the area in square metres, or None if the size of a map unit is unknown."""
        if self._has_crs:
            return round(float(self._ellipsoid.measureArea(outline)), 1)
        if self._local_unit_area is None:
            return None
        return round(float(outline.area()) * self._local_unit_area, 1)

    def _is_same_pair(self, tile_id: int, other_id: int | None) -> bool:
        if other_id is None:
            return False
        return find_tile_pair(self._run, tile_id)[1] == find_tile_pair(self._run, other_id)[1]

    def _recount_tile(self, row: Row) -> Json:
        """Return the tile's values that differ after review, by the model's field names."""
        tile, tile_outline = row.values, row.outline
        min_area, box = MIN_TILE_FRACTION * tile_outline.area(), tile_outline.boundingBox()
        members = []
        is_affected = tile.get("revision") == "withdrawn" or any(
            original.intersection(tile_outline).area() >= min_area
            for original in self._log.originals.values()
            if original.boundingBoxIntersects(box)
        )
        rows = self._find_tiles(box) if self._run.get("dates") else [row]
        for footprint in self._find_footprints(box):
            if all(own.fid != row.fid for own in select_tile_rows(rows, footprint.interval)):
                continue
            overlap = footprint.outline.intersection(tile_outline).area()
            if overlap >= min_area or (overlap > 0 and footprint.tile_id == tile["tile_id"]):
                is_affected |= footprint.is_altered
                is_own_pair = self._is_same_pair(tile["tile_id"], footprint.tile_id)
                if is_own_pair and not footprint.is_rejected:
                    members.append((footprint, overlap / footprint.outline.area()))
        if not _is_changed(tile):
            is_affected &= any(footprint.tile_id == tile["tile_id"] for footprint, _ in members)
            tile = tile | {"appeared": 0, "removed": 0, "kind": "none"}
        values = self._count_buildings(tile, members) if is_affected else {}
        if correction := tile.get("review") == CORRECTED and tile.get("correction"):
            counts = [int((tile | values)[name] or 0) for name in ("appeared", "removed")]
            caption = drop_contradicted_counts(correction, *counts)
            if is_affected or (any(counts) and caption != correction):
                values["caption"] = caption
        return values

    def _count_buildings(self, tile: Json, members: list[tuple[_Footprint, float]]) -> Json:
        """`members` are the tile's footprints, each with the fraction of it that is in the tile."""
        changes = [footprint.change for footprint, _ in members]
        appeared, removed = changes.count("appeared"), changes.count("removed")
        area = sum(
            footprint.area_m2 * fraction
            for footprint, fraction in members
            if footprint.change in ("appeared", "removed")
        )
        has_ground_change = tile["kind"] in ("road", "land_cover")
        other_kind = tile["kind"] if has_ground_change else "none"
        caption = tile["caption"]
        if (appeared, removed) != (tile["appeared"] or 0, tile["removed"] or 0):
            count_caption = format_count_caption(appeared, removed)
            caption = f"{caption} {count_caption}" if has_ground_change else count_caption
        return {
            "caption": caption,
            "kind": BUILDING_KINDS.get((bool(appeared), bool(removed)), other_kind),
            "appeared": appeared,
            "removed": removed,
            "area_m2": round(area, 1) if self._has_areas else None,
        }


def select_tile_rows(rows: list[Row], interval: Interval) -> list[Row]:
    """Return, of each tile in `rows`, the row to which a footprint with `interval` belongs."""
    ranked = sorted(rows, key=lambda row: interval.rank_match(Interval.from_row(row.values)))
    return list({row.values["tile_id"]: row for row in ranked}.values())


def _is_changed(tile: Json) -> bool:
    """Return whether a tile is changed by its own decision, before any of its buildings'."""
    if tile.get("review") != CORRECTED or not tile.get("correction"):
        return bool(tile["changed"]) and tile.get("review") != REJECTED
    if tile.get("has_change") is None:
        return not NO_CHANGE.fullmatch(tile["correction"])
    return bool(tile["has_change"])
