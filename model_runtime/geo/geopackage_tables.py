"""Replaces feature tables of a GeoPackage in one transaction, where GDAL would use several."""

import shutil
import sqlite3
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from model_runtime.core.errors import OutputWriteError
from model_runtime.geo import geopackage
from model_runtime.geo.geopackage import quote_identifier

# The system tables that describe a feature table in rows keyed by `table_name`.
CATALOG_TABLES = (
    "gpkg_contents",
    "gpkg_geometry_columns",
    "gpkg_extensions",
    "gpkg_ogr_contents",
    "gpkg_data_columns",
    "gpkg_metadata_reference",
)
SYSTEM_TABLES = (*CATALOG_TABLES, "gpkg_metadata", "gpkg_data_column_constraints")
FIRST_CUSTOM_SRS_ID = 100_000

Row = dict[str, Any]


def get_edit_log_name(table: str) -> str:
    """Return the name of the plain table that logs the edits of the feature table `table`."""
    return f"himec_edits_{table}"


def copy_tables(source: Path, target: Path, tables: Sequence[str]) -> None:
    """Copy feature tables with their spatial indexes, edit logs and metadata into `target`.

    Args:
        source: A GeoPackage that GDAL wrote.
        target: An existing GeoPackage. After a failure or a crash it has its earlier content.
        tables: The names of the tables, which replace those of these names in `target`.

    Raises:
        OutputLockedError: Another program holds a lock on `target`.
        InvalidOutputError: `target` is read-only.
        OutputWriteError: The disk is full.
    """
    # The pages are written twice: to the log, and then to `target`.
    if shutil.disk_usage(target.parent).free < 2 * source.stat().st_size:
        raise OutputWriteError(f"The output {target} cannot be written; the disk is full.")
    with geopackage.enable_wal(target), geopackage.open_transaction(target, source) as database:
        present = _list_tables(database, "main")
        for row in _select_rows(database, "source.sqlite_master", "type = 'table'"):
            if row["name"] in SYSTEM_TABLES and row["name"] not in present:
                database.execute(row["sql"])
        _copy_system_extensions(database)
        for table in tables:
            _drop_table(database, table)
            _copy_table(database, table)


def _copy_system_extensions(database: sqlite3.Connection) -> None:
    condition = "table_name GLOB 'gpkg_*'"
    present = _select_rows(database, "main.gpkg_extensions", condition)
    registered = {(row["table_name"], row["extension_name"]) for row in present}
    for row in _select_rows(database, "source.gpkg_extensions", condition):
        if row["table_name"] in SYSTEM_TABLES and (
            (row["table_name"], row["extension_name"]) not in registered
        ):
            _insert_row(database, "gpkg_extensions", row)


def _drop_table(database: sqlite3.Connection, table: str) -> None:
    condition, present = "lower(table_name) = lower(?)", _list_tables(database, "main")
    geometry_columns = _select_rows(database, "main.gpkg_geometry_columns", condition, table)
    indexes = [f"rtree_{table}_{row['column_name']}" for row in geometry_columns]
    for name in (table, get_edit_log_name(table), *indexes):
        database.execute(f"DROP TABLE IF EXISTS main.{quote_identifier(name)}")
    references = []
    if "gpkg_metadata_reference" in present:
        references = _select_rows(database, "main.gpkg_metadata_reference", condition, table)
    for catalog in present.intersection(CATALOG_TABLES):
        database.execute(f"DELETE FROM main.{catalog} WHERE {condition}", (table,))  # nosec
    for reference in references:
        database.execute(
            "DELETE FROM main.gpkg_metadata WHERE id = ? "
            "AND id NOT IN (SELECT md_file_id FROM main.gpkg_metadata_reference)",
            (reference["md_file_id"],),
        )


def _copy_table(database: sqlite3.Connection, table: str) -> None:
    (geometry,) = _select_rows(database, "source.gpkg_geometry_columns", "table_name = ?", table)
    srs_id = _copy_srs(database, geometry["srs_id"])
    database.create_function("set_srs_id", 1, lambda blob: blob and set_srs_id(blob, srs_id))
    index = f"rtree_{table}_{geometry['column_name']}"
    names = (table, index, get_edit_log_name(table))
    schema = _select_rows(database, "source.sqlite_master", "tbl_name IN (?, ?, ?)", *names)
    for name in (row["name"] for row in schema if row["type"] == "table"):
        database.execute(next(row["sql"] for row in schema if row["name"] == name))
        values = ", ".join(
            f"set_srs_id({quote_identifier(column)})"
            if column == geometry["column_name"]
            else quote_identifier(column)
            for column in _list_columns(database, name)
        )
        quoted = quote_identifier(name)
        database.execute(f"INSERT INTO main.{quoted} SELECT {values} FROM source.{quoted}")  # nosec
    # The triggers come after the rows, since they call functions that only GDAL defines.
    for row in schema:
        if row["type"] != "table" and row["sql"]:
            database.execute(row["sql"])
    present = _list_tables(database, "source")
    for catalog in (name for name in CATALOG_TABLES if name in present):
        for row in _select_rows(database, f"source.{catalog}", "table_name = ?", table):
            if "srs_id" in row:
                row["srs_id"] = srs_id
            if "md_file_id" in row:
                (item,) = _select_rows(database, "source.gpkg_metadata", "id=?", row["md_file_id"])
                row["md_file_id"] = _insert_row(database, "gpkg_metadata", item | {"id": None})
            _insert_row(database, catalog, row)


def _copy_srs(database: sqlite3.Connection, source_srs_id: int) -> int:
    """Return the target's id for a CRS of the source, adding the CRS if necessary."""
    (srs,) = _select_rows(database, "source.gpkg_spatial_ref_sys", "srs_id = ?", source_srs_id)
    present = {row["srs_id"]: row for row in _select_rows(database, "main.gpkg_spatial_ref_sys")}
    keys = ["organization", "organization_coordsys_id"]
    if srs["organization"].upper() == "NONE":
        keys = ["srs_name", "definition"]
    for srs_id, row in present.items():
        if all(row[key] == srs[key] for key in keys):
            return int(srs_id)
    if source_srs_id in present:
        srs["srs_id"] = max(FIRST_CUSTOM_SRS_ID, *present) + 1
    # The WKT 2 column is an extension, which either file may lack.
    srs = {"definition_12_063": "undefined"} | srs
    columns = _list_columns(database, "gpkg_spatial_ref_sys")
    _insert_row(database, "gpkg_spatial_ref_sys", {column: srs.get(column) for column in columns})
    return int(srs["srs_id"])


def set_srs_id(geometry: bytes, srs_id: int) -> bytes:
    """Rewrite bytes 4 to 7 of a GeoPackage geometry. Bit 0 of byte 3 gives their byte order."""
    return geometry[:4] + struct.pack("<i" if geometry[3] & 1 else ">i", srs_id) + geometry[8:]


def _list_tables(database: sqlite3.Connection, schema: str) -> set[str]:
    return {row["name"] for row in _select_rows(database, f"{schema}.sqlite_master")}


def _list_columns(database: sqlite3.Connection, table: str) -> list[str]:
    rows = database.execute("SELECT name FROM pragma_table_info(?, 'main')", (table,))
    return [name for (name,) in rows]


def _select_rows(
    database: sqlite3.Connection, system_table: str, condition: str = "1", *parameters: object
) -> list[Row]:
    cursor = database.execute(f"SELECT * FROM {system_table} WHERE {condition}", parameters)  # nosec
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor]


def _insert_row(database: sqlite3.Connection, system_table: str, row: Row) -> int | None:
    columns, placeholders = ", ".join(map(quote_identifier, row)), ", ".join("?" * len(row))
    statement = f"INSERT INTO main.{system_table} ({columns}) VALUES ({placeholders})"  # nosec
    return database.execute(statement, list(row.values())).lastrowid
