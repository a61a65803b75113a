"""Streams a layer's attributes as Arrow arrays, which hold every OGR field type and its nulls."""

import json
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import nanoarrow
import numpy as np
import pyogrio
from nanoarrow.ipc import StreamWriter
from numpy.typing import NDArray

from model_runtime.core.errors import InvalidOutputError, InvalidVectorError, OutputWriteError
from model_runtime.geo.features import Column, Features, translate_write_errors
from model_runtime.geo.paths import redact_source, resolve_zip_source
from model_runtime.geo.vector_files import select_layer, translate_read_errors

ArrowArray = Any
"""A `nanoarrow` C array."""

BATCH_SIZE = 10_000
# Must differ from every field name. No format stores it.
ARROW_GEOMETRY_NAME = "himec_arrow_geometry_column"
STAGED_KEY_NAME = "himec_staged_fid"
"""The primary key of a layer that the plugin has copied, which is not one of the user's fields."""

SHAPEFILE_MAX_TEXT_BYTES = 254
FIRST_CURVE_WKB_TYPE = 8


class AttributeBatch(NamedTuple):
    """N consecutive features of a layer.

    Attributes:
        features: Their geometries, without columns.
        arrays: The values (N,) of each of `LayerStream.names`.
    """

    features: Features
    arrays: list[ArrowArray]

    def read_values(self, field_index: int) -> list[Any]:
        """Return one field's values as Python objects."""
        return list(nanoarrow.Array(self.arrays[field_index]).iter_py())


class LayerStream:
    """A layer that is read in batches, any number of times.

    Text without a declared encoding is UTF-8, as in QGIS.

    Args:
        source: A vector source.
        layer: The layer's name, or None if the source has only one with geometries.
        role: Names the source and its layer option in error messages, such as "zones".
        name: The source's name in error messages, if it is a temporary copy.
        allow_tables: Whether the layer may have no geometries.

    Attributes:
        names: The fields, including the primary key or GeoJSON `id` members. Names may repeat.
        has_fid_key: Whether the layer's primary key is named "fid".

    Raises:
        InvalidVectorError: The source is unreadable, or its text is not valid UTF-8.
    """

    def __init__(
        self,
        source: str | Path,
        layer: str | None,
        role: str,
        name: str | None = None,
        *,
        allow_tables: bool = False,
    ) -> None:
        self.name = name or redact_source(source)
        self._source = resolve_zip_source(source, layer, role)
        with self._translate_errors(), translate_read_errors(self._source, layer, role):
            self._layer = select_layer(self._source, layer, role, allow_tables=allow_tables)
            info = pyogrio.read_info(self._source, layer=self._layer)
        self.crs: str | None = info["crs"]
        self.has_geometry = info["geometry_type"] is not None
        self.names: list[str] = list(info["fields"])
        self._field_count = len(self.names)
        self._geojson_ids = read_geojson_ids(self._source, self._layer)
        key_name = info["fid_column"]
        if info["driver"].startswith("GeoJSON") and self._has_explicit_fids():
            # The `id` members of a remote or zipped file are known only as FIDs.
            key_name = "id"
        is_new_name = key_name not in (None, "", STAGED_KEY_NAME, *self.names)
        self._has_key = is_new_name and not self._geojson_ids
        self.has_fid_key = self._has_key and key_name == "fid"
        if self._geojson_ids:
            self.names.append("id")
        elif self._has_key:
            self.names.insert(0, key_name)

    def iter_batches(self) -> Iterator[AttributeBatch]:
        """Yield the features in stored order, at most `BATCH_SIZE` at a time."""
        ids = self._geojson_ids
        id_type = nanoarrow.int64() if int in map(type, ids) else nanoarrow.string()
        options = {"return_fids": True, "datetime_as_string": True, "batch_size": BATCH_SIZE}
        start = 0
        with (
            self._translate_errors(),
            pyogrio.raw.open_arrow(self._source, self._layer, **options) as (_, stream),
        ):
            for batch in nanoarrow.c_array_stream(stream):
                fids, *children = batch.children
                arrays = list(map(_drop_dictionary, children[: self._field_count]))
                for array in arrays:
                    _read_strings(array)
                if ids:
                    arrays.append(nanoarrow.c_array(ids[start : start + len(batch)], id_type))
                elif self._has_key:
                    arrays.insert(0, fids)
                start += len(batch)
                geometries = np.full(len(batch), None, object)
                if self.has_geometry:
                    geometries[:] = nanoarrow.Array(
                        _drop_metadata(children[self._field_count])
                    ).to_pylist()
                    self._linearize_curves(geometries, fids)
                yield AttributeBatch(Features(self.crs, geometries, {}), arrays)

    def _linearize_curves(self, geometries: NDArray[Any], fids: ArrowArray) -> None:
        """Replace curved geometries, which shapely cannot read, in place."""
        is_curved = np.array([bool(wkb) and _is_curved(wkb) for wkb in geometries], bool)
        if is_curved.any():
            curve_ids = np.array(nanoarrow.Array(fids).to_pylist())[is_curved]
            curves = Features.read(self._source, self._layer, columns=[], fids=curve_ids)
            geometries[is_curved] = curves.geometries

    def _has_explicit_fids(self) -> bool:
        """Return whether the FIDs differ from the row numbers that GDAL generates."""
        fids = pyogrio.raw.read(self._source, layer=self._layer, columns=[], return_fids=True)[1]
        return not np.array_equal(fids, np.arange(len(fids)))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:
            raise InvalidVectorError(
                f"{self.name} has text that is not UTF-8. Save the file as UTF-8, or name a "
                "shapefile's encoding, such as CP1252, in a .cpg file beside it."
            ) from error
        except RuntimeError as error:
            # pyogrio's and nanoarrow's errors are all of this type.
            raise InvalidVectorError(f"{self.name} is damaged, and cannot be read.") from error


class FeatureSpool:
    """Features in a temporary Arrow IPC file, from which an output is written in flat memory.

    Args:
        path: The temporary file.
        names: The unique name of each field.
        crs: The CRS of the geometries.
        batches: At least one batch, with an array for each of `names`.
    """

    def __init__(
        self, path: Path, names: list[str], crs: str | None, batches: Iterable[AttributeBatch]
    ) -> None:
        self.names = names
        self.crs = crs
        self.feature_count = 0
        self.has_null_geometry = False
        self._path = path
        # GDAL takes an array named exactly OGC_FID for the feature ID, and drops its values.
        arrow_names = [name.lower() if name == "OGC_FID" else name for name in names]
        arrow_names.append(ARROW_GEOMETRY_NAME)
        with (
            _translate_spool_errors(path, OSError),
            path.open("wb") as file,
            StreamWriter.from_writable(file) as writer,
        ):
            for features, arrays in batches:
                geometries = list(features.geometries)
                children = [*arrays, nanoarrow.c_array(geometries, nanoarrow.binary())]
                schemas = dict(zip(arrow_names, (child.schema for child in children), strict=True))
                batch = nanoarrow.c_array_from_buffers(
                    nanoarrow.struct(schemas), len(geometries), [None], children=children
                )
                # nanoarrow wraps the file's OSError.
                with _translate_spool_errors(path, RuntimeError):
                    writer.write_array(batch)
                self.feature_count += len(geometries)
                self.has_null_geometry |= None in geometries

    def write(self, path: Path, layer: str, **options: Any) -> None:
        """See `Features.write`."""
        with translate_write_errors(path), nanoarrow.ArrayStream.from_path(self._path) as stream:
            warnings.filterwarnings("ignore", ".* as String field")
            # A shapefile's polygons may be single or multiple, which other formats tell apart.
            pyogrio.raw.write_arrow(
                stream,
                path,
                layer,
                geometry_name=ARROW_GEOMETRY_NAME,
                geometry_type="Unknown",
                crs=self.crs,
                **options,
            )

    def iter_rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield each feature's values, without its geometry."""
        with nanoarrow.ArrayStream.from_path(self._path) as stream:
            for batch in nanoarrow.c_array_stream(stream):
                arrays = list(batch.children)[:-1]
                yield from zip(*(nanoarrow.Array(array).iter_py() for array in arrays), strict=True)


@contextmanager
def _translate_spool_errors(path: Path, error_type: type[Exception]) -> Iterator[None]:
    try:
        yield
    except error_type as error:
        raise OutputWriteError(f"{path} cannot be written; is the disk full?") from error


def read_geojson_ids(source: str | Path, layer: str | None = None) -> list[int | str | None]:
    """Return each GeoJSON feature's `id` member, or [] if GDAL has them as a field or none exist.

    GDAL turns integer members into FIDs, which cannot be told from the FIDs that it generates.
    The values are all integers or all strings, apart from nulls.

    Raises:
        InvalidVectorError: If the file is invalid JSON, or has features that GDAL skips.
    """
    if not Path(source).is_file() or Path(source).suffix.lower() not in (".geojson", ".json"):
        return []
    info = pyogrio.read_info(source, layer=layer)
    if info["driver"] != "GeoJSON":
        return []
    try:
        document = json.loads(Path(source).read_bytes())
    except ValueError as error:
        raise InvalidVectorError(f"{source} is not valid JSON: {error}.") from error
    features = document.get("features", [document])
    if len(features) != info["features"]:
        raise InvalidVectorError(
            f'{source} has features whose "type" is not "Feature"; correct them.'
        )
    ids = [feature.get("id") for feature in features]
    if not all(isinstance(value, int | None) for value in ids):
        ids = [None if value is None else str(value) for value in ids]
    stored = pyogrio.raw.read(source, layer=layer, columns=["id"], read_geometry=False)[3]
    is_field = any(column.tolist() == ids for column in stored)
    return [] if is_field or set(ids) <= {None} else ids


def map_fids_to_geojson_ids(path: str) -> list[tuple[int, int | str | None]]:
    """Return (FID, `id` member) pairs, or [] where `read_geojson_ids` does."""
    if not (ids := read_geojson_ids(path)):
        return []
    fids = pyogrio.raw.read(path, columns=[], return_fids=True)[1]
    return list(zip(fids.tolist(), ids, strict=True))


def check_shapefile_limits(attributes: dict[str, ArrowArray]) -> None:
    """Raise `InvalidOutputError` for a field whose values a shapefile would drop or truncate."""
    for name, array in attributes.items():
        max_bytes = max((len(text.encode()) for text in _read_strings(array) if text), default=0)
        if array.schema.format == "z" or max_bytes > SHAPEFILE_MAX_TEXT_BYTES:
            raise InvalidOutputError(
                f"A shapefile cannot hold the field '{name}', which is binary or has text of over "
                f"{SHAPEFILE_MAX_TEXT_BYTES} bytes; use a .gpkg output."
            )


def _is_curved(wkb: bytes) -> bool:
    """Return whether an ISO WKB geometry has a type after the seven linear ones."""
    (wkb_type,) = struct.unpack_from("<I" if wkb[0] else ">I", wkb, 1)
    return bool(wkb_type % 1000 >= FIRST_CURVE_WKB_TYPE)


def _drop_metadata(array: ArrowArray) -> ArrowArray:
    """Return the storage of a flat array, without an extension type or a dictionary."""
    schema = array.schema.modify(metadata={}, dictionary=False)
    buffers = [buffer if buffer.size_bytes else None for buffer in array.view().buffers]
    return nanoarrow.c_array_from_buffers(schema, len(array), buffers, offset=array.offset)


def _drop_dictionary(array: ArrowArray) -> ArrowArray:
    """Return the codes of a field with a coded domain, since nanoarrow cannot spool its labels."""
    return array if array.schema.dictionary is None else _drop_metadata(array)


def _read_strings(array: ArrowArray) -> list[str | None]:
    """Decode a plain string array. Any other type gives []."""
    is_text = nanoarrow.Schema(array.schema).type == nanoarrow.Type.STRING
    return list(nanoarrow.Array(array).iter_py()) if is_text else []


def convert_column(column: Column) -> ArrowArray:
    """Return a column of text, 32-bit integers or floats as an Arrow array."""
    arrow_types = {np.dtype(object): nanoarrow.string(), np.dtype(np.int32): nanoarrow.int32()}
    return nanoarrow.c_array(column.tolist(), arrow_types.get(column.dtype, nanoarrow.float64()))
