"""Writes the changed buildings of a result, each with its permit status."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np
import shapely
from numpy.typing import NDArray

from model_runtime.analysis.building_result import BuildingResult
from model_runtime.analysis.outputs import OutputFormat
from model_runtime.analysis.permits.matching import match_permits
from model_runtime.analysis.permits.options import PermitKeywords, PermitOptions
from model_runtime.analysis.permits.verdicts import PermitCheck
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.core.resources import load_pattern
from model_runtime.geo.attributes import LayerStream
from model_runtime.geo.features import Features, create_column
from model_runtime.geo.shapes import Shapes
from model_runtime.geo.table_files import is_table_file
from model_runtime.geo.vector_files import replace_file
from model_runtime.results.schema import DATE_FIELDS

CHECK_FORMAT = OutputFormat("permit_check", load_pattern("permit_check_fields"))


def check_permits(
    result: str | Path,
    permits: str | Path,
    output: str | Path,
    *,
    zones: str | Path | None = None,
    zones_layer: str | None = None,
    overwrite: bool = False,
    **permit_options: Unpack[PermitKeywords],
) -> dict[str, int]:
    """Write each changed building that the review has not rejected, with its permit status.

    Args:
        result: A GeoPackage of changes with footprints, or of a comparison with a register.
        permits: A vector file of points or polygons, or a table with parcel ids.
        output: A .gpkg, .geojson, .fgb, .shp, .csv or .xlsx file.
        zones: A vector file of parcels. A table of permits needs it.
        zones_layer: The layer of `zones`, if it has several.
        overwrite: Whether to replace an earlier output.
        permit_options: How to read `permits`; see `PermitOptions`.

    Returns:
        The number of buildings of each status: "permitted", "unpermitted" and "uncertain".

    Raises:
        InvalidPermitsError: The permits are unreadable or ambiguous.
    """
    output = Path(output).absolute()
    CHECK_FORMAT.check_output(output, [zones, permits], overwrite=overwrite)
    options = PermitOptions(permits, **permit_options)
    building_result = BuildingResult(result)
    zone_stream = LayerStream(zones, zones_layer, "zones") if zones else None
    check = match_permits(building_result, zone_stream, options)
    features = create_building_features(building_result, check)
    with lock_output_directory(output) as directory:
        if is_table_file(output):
            rows = zip(*(column.tolist() for column in features.columns.values()), strict=True)
            CHECK_FORMAT.replace_table(output, list(features.columns), rows, directory)
        else:
            replace_file(features, output, CHECK_FORMAT.layer, directory)
    return check.count_buildings()


def create_building_features(result: BuildingResult, check: PermitCheck | None) -> Features:
    """Return the changed buildings, with the fields `permit` and `note` if there is a `check`."""
    buildings = result.buildings
    columns = {
        "building": np.ma.array(buildings.feature_ids),
        "change": create_column([result.count_fields[name] for name in buildings.class_names], str),
        "area_m2": np.ma.array(buildings.areas.round(1), mask=not result.metadata.has_areas),
        "review": create_column([review or None for review in buildings.reviews], str),
    }
    if result.date_texts:
        for position, name in enumerate(DATE_FIELDS):
            texts = [result.date_texts[roles[position]] for roles in result.roles]
            columns[name] = create_column(texts, str)
    if check:
        columns["permit"] = create_column(check.statuses.tolist(), str)
        columns["note"] = create_column(check.notes, str)
    crs = result.crs.to_wkt() if result.crs else None
    return Features(crs, encode_multipolygons(buildings.outlines), columns, "MultiPolygon")


def encode_multipolygons(shapes: Shapes) -> NDArray[Any]:
    """Return the polygons of each of `shapes` (N,) as the WKB of one multipolygon."""
    parts, indices = shapely.get_parts(shapes, return_index=True)
    parts, part_indices = shapely.get_parts(parts, return_index=True)
    is_polygon = shapely.get_dimensions(parts) == 2
    multipolygons = np.full(len(shapes), None, object)
    if is_polygon.any():
        indices = indices[part_indices][is_polygon]
        shapely.multipolygons(parts[is_polygon], indices=indices, out=multipolygons)
    wkb: NDArray[Any] = shapely.to_wkb(multipolygons, output_dimension=2)
    return wkb
