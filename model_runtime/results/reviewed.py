"""Reads a change result with its review applied."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS

from model_runtime.core.errors import InvalidResultError
from model_runtime.core.records import Change, Kind, Revision, TileRecord, get_building_kind
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo.features import Features
from model_runtime.geo.proj_database import require_proj_database
from model_runtime.geo.shapes import Shapes
from model_runtime.results.building_table import BuildingTable, read_buildings
from model_runtime.results.intervals import IntervalIndex
from model_runtime.results.layer import ResultLayer
from model_runtime.results.overlaps import deduplicate_footprints
from model_runtime.results.review import apply_corrections
from model_runtime.results.schema import (
    ACCEPTED,
    DATE_FIELDS,
    FIELDS,
    FOOTPRINTS,
    REJECTED,
    REVISION_FIELD,
    SIGNATURE_FIELD,
    TILES,
)
from model_runtime.results.upgrade import upgrade_corrections
from model_runtime.text.building_counts import drop_contradicted_counts, format_count_caption

MIN_TILE_FRACTION = 60 / TILE_SIZE**2
"""A building counts in its own tile, and in each changed tile of which it covers this fraction."""


class ReviewedResult:
    """A change result after review, whose tiles, captions and footprints agree with each other.

    A footprint without a verdict takes that of its tile. A tile is recounted from its remaining
    footprints if one that reaches into it was rejected, edited or deleted. In a series, all
    this holds for each interval, since a tile has one row for each, and a withdrawn row is
    always recounted.

    Attributes:
        tiles: The columns (N,) of the tiles, without their signatures. `appeared`, `removed`,
            `area_m2` and `kind` follow the review, and all others are as stored.
        outlines: The tiles' polygons (N,).
        reviews: Each tile's own decision (N,), or the empty string.
        captions: Each tile's caption (N,) after review.
        is_changed: Whether each tile (N,) is changed after review.
        is_recounted: Whether the review of its buildings gave each tile (N,) new counts.
        footprints: The footprints that are not rejected, without duplicates. None if the result
            has no footprints.
        rejected_footprints: The others, or None likewise.

    Raises:
        InvalidResultError: `path` is not a change result, or lacks a required field.
    """

    def __init__(self, path: str | Path) -> None:
        require_proj_database()
        self.path = Path(path).absolute()
        layer = ResultLayer(self.path, TILES)
        self.metadata = layer.require_metadata()
        if self.metadata.record_type is not TileRecord:
            raise InvalidResultError(
                f"{self.path} describes scenes, and this needs a result of changes."
            )
        self.stacks = self.metadata.job.stacks
        tiles = _read_tiles(layer)
        self.tiles = tiles.columns
        self._intervals = IntervalIndex(self.tiles)
        self.outlines = shapely.from_wkb(tiles.geometries)
        # GDAL gives a layer without a CRS an undefined one.
        self.crs = CRS.from_user_input(tiles.crs) if self.metadata.job.has_crs else None
        self.reviews, self.captions, self._is_corrected = apply_corrections(self.tiles)
        self.captions = self.captions.astype(object)
        is_flagged = self.tiles["changed"].filled(False) & (self.reviews != REJECTED)
        has_change = upgrade_corrections(self.tiles)
        self.is_changed: NDArray[np.bool_] = np.where(self._is_corrected, has_change, is_flagged)
        self.is_recounted = np.zeros(len(self.outlines), bool)
        for row in np.flatnonzero(self.tiles["changed"].filled(False) & ~self.is_changed).tolist():
            self._set_counts(row, 0, 0, 0)
            self.tiles["kind"][row] = Kind.NONE.value
        self.footprints: BuildingTable | None = None
        self.rejected_footprints: BuildingTable | None = None
        self._read_footprints()
        for row in np.flatnonzero(self._is_corrected).tolist():
            counts = [int(self.tiles[name][[row]].filled(0)[0]) for name in Change]
            # A tile without footprints may be corrected to buildings that were not drawn.
            if any(counts) or self.is_recounted[row]:
                self.captions[row] = drop_contradicted_counts(self.captions[row], *counts)

    def get_stack_index(self, row: int) -> int:
        """Return the index in `stacks` of the tile in `row`."""
        return int(self._get_stack_indices(np.array([row]))[0])

    def get_roles(self, row: int) -> tuple[str, str]:
        """Return the keys in `StackMetadata.rasters` of the two images that `row` compares."""
        if self.metadata.dates:
            earlier, later = (str(self.tiles[name][row]) for name in DATE_FIELDS)
        else:
            earlier, later = self.stacks[0].rasters
        return earlier, later

    def get_footprint_roles(self, table: BuildingTable, index: int) -> tuple[str, str]:
        """As `get_roles`, for a footprint: its own two dates if it has them, or else its tile's."""
        if self.metadata.dates:
            earlier, later = (str(table.columns[name][index]) for name in DATE_FIELDS)
            if earlier < later and {earlier, later} <= self.stacks[0].rasters.keys():
                return earlier, later
        return self.get_roles(table.tile_rows[index])

    def find_distinct_rows(self) -> NDArray[np.intp]:
        """Return one row of each tile: in a series, that of its best covered interval."""
        rows = np.argsort(-self.tiles["coverage"].filled(0), kind="stable")
        return rows[np.unique(self.tiles["tile_id"].data[rows], return_index=True)[1]]

    def require_tiles(self) -> None:
        """Raise `InvalidResultError` if the result has no tiles."""
        if not len(self.outlines):
            raise InvalidResultError(f"{self.path} has no tiles.")

    def _get_stack_indices(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        first_tile_ids = self.metadata.job.first_tile_ids
        return np.searchsorted(first_tile_ids, self.tiles["tile_id"].data[rows], side="right") - 1

    def _read_footprints(self) -> None:
        layer = ResultLayer(self.path, FOOTPRINTS)
        if not self.metadata.job.options["footprints"] or not layer.read_metadata():
            return
        table, superseded = read_buildings(layer, self.crs)
        tile_index = shapely.STRtree(self.outlines)
        table = replace(table, tile_rows=self._find_tile_rows(table, tile_index))
        table = table.select_rows(table.tile_rows >= 0)
        rows = self._intervals.select_rows(
            table.tile_rows, table.columns, np.arange(len(table.areas))
        )
        table = replace(table, tile_rows=rows)
        is_in_changed_tile = self.is_changed[table.tile_rows]
        inherited = np.where(self.reviews[table.tile_rows] == ACCEPTED, ACCEPTED, "")
        inherited = np.where(is_in_changed_tile, inherited, REJECTED)
        table = replace(table, reviews=np.where(table.reviews == "", inherited, table.reviews))
        is_rejected = table.reviews == REJECTED
        kept = table.drop_rejected()
        is_altered = table.is_edited | is_rejected | ~is_in_changed_tile
        is_affected = np.zeros(len(self.outlines), bool)
        indices, rows = self._join_tiles(table.outlines[is_altered], tile_index)
        indices = np.flatnonzero(is_altered)[indices]
        is_affected[self._intervals.select_rows(rows, table.columns, indices)] = True
        old_outlines = np.array([old.outline for old in superseded], object)
        is_affected[self._join_tiles(old_outlines, tile_index)[1]] = True
        is_affected[table.tile_rows[is_altered]] = True
        if REVISION_FIELD in self.tiles:
            is_affected |= self.tiles[REVISION_FIELD].filled("") == Revision.WITHDRAWN
        is_affected &= self.is_changed | np.isin(np.arange(len(is_affected)), kept.tile_rows)
        self._recount_tiles(np.flatnonzero(is_affected), kept)
        self.footprints = self._drop_duplicates(kept)
        self.rejected_footprints = table.select_rows(is_rejected)

    def _find_tile_rows(
        self, table: BuildingTable, tile_index: shapely.STRtree
    ) -> NDArray[np.intp]:
        """Return each footprint's tile: the stored one, or for an edit the one with most of it."""
        tile_ids = self.tiles["tile_id"].tolist()
        row_by_id = {tile_id: row for row, tile_id in enumerate(tile_ids)}
        stored_ids = table.columns["tile_id"].tolist()
        rows = np.array([row_by_id.get(tile_id, -1) for tile_id in stored_ids], np.intp)
        for index in np.flatnonzero(table.is_edited):
            candidates = np.sort(tile_index.query_nearest(table.outlines[index]))
            if rows[index] >= 0:
                is_own = self._get_stack_indices(candidates) == self.get_stack_index(rows[index])
                candidates = candidates[is_own] if is_own.any() else candidates
            overlaps = shapely.intersection(self.outlines[candidates], table.outlines[index])
            rows[index] = candidates[np.argmax(shapely.area(overlaps))] if len(candidates) else -1
        return rows

    def _join_tiles(self, outlines: Shapes, tile_index: shapely.STRtree) -> NDArray[np.intp]:
        """Return the pairs (2, P) of an outline and a tile that has `MIN_TILE_FRACTION` in it."""
        pairs: NDArray[np.intp] = tile_index.query(outlines, "intersects")
        tiles = self.outlines[pairs[1]]
        overlaps = shapely.area(shapely.intersection(outlines[pairs[0]], tiles))
        return pairs[:, overlaps >= MIN_TILE_FRACTION * shapely.area(tiles)]

    def _recount_tiles(self, rows: NDArray[np.intp], kept: BuildingTable) -> None:
        buildings = kept.select_rows(np.isin(kept.class_names, list(Change)))
        building_index = shapely.STRtree(buildings.outlines)
        for row in rows:
            tile = self.outlines[row]
            near = building_index.query_nearest(tile)
            near = near[
                self._get_stack_indices(buildings.tile_rows[near]) == self.get_stack_index(row)
            ]
            own_rows = self._intervals.select_rows(np.full(len(near), row), buildings.columns, near)
            near = near[own_rows == row]
            outlines = buildings.outlines[near]
            overlaps = shapely.area(shapely.intersection(outlines, tile))
            is_counted = overlaps >= MIN_TILE_FRACTION * tile.area
            is_counted |= buildings.tile_rows[near] == row
            areas = buildings.areas[near] * overlaps / shapely.area(outlines)
            class_names = buildings.class_names[near][is_counted].tolist()
            appeared, removed = (class_names.count(change) for change in Change)
            self._apply_recount(row, appeared, removed, round(areas[is_counted].sum(), 1))

    def _apply_recount(self, row: int, appeared: int, removed: int, area_m2: float) -> None:
        model_counts = tuple(self.tiles[name][[row]].filled(0)[0] for name in Change)
        model_kind = self.tiles["kind"][[row]].filled(Kind.NONE)[0]
        has_ground_change = model_kind in (Kind.ROAD, Kind.LAND_COVER)
        kind = get_building_kind(bool(appeared), bool(removed))
        kind = kind or (Kind(model_kind) if has_ground_change else Kind.NONE)
        self._set_counts(row, appeared, removed, area_m2)
        self.tiles["kind"][row] = kind.value
        self.is_recounted[row] = True
        self.is_changed[row] = kind is not Kind.NONE or (
            self._is_corrected[row] and self.is_changed[row]
        )
        if not self._is_corrected[row] and (appeared, removed) != model_counts:
            caption = format_count_caption(appeared, removed)
            if has_ground_change:
                caption = f"{self.captions[row]} {caption}"
            self.captions[row] = caption

    def _set_counts(self, row: int, appeared: int, removed: int, area_m2: float) -> None:
        self.tiles["appeared"][row] = appeared
        self.tiles["removed"][row] = removed
        self.tiles["area_m2"][row] = area_m2 if self.metadata.has_areas else np.ma.masked

    def _drop_duplicates(self, table: BuildingTable) -> BuildingTable:
        if len(self.stacks) == 1:
            return table
        columns = {
            "fid": np.ma.array(table.feature_ids),
            "change": np.ma.array(table.class_names),
            "tile_id": self.tiles["tile_id"][table.tile_rows],
        }
        features = Features(None, shapely.to_wkb(table.outlines), columns)
        unique_ids = deduplicate_footprints(features, self.metadata.job).columns["fid"].data
        return table.select_rows(np.isin(table.feature_ids, unique_ids))


def _read_tiles(layer: ResultLayer) -> Features:
    # Signatures are most of a tile's bytes, and only `find_similar` uses them.
    features = layer.read(columns=sorted(layer.read_field_names() - {SIGNATURE_FIELD}))
    if missing_fields := FIELDS[TILES].keys() - features.columns.keys():
        raise InvalidResultError(
            f"The layer {layer.name} of {layer.path} lacks the field {min(missing_fields)}."
        )
    return features
