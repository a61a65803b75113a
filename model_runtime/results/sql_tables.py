"""Edits a result's layers through SQLite, so that features and metadata change together."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree  # nosec: Expat loads no external entity, and limits expansion

from model_runtime.geo import geopackage
from model_runtime.geo.geopackage import quote_identifier
from model_runtime.geo.geopackage_tables import set_srs_id
from model_runtime.results.edit_log import parse_geometry
from model_runtime.results.metadata import RunMetadata, encode_metadata
from model_runtime.results.schema import METADATA_KEY

Row = dict[str, Any]

PAGE_ROW_COUNT = 4096


@contextmanager
def open_tables(path: Path, source: Path) -> Iterator[sqlite3.Connection]:
    """Yield a write transaction in which the spatial index follows, with `source` attached."""
    get_bounds = lru_cache(1)(lambda blob: parse_geometry(blob).bounds)
    with geopackage.enable_wal(path), geopackage.open_transaction(path, source) as database:
        database.create_function("ST_IsEmpty", 1, lambda b: b and parse_geometry(b).is_empty)
        for index, name in enumerate(("MinX", "MinY", "MaxX", "MaxY")):
            database.create_function(f"ST_{name}", 1, lambda blob, i=index: get_bounds(blob)[i])
        yield database


class SqlTable:
    """A table with the primary key `fid`. Its name and all conditions are never user input."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self.database = database
        self._name = name
        self.field_names = {row[1] for row in database.execute(f"PRAGMA main.table_info({name})")}

    def read_rows(self, condition: str = "1", *, schema: str = "main") -> list[Row]:
        """Return the rows that meet the SQL `condition`."""
        cursor = self.database.execute(f"SELECT * FROM {schema}.{self._name} WHERE {condition}")  # nosec
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, values, strict=True)) for values in cursor]

    def iterate_rows(self, condition: str) -> Iterator[Row]:
        """As `read_rows`, a page at a time. The caller may update the rows meanwhile."""
        last_id = -1
        page = f"ORDER BY fid LIMIT {PAGE_ROW_COUNT}"
        while rows := self.read_rows(f"({condition}) AND fid > {last_id} {page}"):
            yield from rows
            last_id = int(rows[-1]["fid"])

    def count_rows(self) -> int:
        """Return the number of rows."""
        return int(self.database.execute(f"SELECT count(*) FROM main.{self._name}").fetchone()[0])  # nosec

    def find_maximum(self, field_name: str, *schemas: str) -> int:
        """Return the largest value of an integer field in the tables of this name in `schemas`."""
        queries = (f"SELECT max({field_name}) FROM {schema}.{self._name}" for schema in schemas)  # nosec
        return max(int(self.database.execute(query).fetchone()[0]) for query in queries)

    def insert_row(self, row: Row) -> int | None:
        """Insert a feature of another GeoPackage with the same CRS, and return its new `fid`."""
        query = "SELECT srs_id FROM main.gpkg_geometry_columns WHERE table_name = ?"
        (srs_id,) = self.database.execute(query, (self._name,)).fetchone()
        values = {name: row[name] for name in row.keys() & self.field_names - {"fid"}}
        values["geom"] = set_srs_id(row["geom"], srs_id)
        names = ", ".join(map(quote_identifier, values))
        placeholders = ", ".join("?" * len(values))
        statement = f"INSERT INTO main.{self._name} ({names}) VALUES ({placeholders})"  # nosec
        return self.database.execute(statement, list(values.values())).lastrowid

    def update_row(self, feature_id: int, row: Row) -> None:
        """Set the attributes of a feature to those of `row`. A missing field is added as text."""
        values = {name: value for name, value in row.items() if name not in ("fid", "geom")}
        for name in values.keys() - self.field_names:
            column = quote_identifier(name)
            self.database.execute(f"ALTER TABLE main.{self._name} ADD COLUMN {column} TEXT")
            self.field_names.add(name)
        assignments = ", ".join(f"{quote_identifier(name)} = ?" for name in values)
        statement = f"UPDATE main.{self._name} SET {assignments} WHERE fid = ?"  # nosec
        self.database.execute(statement, [*values.values(), feature_id])

    def delete_row(self, feature_id: int) -> None:
        """Delete one feature."""
        self.database.execute(f"DELETE FROM main.{self._name} WHERE fid = ?", (feature_id,))  # nosec

    def store_metadata(self, metadata: RunMetadata) -> None:
        """Replace the layer's metadata item in GDAL's XML, and update the layer's extent."""
        documents = self.database.execute(
            "SELECT id, metadata FROM main.gpkg_metadata JOIN main.gpkg_metadata_reference "
            "ON id = md_file_id WHERE table_name = ? AND md_standard_uri = 'http://gdal.org'",
            (self._name,),
        )
        for document_id, text in documents.fetchall():
            root = ElementTree.fromstring(text)  # nosec
            for item in root.iterfind(f".//MDI[@key='{METADATA_KEY}']"):
                item.text = json.dumps(encode_metadata(metadata))
            self.database.execute(
                "UPDATE main.gpkg_metadata SET metadata = ? WHERE id = ?",
                (ElementTree.tostring(root, encoding="unicode"), document_id),
            )
        self.database.execute(
            "UPDATE main.gpkg_contents SET (min_x, min_y, max_x, max_y) = "  # nosec
            "(SELECT min(minx), min(miny), max(maxx), max(maxy) "
            f"FROM main.rtree_{self._name}_geom) WHERE table_name = ?",
            (self._name,),
        )
