"""Stores verdicts on single buildings, and updates the fields that the map's styles read."""

import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from model_runtime.core.errors import InvalidOptionError, InvalidResultError
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.geo import geopackage
from model_runtime.results.edit_log import start_edit_log
from model_runtime.results.layer import ResultLayer
from model_runtime.results.review import apply_corrections
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.schema import (
    ACCEPTED,
    BUILDING_FORMATS,
    FOOTPRINTS,
    RECOUNT_FIELDS,
    REJECTED,
    REVIEW_FIELD,
    TILE_REVIEW_FIELD,
    TILES,
)
from model_runtime.results.styles import build_style

UNDECIDED = "undecided"
VERDICTS = (ACCEPTED, REJECTED, UNDECIDED)

_RECOUNT_TYPES = {
    "reviewed_appeared": "MEDIUMINT",
    "reviewed_removed": "MEDIUMINT",
    "reviewed_area_m2": "REAL",
}


def review_buildings(result: str | Path, verdict: str, feature_ids: Iterable[int]) -> int:
    """Give footprints or findings a verdict, and recount their tiles.

    Args:
        result: A GeoPackage of changes, or of a comparison with a register. It is modified.
        verdict: "accepted", "rejected", or "undecided" to remove an earlier verdict.
        feature_ids: The `fid` of each building. Without any, the tiles are only recounted.

    Returns:
        The number of buildings that were given the verdict.

    Raises:
        InvalidOptionError: `verdict` or one of `feature_ids` is unknown. Nothing is stored.
        InvalidResultError: `result` has no layer of buildings.
    """
    if verdict not in VERDICTS:
        raise InvalidOptionError(f"verdict is {verdict!r}, but must be one of {VERDICTS}.")
    layer = _find_building_layer(Path(result).absolute())
    selected_ids = {int(feature_id) for feature_id in feature_ids}
    with lock_output_directory(layer.path):
        if unknown_ids := selected_ids.difference(layer.read_feature_ids().tolist()):
            raise InvalidOptionError(
                f"The layer {layer.name} of {layer.path} has no fid {min(unknown_ids)}."
            )
        # This raises for a damaged result before anything is stored.
        if layer.name == FOOTPRINTS:
            ReviewedResult(layer.path)
        value = None if verdict == UNDECIDED else verdict
        with layer.open_transaction() as database:
            start_edit_log(database, layer.name)
            rows = [(value, feature_id) for feature_id in selected_ids]
            _update_fields(database, layer.name, [REVIEW_FIELD], rows)
        if layer.name == FOOTPRINTS:
            _store_derived_fields(ReviewedResult(layer.path))
    return len(selected_ids)


def _find_building_layer(path: Path) -> ResultLayer:
    for layer_name in BUILDING_FORMATS:
        if (layer := ResultLayer(path, layer_name)).read_metadata():
            return layer
    ResultLayer(path, TILES).require_metadata()
    raise InvalidResultError(f"{path} has no footprints; describe the changes again with them.")


def _store_derived_fields(result: ReviewedResult) -> None:
    """Store what `result` has derived, with styles that show it, unless the user has own styles."""
    tiles = ResultLayer(result.path, TILES)
    tile_rows = _list_recounts(result, tiles.read_feature_ids().tolist())
    with tiles.open_transaction() as database:
        _update_fields(database, TILES, list(RECOUNT_FIELDS), tile_rows, clear_others=True)
        inherited_rows = []
        if rejected := result.rejected_footprints:
            inherited_ids = rejected.feature_ids[~rejected.has_own_verdict].tolist()
            inherited_rows = [(REJECTED, feature_id) for feature_id in inherited_ids]
        _update_fields(database, FOOTPRINTS, [TILE_REVIEW_FIELD], inherited_rows, clear_others=True)
        if footprints := result.footprints:
            edited = footprints.select_rows(footprints.is_edited)
            columns = (
                edited.class_names,
                np.ma.masked_equal(edited.areas, 0),
                result.tiles["tile_id"][edited.tile_rows],
                edited.feature_ids,
            )
            rows = list(zip(*(column.tolist() for column in columns), strict=True))
            _update_fields(database, FOOTPRINTS, ["change", "area_m2", "tile_id"], rows)
    for layer_name in (TILES, FOOTPRINTS):
        qml = build_style(layer_name, result.metadata)
        geopackage.store_style(result.path, layer_name, qml, replace_existing=True)


def _list_recounts(result: ReviewedResult, feature_ids: list[int]) -> list[tuple[Any, ...]]:
    """Return the values of `RECOUNT_FIELDS`, and the fid, of each tile that the review altered."""
    is_altered = result.is_recounted | (result.captions != apply_corrections(result.tiles).captions)
    rows = np.flatnonzero(is_altered)
    values: dict[str, Any] = {
        name: np.ma.masked_where(~result.is_recounted, result.tiles[name])
        for name in RECOUNT_FIELDS.values()
    }
    values["caption"] = result.captions
    columns = [column[rows].tolist() for column in values.values()]
    return list(zip(*columns, (feature_ids[row] for row in rows), strict=True))


def _update_fields(
    database: sqlite3.Connection,
    table: str,
    field_names: list[str],
    rows: Sequence[Sequence[Any]],
    *,
    clear_others: bool = False,
) -> None:
    """Set `field_names`, adding missing ones, from `rows` whose last value is the fid."""
    present = {row[1] for row in database.execute(f"PRAGMA table_info({table})")}
    for name in field_names:
        if name not in present:
            column_type = _RECOUNT_TYPES.get(name, "TEXT")
            database.execute(f"ALTER TABLE {table} ADD COLUMN {name} {column_type}")
        elif clear_others:
            database.execute(f"UPDATE {table} SET {name} = NULL WHERE {name} NOT NULL")  # nosec
    assignments = ", ".join(f"{name} = ?" for name in field_names)
    database.executemany(f"UPDATE {table} SET {assignments} WHERE fid = ?", rows)  # nosec
