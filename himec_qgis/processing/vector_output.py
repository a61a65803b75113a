"""Writes an algorithm's features to a staging file, and then replaces the destination with it."""

from __future__ import annotations

import json
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from osgeo import gdal
from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFeatureSink,
    QgsField,
    QgsFields,
    QgsProcessingException,
    QgsVectorFileWriter,
)
from qgis.PyQt import sip

from himec_qgis.bundle import load_pattern
from himec_qgis.i18n import tr
from himec_qgis.layers.memory import create_fields
from himec_qgis.processing.vector_destination import FileDestination

# By driver, the text that a spreadsheet would evaluate. XLSX cells are typed as text.
FORMULA_PATTERNS = {
    "CSV": load_pattern("formula"),
    "ODS": re.compile("of:="),
}
# Drivers to which QGIS writes lists and maps intact. QGIS 3.22 joins a GeoPackage's with commas.
JSON_DRIVERS = ("GeoJSON", "GPKG") if Qgis.QGIS_VERSION_INT >= 34400 else ("GeoJSON",)
SPREADSHEET_DRIVERS = ("XLSX", "ODS")
# A spreadsheet keeps 15 digits of a number.
MAX_EXACT_INTEGER = 10**15
# Spatial indexes and CRS files of the earlier shapefile, which would be wrong for the new one.
STALE_SHAPEFILE_SUFFIXES = (".prj", ".qix", ".qpj", ".sbn", ".sbx")


@dataclass(frozen=True)
class FeatureTable:
    """Features, with the schema that a writer needs."""

    features: Iterable[QgsFeature]
    """They are iterated several times."""
    fields: QgsFields
    wkb_type: Any
    crs: QgsCoordinateReferenceSystem
    key_name: str | None = None
    """The name of a new primary key, in a GeoPackage. By default, a field `fid` is the key."""


def combine_fields(*groups: Iterable[QgsField]) -> QgsFields:
    """Concatenate fields. A name that repeats, in any letter case, gains a numeric suffix."""
    fields = [QgsField(field) for group in groups for field in group]
    reserved_names, combined = [field.name() for field in fields], QgsFields()
    for field in fields:
        if field.name().lower() in map(str.lower, combined.names()):
            field.setName(_find_unused_name(field.name(), reserved_names + combined.names()))
        combined.append(field)
    return combined


def append_attributes(feature: QgsFeature, values: list[Any]) -> None:
    """Append `values` without converting the feature's own values to Python and back."""
    first_index = len(feature.attributes())
    feature.padAttributes(len(values))
    for index, value in enumerate(values, first_index):
        feature.setAttribute(index, value)


def add_features(sink: QgsFeatureSink, features: Iterable[QgsFeature]) -> None:
    """Add `features` to `sink`, and raise at the first that it rejects."""
    for feature in features:
        if not sink.addFeature(feature, QgsFeatureSink.Flag.FastInsert):
            raise _create_write_error(sink.lastError())


def write_table(table: FeatureTable, destination: FileDestination) -> None:
    """Write `table`. After a failure, the destination holds what it held before."""
    # `mkdtemp` would give the files an owner-only ACL on Windows.
    staging_directory = destination.path.with_name(f".himec_{uuid.uuid4().hex[:8]}")
    staged_path = staging_directory / destination.path.name
    try:
        staging_directory.mkdir(parents=True)
        _write_staged_file(table, destination, staged_path)
        if destination.updates_database:
            _copy_table(staged_path, destination)
        else:
            _move_files(staging_directory, destination)
    except (OSError, RuntimeError) as error:
        raise _create_write_error(str(error)) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _write_staged_file(table: FeatureTable, destination: FileDestination, path: Path) -> None:
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.layerName = destination.driver, destination.table
    options.fileEncoding = "UTF-8"
    options.datasourceOptions = QgsVectorFileWriter.defaultDatasetOptions(destination.driver)
    options.layerOptions = _get_layer_options(table, destination.driver)
    text_indices = _find_text_fields(table, destination.driver)
    formula_pattern = FORMULA_PATTERNS.get(destination.driver)
    fields = _convert_fields(table.fields, text_indices, formula_pattern)
    writer = QgsVectorFileWriter.create(
        str(path), fields, table.wkb_type, table.crs, QgsCoordinateTransformContext(), options
    )
    try:
        if writer.hasError():
            raise _create_write_error(writer.errorMessage())
        add_features(writer, _convert_values(table.features, text_indices, formula_pattern))
        gdal.ErrorReset()
    finally:
        # The destructor commits and closes the file, and leaves any failure in GDAL's error state.
        sip.delete(writer)
    if gdal.GetLastErrorType() >= gdal.CE_Failure:
        raise _create_write_error(gdal.GetLastErrorMsg())


def _get_layer_options(table: FeatureTable, driver: str) -> list[str]:
    defaults = QgsVectorFileWriter.defaultLayerOptions(driver)
    options = dict(option.split("=", 1) for option in defaults)
    names = table.fields.names()
    if driver == "GeoJSON" and table.crs.isValid():
        options["RFC7946"] = "YES"
    if driver == "GPKG":
        options["GEOMETRY_NAME"] = _find_unused_name("geom", names)
        options["FID"] = table.key_name or (
            "fid" if _has_primary_key(table) else _find_unused_name("fid", names)
        )
    if driver == "CSV":
        # Excel reads UTF-8 only after a byte order mark.
        options["WRITE_BOM"] = "YES"
    return [f"{key}={value}" for key, value in options.items()]


def _has_primary_key(table: FeatureTable) -> bool:
    """Return whether the field `fid` exists and holds distinct, non-negative integers."""
    index = table.fields.indexOf("fid")
    values = [feature[index] for feature in table.features] if index >= 0 else [None]
    are_integers = all(type(value) is int and value >= 0 for value in values)
    return are_integers and len(set(values)) == len(values)


def _find_text_fields(table: FeatureTable, driver: str) -> set[int]:
    """Return the indices of the fields with a value that `driver` keeps only as JSON text."""
    if driver in JSON_DRIVERS:
        return set()
    rounds_integers = driver in SPREADSHEET_DRIVERS
    return {
        index
        for feature in table.features
        for index, value in enumerate(feature.attributes())
        if isinstance(value, (list, dict))
        or (rounds_integers and isinstance(value, int) and abs(value) >= MAX_EXACT_INTEGER)
    }


def _convert_fields(
    fields: QgsFields, text_indices: set[int], formula_pattern: re.Pattern[str] | None
) -> QgsFields:
    """Return `fields` with text types at `text_indices`, and with escaped names."""
    text_field = create_fields({"text": "string(0)"}).at(0)
    converted = []
    for index, field in enumerate(fields):
        converted.append(QgsField(text_field if index in text_indices else field))
        converted[-1].setName(_escape_formula(field.name(), formula_pattern))
    return combine_fields(converted)


def _convert_values(
    features: Iterable[QgsFeature], text_indices: set[int], formula_pattern: re.Pattern[str] | None
) -> Iterator[QgsFeature]:
    """Yield copies of `features` with JSON text at `text_indices`, and with escaped text."""
    for feature in map(QgsFeature, features):
        values = feature.attributes() if text_indices or formula_pattern else []
        for index, value in enumerate(values):
            if index in text_indices and isinstance(value, (list, dict, int)):
                feature.setAttribute(index, json.dumps(value, ensure_ascii=False, default=str))
            elif formula_pattern and isinstance(value, str):
                feature.setAttribute(index, _escape_formula(value, formula_pattern))
        yield feature


def _escape_formula(text: str, pattern: re.Pattern[str] | None) -> str:
    return f"'{text}" if pattern and pattern.match(text) else text


def _copy_table(staged_path: Path, destination: FileDestination) -> None:
    """Replace one table of the destination in a single transaction."""
    dataset = gdal.OpenEx(str(destination.path), gdal.OF_VECTOR | gdal.OF_UPDATE)
    options = ["-overwrite", "-ds_transaction", "-gt", "unlimited", "-nln", destination.table]
    if not dataset or not gdal.VectorTranslate(dataset, str(staged_path), options=options):
        raise _create_write_error(gdal.GetLastErrorMsg())


def _move_files(staging_directory: Path, destination: FileDestination) -> None:
    moves = {path: destination.path.with_name(path.name) for path in staging_directory.iterdir()}
    for target in filter(Path.is_file, moves.values()):
        # On Windows this fails for a file that is open, before any file has been replaced.
        target.rename(target)
    for staged_path, target in moves.items():
        staged_path.replace(target)
    if destination.driver == "ESRI Shapefile":
        for path in {*map(destination.path.with_suffix, STALE_SHAPEFILE_SUFFIXES)}:
            if path not in moves.values():
                path.unlink(missing_ok=True)


def _find_unused_name(name: str, used_names: list[str]) -> str:
    lower_names = set(map(str.lower, used_names))
    candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate.lower() not in lower_names)


def _create_write_error(cause: str) -> QgsProcessingException:
    return QgsProcessingException(tr("The output cannot be written: {}").format(cause))
