"""What GDAL does not do for a GeoPackage: check its writes, journal them, and store styles."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from model_runtime.core.errors import HimecError
from model_runtime.geo.filesystem import is_on_network_drive

# Version 1.4 makes the GDAL of older QGIS releases warn.
WRITE_OPTIONS = {"driver": "GPKG", "dataset_options": {"VERSION": "1.2"}}
FILE_ENDINGS = ("", "-journal", "-wal", "-shm")
STYLES_TABLE = """
    CREATE TABLE IF NOT EXISTS layer_styles (
        id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
        f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
        styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
        owner TEXT(30), ui TEXT(30),
        update_time DATETIME DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
    )"""
REGISTER_STYLES = """
    INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier, srs_id)
    VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"""
DROP_OWN_STYLE = "DELETE FROM layer_styles WHERE f_table_name = :layer AND styleName = 'HIMEC'"
ADD_DEFAULT_STYLE = """
    INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, f_geometry_column,
        styleName, styleQML, styleSLD, useAsDefault, description, owner)
    SELECT '', '', :layer, 'geom', 'HIMEC', :qml, '', 1, '', ''
    WHERE NOT EXISTS (SELECT 1 FROM layer_styles WHERE f_table_name = :layer)"""


@contextmanager
def transaction(path: Path, source: Path | None = None) -> Iterator[sqlite3.Connection]:
    """Take the write lock. This also rolls back a write that a crash cut short.

    Args:
        path: The GeoPackage to write.
        source: Another database, which is attached under the schema name `source`.
    """
    with _connect(path) as database, database:
        if source:
            database.execute("ATTACH ? AS source", (str(source),))
        database.execute("BEGIN IMMEDIATE")
        yield database


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection whose errors become `HimecError`."""
    try:
        with closing(sqlite3.connect(path, timeout=2)) as database:
            yield database
    except sqlite3.Error as error:
        cause = {
            sqlite3.SQLITE_BUSY: "is locked by another program",
            sqlite3.SQLITE_READONLY: "is read-only",
            sqlite3.SQLITE_FULL: "cannot be written; the disk is full",
            sqlite3.SQLITE_IOERR: "cannot be written; the disk is full or faulty",
            sqlite3.SQLITE_CONSTRAINT: f"cannot be written: {error}",
        }.get(error.sqlite_errorcode & 0xFF, "exists and is not a GeoPackage")
        raise HimecError(f"The output {path} {cause}.") from error


def writable_tables(path: Path) -> set[str]:
    """Return the file's table names in lower case, and raise unless it can be written to."""
    if not path.exists() or not path.stat().st_size:
        return set()
    with transaction(path) as database:
        # pyogrio deletes a file that it fails to open for writing, so prove that it can.
        database.execute("UPDATE gpkg_contents SET table_name = table_name WHERE 0")
        return {name for (name,) in database.execute("SELECT lower(name) FROM sqlite_master")}


def store_style(path: Path, layer: str, qml: str, *, is_of_new_kind: bool) -> None:
    """Give a layer the style in which QGIS opens it, unless it has one that still fits."""
    with enable_wal(path), transaction(path) as database:
        database.execute(STYLES_TABLE)
        database.execute(REGISTER_STYLES)
        if is_of_new_kind:
            database.execute(DROP_OWN_STYLE, {"layer": layer})
        database.execute(ADD_DEFAULT_STYLE, {"layer": layer, "qml": qml})


def check_spatial_index(path: Path, table: str, output: Path) -> None:
    """Raise `HimecError` unless the R-tree of `table` has every non-empty geometry.

    GDAL builds the index as it closes the file, and reports no failure there.

    Args:
        path: The GeoPackage that GDAL has written.
        table: The feature table.
        output: The file to name in the message.
    """
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
        for (column,) in database.execute(
            "SELECT column_name FROM gpkg_extensions "
            "WHERE table_name = ? AND extension_name = 'gpkg_rtree_index'",
            (table,),
        ).fetchall():
            index = quote_identifier(f"rtree_{table}_{column}")
            # Bit 4 of a geometry's fourth byte marks it as empty.
            (is_complete,) = database.execute(
                f"SELECT count(*) <= (SELECT count(*) FROM {index}) "  # nosec
                f"FROM {quote_identifier(table)} "
                f"WHERE hex(substr({quote_identifier(column)}, 4, 1)) GLOB '[02]?'"
            ).fetchone()
            if is_complete:
                return
    raise HimecError(f"The spatial index of {output} cannot be written; is the disk full?")


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def set_write_ahead(path: Path, *, on: bool) -> bool:
    """Switch between write-ahead logging (WAL) and a rollback journal.

    After a crash, a file in WAL mode opens read-only, and one with a hot journal does not. WAL is
    never enabled on a network drive, where its shared memory can deadlock. The mode stays as it is
    while another program holds a lock on the file.

    Returns:
        Whether the mode was changed.
    """
    if on and is_on_network_drive(path):
        return False
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path, timeout=0.2)) as database:
        if (database.execute("PRAGMA journal_mode").fetchone() == ("wal",)) != on:
            # The switch writes one page. By way of OFF it does so without a rollback journal.
            database.execute("PRAGMA journal_mode = OFF")
            if on:
                database.execute("PRAGMA journal_mode = WAL")
            return True
    return False


@contextmanager
def enable_wal(path: Path) -> Iterator[None]:
    """Use write-ahead logging for the writes in the block, and then restore the journal mode.

    Keep the block short: QGIS reads without locks, and cannot while the mode is WAL.
    """
    is_changed = path.exists() and path.stat().st_size > 0 and set_write_ahead(path, on=True)
    try:
        yield
        # SQLite ignores a failure of its automatic checkpoint, such as a full disk.
        with _connect(path) as database:
            database.execute("PRAGMA wal_checkpoint")
    finally:
        if is_changed:
            set_write_ahead(path, on=False)


def remove(path: Path) -> None:
    """Remove the journals too, which SQLite would apply to the next file of that name."""
    for ending in FILE_ENDINGS:
        path.with_name(path.name + ending).unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Replace `target` with `source`, whose journals move along."""
    remove(target)
    for ending in FILE_ENDINGS:
        with suppress(FileNotFoundError):
            source.with_name(source.name + ending).replace(target.with_name(target.name + ending))
