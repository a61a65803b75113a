"""The table in which SQLite triggers keep the model's version of each edited building."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import shapely

from model_runtime.core.resources import RESOURCES
from model_runtime.geo.geopackage_tables import get_edit_log_name
from model_runtime.results.schema import BUILDING_FORMATS

_DIRECTORY = RESOURCES / "review"
_TRIGGER_EVENTS = ("insert", "update", "delete")
# The size of a GeoPackage geometry's envelope, for each value of bits 1 to 3 of its fourth byte.
_ENVELOPE_SIZES = (0, 32, 48, 48, 64)
_HEADER_SIZE = 8


class ModelBuilding(NamedTuple):
    """A building as the model wrote it."""

    outline: shapely.Geometry
    class_name: str


def start_edit_log(database: sqlite3.Connection, layer_name: str) -> None:
    """Create the log and the triggers of a key of `BUILDING_FORMATS`, unless they exist."""
    present = {row[1] for row in database.execute(f"PRAGMA table_info({layer_name})")}
    lines = (_DIRECTORY / "model_fields.txt").read_text(encoding="utf-8").splitlines()
    columns = {name: sql_type for name, sql_type in map(str.split, lines) if name in present}
    script = (
        (_DIRECTORY / "edit_log.sql")
        .read_text(encoding="utf-8")
        .format(
            layer=layer_name,
            class_field=BUILDING_FORMATS[layer_name].class_field,
            column_definitions=", ".join(map(" ".join, columns.items())),
            columns=", ".join(columns),
            old_values=", ".join(f"OLD.{name}" for name in columns),
        )
    )
    for statement in script.split("\n\n"):
        database.execute(statement)


def suspend_edit_log(database: sqlite3.Connection, layer_name: str) -> None:
    """Drop the triggers, so that a run's own writes are not logged as edits. The log stays."""
    for event in _TRIGGER_EVENTS:
        database.execute(f"DROP TRIGGER IF EXISTS himec_{event}_{layer_name}")


def read_edit_log(path: Path, layer_name: str) -> dict[int, ModelBuilding | None]:
    """Return the model's version of each edited or deleted feature, by feature id.

    The value is None for a feature that the user inserted. A file without a log has no entries.
    """
    table = get_edit_log_name(layer_name)
    with closing(sqlite3.connect(path)) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchall():
            return {}
        class_field = BUILDING_FORMATS[layer_name].class_field
        rows = database.execute(f"SELECT fid, geom, {class_field} FROM {table}").fetchall()  # nosec
    return {
        feature_id: ModelBuilding(parse_geometry(blob), class_name) if blob else None
        for feature_id, blob, class_name in rows
    }


def parse_geometry(blob: bytes) -> shapely.Geometry:
    """Parse a geometry as a GeoPackage stores it."""
    return shapely.from_wkb(blob[_HEADER_SIZE + _ENVELOPE_SIZES[blob[3] >> 1 & 7] :])
