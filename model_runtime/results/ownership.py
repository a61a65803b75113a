"""Distinguishes results from users' files, and finds what a user has added to a result."""

from contextlib import suppress
from pathlib import Path

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from model_runtime.core.errors import AddedFieldsError, ForeignOutputError, ReviewedOutputError
from model_runtime.geo.vector_files import get_stored_field_name, is_geopackage, list_existing_files
from model_runtime.results.edit_log import read_edit_log
from model_runtime.results.schema import (
    FOOTPRINTS,
    RECORD_TYPES,
    REVIEW_FIELD,
    REVIEW_FIELDS,
    TILES,
    find_record_type,
    get_record_fields,
)


def is_result_file(path: Path, layer_name: str) -> bool:
    """Return whether a single-layer file exists and holds that layer of a result.

    These formats have no metadata, so the fields identify a result.

    Raises:
        ForeignOutputError: Another file has that name.
    """
    existing_files = list_existing_files(path)
    if not existing_files:
        return False
    with suppress(DataSourceError, DataLayerError):
        info = pyogrio.read_info(path)
        # A GeoJSON file without features has no fields, and no data to lose.
        is_empty = layer_name == FOOTPRINTS and info["driver"] == "GeoJSON" and not info["features"]
        if is_empty or find_record_type(layer_name, set(info["fields"])):
            return True
    raise ForeignOutputError(
        f"The {layer_name} would replace {existing_files[0]}, which is not HIMEC's; "
        "choose another output."
    )


def check_no_user_data(path: Path, layer_name: str) -> None:
    """Check that replacing a result's layer would lose nothing of the user's.

    Raises:
        ReviewedOutputError: The layer holds review decisions or edited outlines.
        AddedFieldsError: The layer has fields that HIMEC did not write.
    """
    layer = layer_name if is_geopackage(path) else 0
    field_names = set(pyogrio.read_info(path, layer=layer)["fields"])
    added_fields = field_names - _get_result_fields(path, layer_name, field_names)
    reviewed_ids = set(read_edit_log(path, layer_name)) if is_geopackage(path) else set()
    if REVIEW_FIELD in field_names:
        options = {"columns": [REVIEW_FIELD], "read_geometry": False, "return_fids": True}
        _, feature_ids, _, (reviews,) = pyogrio.raw.read(path, layer=layer, **options)
        reviewed_ids.update(feature_ids[reviews.astype(bool)].tolist())
    if reviewed_ids:
        noun = "tile" if layer_name == TILES else "building"
        raise ReviewedOutputError(path, len(reviewed_ids), noun)
    if REVIEW_FIELD in field_names:
        added_fields -= set(REVIEW_FIELDS)
    if added_fields:
        raise AddedFieldsError(path, sorted(added_fields))


def _get_result_fields(path: Path, layer_name: str, field_names: set[str]) -> set[str]:
    """Return the fields of the record type that has the most in common with `field_names`."""
    candidates = [
        {
            get_stored_field_name(name, path)
            for name in get_record_fields(record_type, include_optional=True)
        }
        for record_type in RECORD_TYPES[layer_name]
    ]
    return max(candidates, key=lambda candidate: len(candidate & field_names))
