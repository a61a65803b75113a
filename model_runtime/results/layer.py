"""A GeoPackage layer that holds a run's features and metadata."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
from msgspec import ValidationError
from msgspec.structs import replace
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from model_runtime.core.errors import ForeignOutputError, InvalidResultError, OutputWriteError
from model_runtime.core.records import Status
from model_runtime.geo import geopackage
from model_runtime.geo.features import Column, Features
from model_runtime.geo.geopackage_tables import get_edit_log_name
from model_runtime.geo.paths import check_vector_path
from model_runtime.results.edit_log import (
    read_edit_log,
    start_edit_log,
    suspend_edit_log,
)
from model_runtime.results.metadata import RunMetadata, encode_metadata
from model_runtime.results.schema import BUILDING_FORMATS, METADATA_KEY, find_record_type
from model_runtime.results.styles import build_style
from model_runtime.results.upgrade import upgrade_metadata


@dataclass(frozen=True)
class ResultLayer:
    """A layer of a result, which need not exist yet.

    Attributes:
        path: The GeoPackage.
        name: A key of `schema.RECORD_TYPES`. It is never user input, so SQL may contain it.
    """

    path: Path
    name: str

    def read_metadata(self) -> RunMetadata | None:
        """Return the metadata, or None unless the layer exists and HIMEC wrote it.

        Raises:
            UnsupportedResultError: A newer release wrote the layer.
        """
        try:
            return upgrade_metadata(json.loads(self._read_metadata_text()), self.path)
        except (KeyError, TypeError, ValueError, ValidationError):
            return None

    def require_metadata(self) -> RunMetadata:
        """Return the metadata of a result that a user has named.

        Raises:
            InvalidResultError: The file is missing, or is not a result.
        """
        check_vector_path(self.path)
        if not self.path.is_file():
            raise InvalidResultError(f"The result {self.path} does not exist.")
        if not (metadata := self.read_metadata()):
            raise InvalidResultError(
                f"{self.path} is not a GeoPackage that HIMEC wrote its tiles into."
            )
        return metadata

    def check_writable(self) -> RunMetadata | None:
        """Check that the layer can be written without harm to a user's data.

        Returns:
            The metadata of the result that the layer holds, if any.

        Raises:
            ForeignOutputError: The file has a user's layer of this name.
        """
        if self.name not in geopackage.list_writable_tables(self.path):
            return None
        if (metadata := self.read_metadata()) or self._is_uninitialized():
            return metadata
        raise ForeignOutputError(
            f"{self.path} has a layer '{self.name}' that is not HIMEC's; choose another output."
        )

    def read(self, **options: Any) -> Features:
        """Read the features, with the `options` of `pyogrio.raw.read`."""
        return Features.read(self.path, self.name, **options)

    def read_field_names(self) -> set[str]:
        """Return the names of the layer's fields."""
        return set(pyogrio.read_info(self.path, layer=self.name)["fields"])

    def read_column(self, field_name: str) -> Column:
        """Return one field's values, in the order of `read`."""
        return self.read(columns=[field_name], read_geometry=False).columns[field_name]

    def read_feature_ids(self, where: str | None = None) -> NDArray[np.int64]:
        """Return the primary keys, in the order of `read` with the same SQL condition `where`."""
        # GDAL evaluates `where` in SQLite, so the condition's fields need not be read.
        options = {"columns": [], "read_geometry": False, "return_fids": True, "where": where}
        feature_ids: NDArray[np.int64] = pyogrio.raw.read(self.path, layer=self.name, **options)[1]
        return feature_ids

    def create(self, template: Features, metadata: RunMetadata) -> None:
        """Replace the layer with an empty one that has the fields and CRS of `template`."""
        # Raises if the file has since been locked, or has gained a user's layer of this name.
        previous_metadata = self.check_writable()
        self._write(template.select_rows(slice(0)), replace(metadata, complete=False), append=False)
        geopackage.check_spatial_index(self.path, self.name, self.path)
        if self.name in BUILDING_FORMATS:
            self._execute(f"DROP TABLE IF EXISTS {get_edit_log_name(self.name)}", [()])
        self.store_style(metadata, previous_metadata)

    def store_style(self, metadata: RunMetadata, previous_metadata: RunMetadata | None) -> None:
        """Store the run's default style, unless the file has a style that still applies.

        Args:
            metadata: The run that the layer now holds.
            previous_metadata: The run that it held before, if any.
        """
        qml = build_style(self.name, metadata)
        previous_metadata = previous_metadata or metadata
        is_obsolete = qml != build_style(self.name, previous_metadata)
        # The style of an earlier format would leave obscured and misaligned tiles undrawn.
        is_obsolete |= previous_metadata.format_version < metadata.format_version
        geopackage.store_style(self.path, self.name, qml, replace_existing=is_obsolete)

    def append(self, features: Features, metadata: RunMetadata) -> None:
        """Add the features in one transaction, and then update the metadata in another.

        Once `metadata.complete` is set, a layer of buildings logs all further edits.

        Raises:
            OutputWriteError: Either write failed.
        """
        has_edit_log = self.name in BUILDING_FORMATS
        if has_edit_log:
            with self.open_transaction() as database:
                suspend_edit_log(database, self.name)
        expected_text = self._write(features, metadata, append=True)
        # GDAL writes the metadata as it closes the file, and reports no failure there.
        if self._read_metadata_text() != expected_text:
            raise OutputWriteError(f"The output {self.path} cannot be written; is the disk full?")
        if has_edit_log and metadata.complete:
            with self.open_transaction() as database:
                start_edit_log(database, self.name)

    def truncate(self, row_count: int) -> None:
        """Delete the features that the run wrote after its first `row_count`. Drawn ones stay."""
        edit_log = read_edit_log(self.path, self.name)
        if edit_log and self.require_metadata().complete:
            return
        feature_ids = {*self.read_feature_ids().tolist(), *edit_log}
        drawn_ids = {feature_id for feature_id, original in edit_log.items() if original is None}
        # A feature that was drawn before the log started has no tile.
        drawn_ids.update(self.read_feature_ids("tile_id IS NULL").tolist())
        self.delete_features(sorted(feature_ids - drawn_ids)[row_count:])

    def delete_features(self, feature_ids: Iterable[int]) -> None:
        """Delete the features with these primary keys."""
        self._execute(f"DELETE FROM {self.name} WHERE fid = ?", zip(feature_ids))  # nosec

    def update_unreadable_tiles(self, tiles: Features) -> None:
        """Set the fields of `tiles` in the unreadable rows of their ids. Other fields stay."""
        new_tile_ids = tiles.columns["tile_id"].tolist()
        rows = zip(*(column.tolist() for column in tiles.columns.values()), strict=True)
        values_by_tile_id = dict(zip(new_tile_ids, rows, strict=True))
        tile_ids = self.read_column("tile_id").data
        is_unreadable = self.read_column("status").data == Status.UNREADABLE
        is_updated = np.isin(tile_ids, new_tile_ids) & is_unreadable
        feature_ids = self.read_feature_ids()[is_updated]
        keys = zip(tile_ids[is_updated].tolist(), feature_ids.tolist(), strict=True)
        assignments = ", ".join(f'"{name}" = ?' for name in tiles.columns)
        self._execute(
            f"UPDATE {self.name} SET {assignments} WHERE fid = ?",  # nosec
            [(*values_by_tile_id[tile_id], feature_id) for tile_id, feature_id in keys],
        )

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a write transaction on the file, for statements that set no geometry."""
        with geopackage.enable_wal(self.path), geopackage.open_transaction(self.path) as database:
            # The spatial index's triggers name GDAL's functions, but call them only for geometries.
            for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):
                database.create_function(f"ST_{name}", 1, lambda geometry: None)
            yield database

    def _read_metadata_text(self) -> str:
        """Return the metadata item, or the empty string if there is none."""
        try:
            items = pyogrio.read_info(self.path, layer=self.name)["layer_metadata"] or {}
        except (DataSourceError, DataLayerError):
            return ""
        return str(items.get(METADATA_KEY, ""))

    def _is_uninitialized(self) -> bool:
        """Return whether this is an empty result table whose metadata a crash prevented."""
        with geopackage.open_transaction(self.path) as database:
            rows = database.execute(f"SELECT * FROM {self.name} LIMIT 1")  # nosec
            field_names = {column[0] for column in rows.description}
            return not rows.fetchall() and find_record_type(self.name, field_names) is not None

    def _execute(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run a run's own statement once for each row, in one transaction and unlogged."""
        with self.open_transaction() as database:
            suspend_edit_log(database, self.name)
            database.executemany(statement, rows)

    def _write(self, features: Features, metadata: RunMetadata, *, append: bool) -> str:
        """Write the features and the metadata, and return the metadata's text."""
        text = json.dumps(encode_metadata(metadata))
        options = {"append": append, "layer_metadata": {METADATA_KEY: text}}
        with geopackage.enable_wal(self.path):
            features.write(self.path, self.name, **options, **geopackage.WRITE_OPTIONS)
        return text
