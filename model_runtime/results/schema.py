"""The layers of a result, and their fields, which are derived from the record classes."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np

from model_runtime.core.records import (
    Building,
    ColumnSpec,
    Footprint,
    Record,
    SceneRecord,
    TileRecord,
)

FieldTypes = dict[str, type]
"""Each column's type by its name, in stored order."""

METADATA_KEY = "HIMEC"
TILES = "tiles"
FOOTPRINTS = "footprints"
BUILDINGS = "buildings"

PAIR_FIELD = "pair"
SIGNATURE_FIELD = "signature"
WAS_NOW_FIELDS = ("was", "now")
OFFSET_FIELDS = ("offset_x", "offset_y")
CLOUD_FIELD = "cloud"
SEGMENTATION_FIELDS = ("position", "size", "changed_fraction", CLOUD_FIELD)
"""The fields that only a model that segments each date fills."""
DATE_FIELDS = ("date_from", "date_to")
REVISION_FIELD = "revision"
SERIES_FIELDS = (*DATE_FIELDS, REVISION_FIELD)
"""The fields that both layers of a series have."""

RESULT_FORMAT_VERSION = 4
"""The `format_version` of every new result. A release refuses a version above its own."""

# The first decision of a review adds these fields to the tiles.
REVIEW_FIELD = "review"
CORRECTION_FIELD = "correction"
HAS_CHANGE_FIELD = "has_change"
RECOUNT_FIELDS = {
    f"reviewed_{name}": name for name in ("caption", "kind", "appeared", "removed", "area_m2")
}
"""The fields that hold a recounted tile's values for the map, each with the model's field."""
TILE_REVIEW_FIELD = "tile_review"
"""A footprint's copy of its tile's verdict, for the map."""
REVIEW_FIELDS = (
    REVIEW_FIELD,
    CORRECTION_FIELD,
    HAS_CHANGE_FIELD,
    TILE_REVIEW_FIELD,
    *RECOUNT_FIELDS,
)

ACCEPTED = "accepted"
REJECTED = "rejected"
CORRECTED = "corrected"

_COLUMN_TYPES: dict[type, type] = {bool: bool, int: np.int32, float: float, str: str, date: date}


@dataclass(frozen=True)
class TileFormat:
    """How the tiles of one record type are stored.

    Attributes:
        roles: The metadata key of each input raster, earliest first.
        style_name: The name of the layer's QML file in `resources/styles`.
    """

    roles: tuple[str, ...]
    style_name: str


TILE_FORMATS: dict[type[Record], TileFormat] = {
    TileRecord: TileFormat(roles=("before", "after"), style_name="tiles"),
    SceneRecord: TileFormat(roles=("image",), style_name="scenes"),
}

RECORD_TYPES: dict[str, tuple[type, ...]] = {
    TILES: tuple(TILE_FORMATS),
    FOOTPRINTS: (Footprint,),
    BUILDINGS: (Building,),
}
"""The record types that each layer can hold."""


def get_input_roles(date_count: int) -> tuple[str, ...]:
    """Return the metadata key of each raster of a stack with `date_count` dates."""
    all_roles = (tile_format.roles for tile_format in TILE_FORMATS.values())
    return next(roles for roles in all_roles if len(roles) == date_count)


def get_record_fields(record_type: type, *, include_optional: bool = False) -> FieldTypes:
    """Return the columns of a record class: its boolean, numeric, text and date fields.

    Args:
        record_type: A dataclass, whose fields may be annotated with a `ColumnSpec`.
        include_optional: Whether to include the columns that a result may lack.
    """
    columns = []
    for name, annotation in get_type_hints(record_type, include_extras=True).items():
        value_type, spec = annotation, ColumnSpec()
        if get_origin(annotation) is Annotated:
            value_type, spec = get_args(annotation)
        column_type = spec.dtype or _find_column_type(value_type)
        if column_type and (include_optional or not spec.is_optional):
            columns.append((spec, name, column_type))
    columns.sort(key=lambda column: (column[0].is_optional, column[0].order))
    return {name: column_type for _, name, column_type in columns}


def _find_column_type(annotation: Any) -> type | None:
    """Return the column type of a scalar type, or of a union's first member."""
    value_type = next(iter(get_args(annotation)), annotation)
    return next((_COLUMN_TYPES[base] for base in value_type.__mro__ if base in _COLUMN_TYPES), None)


def find_record_type(layer_name: str, field_names: set[str]) -> type | None:
    """Return the layer's record type whose required fields are all in `field_names`."""
    for record_type in RECORD_TYPES[layer_name]:
        if field_names >= get_record_fields(record_type).keys():
            return record_type
    return None


FIELDS = {TILES: get_record_fields(TileRecord), FOOTPRINTS: get_record_fields(Footprint)}
"""The required fields of each layer of a change result."""


@dataclass(frozen=True)
class BuildingFormat:
    """How a layer whose features are reviewed one by one is stored.

    Attributes:
        class_field: The field that holds each feature's class.
        drawn_class: The class of a feature that the user drew without giving one.
        required_fields: The fields without which the layer cannot be read.
    """

    class_field: str
    drawn_class: str
    required_fields: tuple[str, ...]


BUILDING_FORMATS = {
    FOOTPRINTS: BuildingFormat("change", "appeared", tuple(FIELDS[FOOTPRINTS])),
    BUILDINGS: BuildingFormat("finding", "unregistered", ("finding", "area_m2", "confidence")),
}
