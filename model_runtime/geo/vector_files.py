"""Reads a layer of a user's vector file, and replaces vector outputs atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import nanoarrow
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from model_runtime.core.atomic import create_staging_directory
from model_runtime.core.errors import (
    InvalidOutputError,
    InvalidVectorError,
    OutputWriteError,
)
from model_runtime.geo import geopackage
from model_runtime.geo.features import Features
from model_runtime.geo.filesystem import check_replaceable
from model_runtime.geo.geopackage_tables import copy_tables
from model_runtime.geo.paths import check_vector_path, redact_source

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".fgb": "FlatGeobuf", ".shp": "ESRI Shapefile"}
SHAPEFILE_NAME_LENGTH = 10
SHAPEFILE_SUFFIXES = (".shp", ".shx", ".dbf", ".cpg", ".prj")
# Other programs' indexes and CRS notes, which would be wrong for a new shapefile.
SHAPEFILE_SIDECAR_SUFFIXES = (".prj", ".qix", ".qpj", ".sbn", ".sbx")


class StreamedFeatures(Protocol):
    """Features that are written without being held in memory."""

    crs: str | None
    feature_count: int

    def write(self, path: Path, layer: str, **options: Any) -> None:
        """See `Features.write`."""


def read_layer(path: str | Path, layer: str | None, role: str, **options: Any) -> Features:
    """Read one layer of a vector source.

    Args:
        path: The source.
        layer: The layer's name, or None if the source has only one with geometries.
        role: Names the source and its layer option in error messages, such as "mask".
        options: Passed to `pyogrio.raw.read`.

    Raises:
        InvalidVectorError: The source is unreadable, or the layer is missing or ambiguous.
    """
    with translate_read_errors(path, layer, role):
        return Features.read(path, select_layer(path, layer, role), **options)


def select_layer(
    path: str | Path, layer: str | None, role: str, *, allow_tables: bool = False
) -> str:
    """Return `layer`, or else the source's only layer with geometries. See `read_layer`.

    With `allow_tables`, a source without geometries gives its only table.
    """
    name = redact_source(path)
    if Path(name).is_file():
        check_vector_path(Path(name))
    all_layers = pyogrio.list_layers(path)
    layers = [layer_name for layer_name, geometry_type in all_layers if geometry_type]
    if allow_tables and not layers:
        layers = list(all_layers[:, 0])
    if not layer and len(layers) != 1:
        listed = ", ".join(layers) or "none"
        raise InvalidVectorError(
            f"Choose one of the layers of {name} ({listed}) with --{role}-layer."
        )
    return layer or str(layers[0])


@contextmanager
def translate_read_errors(path: str | Path, layer: str | None, role: str) -> Iterator[None]:
    """Raise `InvalidVectorError` in place of pyogrio's errors. See `read_layer`."""
    name = redact_source(path)
    try:
        yield
    except DataSourceError as error:
        raise InvalidVectorError(
            f"The {role} file {name} is missing, or is not a vector file."
        ) from error
    except DataLayerError as error:
        raise InvalidVectorError(f"The {role} file {name} has no layer '{layer or ''}'.") from error


def is_geopackage(path: Path) -> bool:
    """Return whether the suffix of `path` is .gpkg, in any case."""
    return path.suffix.lower() == ".gpkg"


def get_stored_field_name(name: str, path: Path) -> str:
    """Return `name` as the format of `path` stores it: a shapefile truncates field names."""
    return name[:SHAPEFILE_NAME_LENGTH] if path.suffix.lower() == ".shp" else name


def check_output(path: Path, suffixes: tuple[str, ...] = tuple(DRIVERS)) -> None:
    """Raise `InvalidOutputError` unless `path` is writable and ends in one of `suffixes`."""
    if path.suffix.lower() not in suffixes:
        raise InvalidOutputError(f"The output {path} must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise InvalidOutputError(f"The output {path} is a directory.")
    if not path.parent.is_dir():
        raise InvalidOutputError(f"The output directory {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise InvalidOutputError(f"The output directory {path.parent} is read-only.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InvalidOutputError(f"The output {path} is read-only.")
    if path.suffix.lower() in DRIVERS:
        check_vector_path(path)


def list_existing_files(path: Path) -> list[Path]:
    """Return the files that writing to `path` would replace."""
    parts = [path]
    if path.suffix.lower() == ".shp":
        parts += map(path.with_suffix, SHAPEFILE_SUFFIXES)
    return [part for part in parts if part.exists()]


def replace_file(
    features: Features | StreamedFeatures,
    path: Path,
    layer: str,
    scratch_directory: Path,
    **layer_options: str,
) -> None:
    """Replace a single-layer file, or one table of a GeoPackage. A failure keeps the earlier one.

    Args:
        features: What to write. GeoJSON is reprojected to WGS 84, as RFC 7946 requires.
        path: The output, whose suffix selects the format.
        layer: The layer's name.
        scratch_directory: Where the layer is staged, on the file system of `path`.
        layer_options: GDAL's layer creation options.

    Raises:
        OutputLockedError: Another program has the output open.
        OutputWriteError: The output cannot be written in full.
    """
    driver = DRIVERS[path.suffix.lower()]
    if driver == "GeoJSON" and features.crs:
        layer_options["RFC7946"] = "YES"
    options = geopackage.WRITE_OPTIONS if is_geopackage(path) else {"driver": driver}
    with create_staging_directory(scratch_directory) as directory:
        staged = directory / path.name
        features.write(staged, layer, layer_options=layer_options, **options)
        if driver == "ESRI Shapefile":
            # GDAL writes the suffixes in lower case.
            staged = staged.with_suffix(".shp")
        count = (
            len(features.geometries) if isinstance(features, Features) else features.feature_count
        )
        _check_feature_count(staged, count, path)
        if not is_geopackage(path):
            _move_with_sidecars(staged, path)
            return
        geopackage.check_spatial_index(staged, layer, path)
        if geopackage.list_writable_tables(path):
            copy_tables(staged, path, [layer])
        else:
            geopackage.remove_database(path)
            staged.replace(path)


def _check_feature_count(staged: Path, expected_count: int, output: Path) -> None:
    """Read the file back, since GDAL reports no failure of the writes that it makes on closing."""
    # pyogrio's and nanoarrow's errors are all of this type.
    with suppress(RuntimeError), pyogrio.raw.open_arrow(staged, return_fids=True) as (_, stream):
        if sum(map(len, nanoarrow.c_array_stream(stream))) == expected_count:
            return
    raise OutputWriteError(f"The output {output} cannot be written; is the disk full?")


def _move_with_sidecars(staged: Path, path: Path) -> None:
    """Move `staged` and its sidecar files to `path`, and then delete obsolete sidecar files."""
    targets = {part: path.with_name(part.name) for part in staged.parent.iterdir()} | {staged: path}
    obsolete = set()
    if path.suffix.lower() == ".shp":
        obsolete = set(map(path.with_suffix, SHAPEFILE_SIDECAR_SUFFIXES)) - set(targets.values())
    check_replaceable(filter(Path.exists, [*targets.values(), *obsolete]))
    for part, target in targets.items():
        part.replace(target)
    for part in obsolete:
        part.unlink(missing_ok=True)
