"""The destination of a run: a GeoPackage, or another format that is converted from one."""

import logging
from pathlib import Path

from msgspec.structs import replace

from model_runtime.core.atomic import create_staging_directory
from model_runtime.core.columns import RecordColumns
from model_runtime.core.errors import HimecError, OutputExistsError
from model_runtime.core.io_options import OverwritePolicy
from model_runtime.core.records import Footprint
from model_runtime.geo import geopackage
from model_runtime.geo.features import Features
from model_runtime.geo.filesystem import check_replaceable
from model_runtime.geo.geopackage_tables import copy_tables
from model_runtime.geo.vector_files import (
    get_stored_field_name,
    is_geopackage,
    list_existing_files,
    replace_file,
)
from model_runtime.results.layer import ResultLayer
from model_runtime.results.metadata import RunMetadata
from model_runtime.results.ownership import check_no_user_data, is_result_file
from model_runtime.results.schema import FOOTPRINTS, TILES

logger = logging.getLogger(__name__)


class Output:
    """The layers that a run fills, and their move into the output at the end.

    Unless the output is a new GeoPackage, the layers are in `OUTPUT.partial.gpkg` until `commit`,
    so an unfinished run never harms earlier results or other layers.

    Args:
        path: The output file.
        temporary_directory: A directory on the output's file system.
        policy: What may be replaced.
        has_footprints: Whether the run produces footprints.

    Attributes:
        footprints_path: The final file of the footprints.
        resumed_metadata: The stored run that is to be continued, if any.
        overwrite: Whether `policy` or the resumed run allows replacing an earlier result.
        tiles: The layer that the run fills with tiles.
        footprints: The layer that the run fills with footprints, if any.

    Raises:
        NeedsOptionError: `policy` does not allow replacing what the output holds.
        ForeignOutputError: The output holds a user's data under a result's name.
    """

    def __init__(
        self,
        path: Path,
        temporary_directory: Path,
        policy: OverwritePolicy,
        *,
        has_footprints: bool,
    ) -> None:
        self.path = path
        self.footprints_path = path
        if not is_geopackage(path):
            self.footprints_path = path.with_stem(f"{path.stem}_{FOOTPRINTS}")
        self._temporary_directory = temporary_directory
        self._policy = policy
        self._has_footprints = has_footprints
        partial_path = path.with_name(f"{path.name}.partial.gpkg")
        partial_run = ResultLayer(partial_path, TILES).check_writable()
        stored_run = ResultLayer(path, TILES).check_writable() if is_geopackage(path) else None
        resumed_run = (partial_run or stored_run) if policy.resume else None
        if partial_run and not policy.resume:
            self._check_partial_replaceable(partial_path)
        self.resumed_metadata = resumed_run
        self.overwrite = policy.overwrite or bool(resumed_run and resumed_run.overwrite)
        is_in_place = resumed_run is not None and partial_run is None
        if not is_in_place:
            self._check_output_replaceable()
            is_in_place = (
                not partial_run
                and is_geopackage(path)
                and not geopackage.list_writable_tables(path)
            )
        self.tiles = ResultLayer(path if is_in_place else partial_path, TILES)
        self.footprints = ResultLayer(self.tiles.path, FOOTPRINTS) if has_footprints else None

    @property
    def writes_footprints(self) -> bool:
        """Whether `footprints_path` is written. A run without footprints empties earlier ones."""
        return self._has_footprints or self._has_stored_footprints()

    def create_layers(self, template: Features, metadata: RunMetadata) -> None:
        """Create the empty layers, the tiles like `template`. A new file appears with both."""
        path = self.tiles.path
        with create_staging_directory(self._temporary_directory) as directory:
            is_new_file = not geopackage.list_writable_tables(path)
            staged_path = directory / "new.gpkg" if is_new_file else path
            ResultLayer(staged_path, TILES).create(template, metadata)
            if self.footprints:
                create_footprint_layer(staged_path, template.crs, metadata)
            if is_new_file:
                # Only a new file stays in WAL mode, which disturbs programs that have it open.
                geopackage.set_wal_mode(staged_path, enabled=True)
                geopackage.move_database(staged_path, path)

    def disable_wal(self) -> None:
        """Leave a single file without a write-ahead log, which opens on read-only drives too."""
        if self.tiles.path.exists():
            geopackage.set_wal_mode(self.tiles.path, enabled=False)

    def commit(self) -> None:
        """Move the finished layers into the output, unless they are there already."""
        partial_path = self.tiles.path
        if partial_path == self.path:
            return
        # Files, or decisions on the earlier result, may have been added during the run.
        self._check_output_replaceable()
        metadata = self.tiles.require_metadata()
        no_tiles = self.tiles.read(max_features=1).select_rows(slice(0))
        # After a crash from here on, the resumed run must be allowed to replace its own files.
        self.tiles.append(no_tiles, replace(metadata, overwrite=True))
        destinations = {TILES: self.path}
        if self.writes_footprints:
            destinations[FOOTPRINTS] = self.footprints_path
            if not self.footprints:
                create_footprint_layer(partial_path, no_tiles.crs, metadata)
        logger.debug("Moving the layers %s into %s", list(destinations), self.path)
        if not is_geopackage(self.path):
            self._convert_layers(destinations)
        elif geopackage.list_writable_tables(self.path):
            self._copy_layers(list(destinations), metadata)
        else:
            geopackage.move_database(partial_path, self.path)
        geopackage.remove_database(partial_path)

    def _convert_layers(self, destinations: dict[str, Path]) -> None:
        paths = destinations.values()
        check_replaceable(file for path in paths for file in list_existing_files(path))
        for layer_name, path in destinations.items():
            features = ResultLayer(self.tiles.path, layer_name).read()
            columns = {
                get_stored_field_name(name, path): column
                for name, column in features.columns.items()
            }
            features = Features(features.crs, features.geometries, columns, features.geometry_type)
            replace_file(features, path, layer_name, self._temporary_directory)

    def _copy_layers(self, layer_names: list[str], metadata: RunMetadata) -> None:
        layers = [ResultLayer(self.path, layer_name) for layer_name in layer_names]
        previous_runs = [layer.check_writable() for layer in layers]
        for layer_name in layer_names:
            geopackage.check_spatial_index(self.tiles.path, layer_name, self.path)
        with geopackage.enable_wal(self.path):
            copy_tables(self.tiles.path, self.path, layer_names)
            for layer, previous_run in zip(layers, previous_runs, strict=True):
                layer.store_style(metadata, previous_run)
        # A killed run may have left the file in WAL mode.
        geopackage.set_wal_mode(self.path, enabled=False)

    def _check_partial_replaceable(self, partial_path: Path) -> None:
        if not self._policy.overwrite:
            raise OutputExistsError(partial_path, unfinished=True)
        self._check_user_data(partial_path, TILES)
        if ResultLayer(partial_path, FOOTPRINTS).check_writable():
            self._check_user_data(partial_path, FOOTPRINTS)

    def _check_output_replaceable(self) -> None:
        if is_geopackage(self.path):
            stored_run = ResultLayer(self.path, TILES).check_writable()
            has_tiles = stored_run is not None
        else:
            stored_run = None
            has_tiles = is_result_file(self.path, TILES)
        existing_layers = {TILES: self.path} if has_tiles else {}
        if self._has_stored_footprints():
            existing_layers[FOOTPRINTS] = self.footprints_path
        for layer_name, path in existing_layers.items():
            if not self.overwrite:
                is_unfinished = stored_run is not None and not stored_run.complete
                raise OutputExistsError(path, unfinished=is_unfinished)
            self._check_user_data(path, layer_name)

    def _check_user_data(self, path: Path, layer_name: str) -> None:
        if not self._policy.discard_review:
            check_no_user_data(path, layer_name)

    def _has_stored_footprints(self) -> bool:
        try:
            if is_geopackage(self.path):
                return ResultLayer(self.path, FOOTPRINTS).check_writable() is not None
            return is_result_file(self.footprints_path, FOOTPRINTS)
        except HimecError:
            # A user's data under the footprints' name matters only to a run that writes them.
            if self._has_footprints:
                raise
            return False


def create_footprint_layer(path: Path, crs: str | None, metadata: RunMetadata) -> None:
    """Replace the footprints of the GeoPackage at `path` with an empty layer."""
    no_footprints = RecordColumns.create_empty(Footprint)
    template = Features.from_columns(no_footprints, metadata.footprint_fields, crs)
    ResultLayer(path, FOOTPRINTS).create(template, metadata)
