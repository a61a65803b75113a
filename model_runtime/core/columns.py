"""Records in columnar form, as they travel from the workers to the writer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

Objects = NDArray[np.object_]


@dataclass(frozen=True)
class RecordColumns:
    """N records of one dataclass that has the fields `geometry` and `tile_id`.

    Attributes:
        record_type: The dataclass.
        geometries: Well-known binary, (N,).
        columns: The Python values (N,) of every other field.
    """

    record_type: type
    geometries: Objects
    columns: Mapping[str, Objects]

    @classmethod
    def from_values(
        cls, record_type: type, shapes: Objects, values: Mapping[str, Iterable[Any]]
    ) -> Self:
        """Create columns from geometries (N,), and N values for each field without a default."""
        columns = {name: np.fromiter(column, object) for name, column in values.items()}
        for field in fields(record_type):
            if field.name not in columns and field.default is not MISSING:
                columns[field.name] = np.empty(len(shapes), object)
                columns[field.name].fill(field.default)
        return cls(record_type, shapely.to_wkb(shapes), columns)

    @classmethod
    def create_empty(cls, record_type: type) -> Self:
        """Return the columns of no records."""
        names = [field.name for field in fields(record_type) if field.name != "geometry"]
        empty = np.empty(0, object)
        return cls(record_type, empty, dict.fromkeys(names, empty))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more sets of columns of one record type."""
        first = parts[0]
        if len(parts) == 1:
            return first
        columns = {
            name: np.concatenate([part.columns[name] for part in parts]) for name in first.columns
        }
        return cls(first.record_type, np.concatenate([part.geometries for part in parts]), columns)

    def __len__(self) -> int:
        return len(self.geometries)

    @property
    def tile_ids(self) -> NDArray[np.int64]:
        """The column `tile_id`."""
        return self.columns["tile_id"].astype(np.int64)

    def select_rows(self, rows: slice | NDArray[Any]) -> Self:
        """Return the records that a slice, a boolean mask (N,) or an array of indices selects."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        return type(self)(self.record_type, self.geometries[rows], columns)

    def to_records(self) -> list[Any]:
        """Return one instance of `record_type` for each row."""
        names = ("geometry", *self.columns)
        rows = zip(shapely.from_wkb(self.geometries), *self.columns.values(), strict=True)
        return [self.record_type(**dict(zip(names, row, strict=True))) for row in rows]
