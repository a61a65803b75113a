"""Features as columns, and their reading and writing in any vector format."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from model_runtime.core.columns import RecordColumns
from model_runtime.core.errors import OutputWriteError

Column = np.ma.MaskedArray[Any, Any]
"""Masked where the field is null."""


@dataclass(frozen=True)
class Features:
    """N vector features in columnar form.

    Attributes:
        crs: An authority code or WKT.
        geometries: Well-known binary, (N,).
        columns: The values (N,) of each field.
    """

    crs: str | None
    geometries: NDArray[Any]
    columns: dict[str, Column]
    geometry_type: str = "Polygon"

    @classmethod
    def from_columns(
        cls, records: RecordColumns, fields: dict[str, type], crs: str | None
    ) -> "Features":
        """Select the geometries of `records`, and the columns that `fields` maps to types."""
        columns = {
            name: create_column(records.columns[name], field_type)
            for name, field_type in fields.items()
        }
        return cls(crs, records.geometries, columns)

    @classmethod
    def read(cls, path: str | Path, layer: str | int, **options: Any) -> "Features":
        """Read a layer, by name or index. `options` go to `pyogrio.raw.read`."""
        meta, _, geometries, values = pyogrio.raw.read(path, layer=layer, **options)
        fields = zip(meta["fields"], meta["dtypes"], values, strict=True)
        columns = {name: _mask_nulls(column, dtype) for name, dtype, column in fields}
        return cls(meta["crs"], geometries, columns, meta["geometry_type"])

    def select_rows(self, rows: slice | NDArray[np.bool_]) -> "Features":
        """Return the features that a slice or a boolean mask (N,) selects."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, geometries=self.geometries[rows], columns=columns)

    def write(self, path: Path, layer: str, **options: Any) -> None:
        """Write a layer, or raise `OutputWriteError`. `options` go to pyogrio."""
        with translate_write_errors(path):
            pyogrio.raw.write(
                path,
                self.geometries,
                [column.data for column in self.columns.values()],
                list(self.columns),
                [np.ma.getmaskarray(column) for column in self.columns.values()],
                layer,
                geometry_type=self.geometry_type,
                crs=self.crs,
                **options,
            )


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise `OutputWriteError` for pyogrio's errors, and restore the warning filters on exit."""
    try:
        with warnings.catch_warnings():
            # The results of images without georeferencing have no CRS.
            warnings.filterwarnings("ignore", "'crs' was not provided")
            yield
    except (DataSourceError, DataLayerError) as error:
        raise OutputWriteError(f"The output {path} cannot be written: {error}") from error


def create_column(values: Iterable[Any], field_type: type) -> Column:
    """Return `values` as an array of `field_type` in which None is masked."""
    objects = np.fromiter(values, object)
    is_null = objects == None  # noqa: E711
    if field_type is date:
        return np.ma.array(objects.astype("datetime64[D]"), mask=is_null)
    objects[is_null] = field_type()
    typed = (
        np.fromiter(map(str, objects), object) if field_type is str else objects.astype(field_type)
    )
    return np.ma.array(typed, mask=is_null)


def _mask_nulls(values: NDArray[Any], dtype: str) -> Column:
    """Mask pyogrio's nulls, None, NaT or NaN, and restore integers that NaN turned into floats."""
    if values.dtype == object:
        return np.ma.array(values, mask=[value is None for value in values])
    if values.dtype.kind == "M":
        return np.ma.array(values, mask=np.isnat(values))
    if values.dtype.kind != "f":
        return np.ma.array(values)
    nulls = np.isnan(values)
    return np.ma.array(np.where(nulls, 0, values).astype(dtype), mask=nulls)
