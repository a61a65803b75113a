"""Streams a user's register from any vector source, as valid polygons in the grid's CRS."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nanoarrow
import numpy as np
import pyogrio
import shapely
from rasterio.crs import CRS

from model_runtime.core.errors import GeoreferencingError, InvalidVectorError
from model_runtime.core.resources import load_pattern
from model_runtime.geo import frames
from model_runtime.geo.features import Features
from model_runtime.geo.paths import redact_source, resolve_zip_source
from model_runtime.geo.shapes import Shapes, repair_shapes
from model_runtime.geo.vector_files import select_layer, translate_read_errors

BATCH_SIZE = 20_000
_ROLE = "register"
_POLYGON_LAYER_TYPE = re.compile("Polygon|Unknown|Collection")
_UNDEFINED_CRS = re.compile(r'^\w+\["Undefined ')


@dataclass(frozen=True)
class RegisterInput:
    """A layer of known buildings.

    Attributes:
        path: Any vector source that GDAL opens.
        layer: The layer's name, if the source has several.
        id_field: The field that identifies a building. The default is the first one with a usual
            name, such as `id` or `building_id`, and otherwise the feature id.
        name: The name in messages, in place of `path`.
    """

    path: str | Path
    layer: str | None = None
    id_field: str | None = None
    name: str | None = None


class RegisterReader:
    """Validates a register's layer, and reads it in one sequential pass.

    Attributes:
        name: The register's name in messages, without credentials.
        skipped_count: The number of features read so far that have no polygon.

    Raises:
        InvalidVectorError: The layer is unreadable, is not of polygons, or lacks `id_field`.
        GeoreferencingError: The layer has no CRS.
    """

    def __init__(self, register: RegisterInput) -> None:
        self.name = register.name or redact_source(register.path)
        self.skipped_count = 0
        self._source = resolve_zip_source(register.path, register.layer, _ROLE)
        with translate_read_errors(self._source, register.layer, _ROLE):
            self._layer = select_layer(self._source, register.layer, _ROLE, allow_tables=True)
            info = pyogrio.read_info(self._source, layer=self._layer)
        if not _POLYGON_LAYER_TYPE.search(info["geometry_type"] or ""):
            raise self._create_geometry_error()
        if not info["crs"] or _UNDEFINED_CRS.match(info["crs"]):
            raise GeoreferencingError(f"The register {self.name} has no CRS; assign one to it.")
        self._crs = CRS.from_user_input(info["crs"])
        self._id_columns = self._select_id_columns(register.id_field, info)

    def iterate_batches(self, crs: CRS | None) -> Iterator[tuple[Shapes, list[str | None]]]:
        """Yield polygons (N,) in `crs`, and their ids. Each part of a feature is one building.

        A polygon outside the domain of `crs` is None.

        Raises:
            InvalidVectorError: No feature has a polygon, or the source is damaged.
        """
        polygon_count = 0
        for feature_ids, ids, geometries in self._iterate_columns():
            polygons, rows = _extract_polygons(self._parse_geometries(geometries, feature_ids))
            polygon_count += len(polygons)
            self.skipped_count += len(geometries) - len(np.unique(rows))
            yield _reproject_polygons(polygons, self._crs, crs), [_format_id(ids[i]) for i in rows]
        if not polygon_count:
            raise self._create_geometry_error()

    def _create_geometry_error(self) -> InvalidVectorError:
        return InvalidVectorError(
            f"The register {self.name} has no polygons; use a layer of building outlines."
        )

    def _select_id_columns(self, id_field: str | None, info: dict[str, Any]) -> list[str]:
        """Return the id's field as a list of one, or an empty list for the feature id."""
        names = list(info["fields"])
        if not id_field:
            return list(filter(load_pattern("building_id").fullmatch, names))[:1]
        matches = [name for name in names if name.lower() == id_field.lower()]
        if not matches and id_field.lower() != info["fid_column"].lower():
            raise InvalidVectorError(
                f"The register {self.name} has no field '{id_field}'; "
                f"its fields are {', '.join(names) or 'none'}."
            )
        return matches[:1]

    def _iterate_columns(self) -> Iterator[tuple[list[int], list[Any], list[bytes | None]]]:
        """Yield each batch's feature ids, building ids and WKB."""
        options = {"columns": self._id_columns, "return_fids": True, "batch_size": BATCH_SIZE}
        try:
            with pyogrio.raw.open_arrow(self._source, self._layer, **options) as (_, stream):
                for batch in nanoarrow.c_array_stream(stream):
                    *ids, geometries = map(_convert_to_list, batch.children)
                    yield ids[0], ids[-1], geometries
        except UnicodeDecodeError as error:
            raise InvalidVectorError(
                f"The ids of the register {self.name} are not UTF-8; save it as UTF-8, or name a "
                "shapefile's encoding in a .cpg file beside it."
            ) from error
        except RuntimeError as error:
            raise InvalidVectorError(f"The register {self.name} is damaged.") from error

    def _parse_geometries(self, geometries: list[bytes | None], feature_ids: list[int]) -> Shapes:
        with suppress(NotImplementedError):
            return np.asarray(shapely.from_wkb(geometries, on_invalid="fix"))
        # Shapely rejects arcs, and pyogrio linearizes them only outside its Arrow interface.
        features = Features.read(self._source, self._layer, fids=feature_ids, columns=[])
        return np.asarray(shapely.from_wkb(features.geometries, on_invalid="fix"))


def _convert_to_list(array: Any) -> list[Any]:
    with warnings.catch_warnings(action="ignore"):
        # nanoarrow warns that it converts the geometries' extension type as plain bytes.
        return list(nanoarrow.Array(array).iter_py())


def _format_id(value: object) -> str | None:
    # Shapefiles and spreadsheets store long integers as floats.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None else str(value)


def _extract_polygons(shapes: Shapes) -> tuple[Shapes, Any]:
    """Return the valid two-dimensional polygons (P,) in `shapes`, and the row (P,) of each."""
    parts = shapely.force_2d(shapes)
    is_invalid = ~shapely.is_valid(parts)
    parts[is_invalid] = repair_shapes(parts[is_invalid])
    rows = np.arange(len(parts))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, parents = shapely.get_parts(parts, return_index=True)
        rows = rows[parents]
    has_area = shapely.area(parts) > 0
    return parts[has_area], rows[has_area]


def _reproject_polygons(polygons: Shapes, source: CRS, target: CRS | None) -> Shapes:
    """Reproject `polygons`, with None for each that fails. Bisection isolates the failures."""
    try:
        return np.asarray(frames.reproject_shapes(polygons, source, target))
    except frames.ProjectionError:
        if len(polygons) == 1:
            return np.array([None])
    halves = np.array_split(polygons, 2)
    return np.concatenate([_reproject_polygons(half, source, target) for half in halves])
