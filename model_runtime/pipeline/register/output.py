"""The output of a comparison, and the checkpoint from which an interrupted one resumes."""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from model_runtime.core.atomic import create_staging_directory
from model_runtime.core.errors import OutputExistsError
from model_runtime.core.io_options import OverwritePolicy
from model_runtime.geo import geopackage
from model_runtime.geo.features import Features
from model_runtime.geo.geopackage_tables import copy_tables
from model_runtime.results.layer import ResultLayer
from model_runtime.results.metadata import RunMetadata, encode_metadata
from model_runtime.results.ownership import check_no_user_data
from model_runtime.results.schema import BUILDINGS
from model_runtime.results.upgrade import upgrade_metadata

CHECKPOINT_SUFFIX = ".partial.sqlite"


class ComparisonOutput:
    """The layer `buildings` of a GeoPackage, which changes only in `commit`, and all at once.

    Args:
        path: The GeoPackage. Its other layers are kept.
        temporary_directory: A directory on the output's file system.
        policy: What may be replaced.

    Attributes:
        checkpoint_path: The database of the finished tiles' logits, and of their run's metadata.
        resumed_metadata: The stored run that is to be continued, if any.
        overwrite: Whether `policy` or the resumed run allows replacing an earlier result.

    Raises:
        NeedsOptionError: `policy` does not allow replacing the output or its checkpoint.
        ForeignOutputError: The output has a user's layer named `buildings`.
    """

    def __init__(self, path: Path, temporary_directory: Path, policy: OverwritePolicy) -> None:
        self.path = path
        self.checkpoint_path = path.with_name(path.name + CHECKPOINT_SUFFIX)
        self._temporary_directory = temporary_directory
        self._policy = policy
        stored_run = self._read_checkpoint_metadata()
        if stored_run and not (policy.resume or policy.overwrite):
            raise OutputExistsError(path, unfinished=True)
        self.resumed_metadata = stored_run if policy.resume else None
        self.overwrite = policy.overwrite or bool(stored_run and stored_run.overwrite)
        self._check_replaceable()

    def store_checkpoint_metadata(
        self, database: sqlite3.Connection, metadata: RunMetadata
    ) -> None:
        """Commit `metadata` to the open checkpoint `database`."""
        text = json.dumps(encode_metadata(replace(metadata, overwrite=self.overwrite)))
        database.execute("CREATE TABLE IF NOT EXISTS run (id INTEGER PRIMARY KEY, metadata TEXT)")
        database.execute("REPLACE INTO run VALUES (1, ?)", (text,))
        database.commit()

    def allow_resumed_overwrite(self, database: sqlite3.Connection, metadata: RunMetadata) -> None:
        """Let a resumed run replace the layer that `commit` is about to write."""
        self._check_replaceable()
        self.overwrite = True
        self.store_checkpoint_metadata(database, metadata)

    def commit(self, batches: Iterable[Features], metadata: RunMetadata) -> None:
        """Write one or more batches of buildings to a staged file, and move them to the output."""
        with create_staging_directory(self._temporary_directory) as directory:
            staged = ResultLayer(directory / "new.gpkg", BUILDINGS)
            for features in batches:
                if not staged.path.exists():
                    staged.create(features, metadata)
                staged.append(features, metadata)
            staged.append(features.select_rows(slice(0)), replace(metadata, complete=True))
            geopackage.check_spatial_index(staged.path, BUILDINGS, self.path)
            # The earlier result may have been reviewed during the run.
            self._check_replaceable()
            if geopackage.list_writable_tables(self.path):
                copy_tables(staged.path, self.path, [BUILDINGS])
                ResultLayer(self.path, BUILDINGS).store_style(metadata, None)
            else:
                geopackage.move_database(staged.path, self.path)

    def _read_checkpoint_metadata(self) -> RunMetadata | None:
        if not self.checkpoint_path.exists():
            return None
        with geopackage.open_transaction(self.checkpoint_path) as database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'run'").fetchall():
                return None
            row = database.execute("SELECT metadata FROM run").fetchone()
        return upgrade_metadata(json.loads(row[0]), self.checkpoint_path) if row else None

    def _check_replaceable(self) -> None:
        if not ResultLayer(self.path, BUILDINGS).check_writable():
            return
        if not self.overwrite:
            raise OutputExistsError(self.path)
        if not self._policy.discard_review:
            check_no_user_data(self.path, BUILDINGS)
