"""Identifies result layers, and reads the run metadata stored in their file."""

from __future__ import annotations

import json
from pathlib import Path

from osgeo import gdal
from qgis.core import (
    QgsDataSourceUri,
    QgsMapLayer,
    QgsProject,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsVectorLayer,
)

from himec_qgis.json_types import Json
from himec_qgis.layers.intervals import DATE_FIELDS
from himec_qgis.layers.sources import get_redacted_name, get_source_path, is_plain_file

TILES, FOOTPRINTS, BUILDINGS = "tiles", "footprints", "buildings"
CLASS_FIELDS = {FOOTPRINTS: "change", BUILDINGS: "finding"}
"""The layers whose features are reviewed one by one, each with the field of their class."""
DRAWN_CLASSES = {FOOTPRINTS: "appeared", BUILDINGS: "unregistered"}

TILE_FIELDS = {"tile_id", "status", "caption"}
CHANGE_FIELDS = TILE_FIELDS | {"changed", "p_change", "appeared", "removed", "area_m2"}
SCENE_FIELDS = TILE_FIELDS | {"objects", "confidence"}
RANKING_FIELDS = {"rank", "likeness"}


def has_changes(layer: QgsMapLayer | None) -> bool:
    """Return whether `layer` has the fields of change tiles."""
    return isinstance(layer, QgsVectorLayer) and set(layer.fields().names()) >= CHANGE_FIELDS


def has_scenes(layer: QgsMapLayer | None) -> bool:
    """Return whether `layer` has the fields of scene tiles."""
    return isinstance(layer, QgsVectorLayer) and set(layer.fields().names()) >= SCENE_FIELDS


def is_series(layer: QgsMapLayer | None) -> bool:
    """Return whether `layer` has the fields of the tiles or footprints of a series."""
    return isinstance(layer, QgsVectorLayer) and set(layer.fields().names()) >= {*DATE_FIELDS}


def is_tiles_layer(layer: QgsMapLayer | None) -> bool:
    """Return whether `layer` has the fields of change or scene tiles."""
    return has_changes(layer) or has_scenes(layer)


def is_reviewable(layer: QgsMapLayer) -> bool:
    """Return whether `layer` is GeoPackage tiles, and not a similarity ranking's copy of them."""
    if not is_tiles_layer(layer) or set(layer.fields().names()) >= RANKING_FIELDS:
        return False
    return bool(layer.dataProvider().storageType() == "GPKG")


def is_original_result(layer: QgsMapLayer) -> bool:
    """Return whether `layer` is the table that a run wrote, rather than an exported copy."""
    if not is_reviewable(layer):
        return False
    source = QgsProviderRegistry.instance().decodeUri("ogr", layer.source())
    return (source["layerName"] or "tiles") == "tiles" and bool(read_run_metadata(source["path"]))


def get_building_table(layer: QgsMapLayer | None) -> str | None:
    """Return the key of `CLASS_FIELDS` if `layer` is such a table that a run wrote."""
    if not isinstance(layer, QgsVectorLayer) or layer.providerType() != "ogr":
        return None
    source = QgsProviderRegistry.instance().decodeUri("ogr", layer.source())
    for table, class_field in CLASS_FIELDS.items():
        is_table = class_field in layer.fields().names() and (source["layerName"] or table) == table
        if is_table and read_run_metadata(source["path"], table):
            return table
    return None


def would_replace_result(destination: str) -> bool:
    """Return whether writing to `destination`, a file or an `ogr:` table, replaces a result."""
    if not destination.startswith("ogr:"):
        return bool(read_run_metadata(get_source_path(destination)))
    source = QgsDataSourceUri(destination.removeprefix("ogr:"))
    is_result_table = source.table().lower() in ("", "tiles", "footprints")
    return is_result_table and bool(read_run_metadata(source.database()))


def read_run_metadata(path: str, table: str = TILES) -> Json | None:
    """Return the metadata of a result's `table`, or None if the file has no such result."""
    # Rolling back the hot journal that a crash left requires write access.
    mode = gdal.OF_UPDATE if Path(f"{path}-journal").exists() else gdal.OF_READONLY
    try:
        dataset = Path(path).is_file() and gdal.OpenEx(path, gdal.OF_VECTOR | mode, ["GPKG"])
    except RuntimeError:
        return None
    layer = dataset.GetLayerByName(table) if dataset else None
    text = layer is not None and layer.GetMetadataItem("HIMEC")
    return json.loads(text) if text else None


def find_tile_pair(run: Json, tile_id: int) -> tuple[Json, str]:
    """Return the pair that contains `tile_id`, and a filter expression for that pair's tiles."""
    pairs = run["job"].get("pairs") or [run["job"] | {"first_tile_id": 0}]
    started_pairs = [pair for pair in pairs if pair["first_tile_id"] <= tile_id]
    bounds = [f"tile_id >= {int(started_pairs[-1]['first_tile_id'])}"]
    bounds += [
        f"tile_id < {int(pair['first_tile_id'])}" for pair in pairs[len(started_pairs) :][:1]
    ]
    return started_pairs[-1], " AND ".join(bounds)


def list_rasters(pair: Json) -> Json:
    """Return the stored inputs of a result of `find_tile_pair` by their role, earliest first."""
    return {
        role: value for role, value in pair.items() if isinstance(value, dict) and "source" in value
    }


def find_project_raster(stored: Json, project: QgsProject) -> QgsRasterLayer | None:
    """Return the project's layer of a run's input, even if its file has since moved."""
    source = stored["source"]
    for layer in project.mapLayers().values():
        if not (isinstance(layer, QgsRasterLayer) and layer.isValid()):
            continue
        if is_plain_file(layer):
            path = Path(get_source_path(layer.source()))
            is_same = path.resolve() == Path(source) or _is_moved(stored, path)
        else:
            is_same = source in (get_redacted_name(layer), layer.source())
        if is_same:
            return layer
    return None


def _is_moved(stored: Json, path: Path) -> bool:
    # Both dates' files may share a name and a size, so their directory names must match too.
    stored_path = Path(stored["source"].replace("\\", "/"))
    is_match = path.parts[-2:] == stored_path.parts[-2:] and path.stat().st_size == stored["bytes"]
    return is_match and not stored_path.exists()
