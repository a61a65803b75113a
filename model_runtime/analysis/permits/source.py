"""Loads permits from a table file or a vector source."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from model_runtime.analysis.building_result import BuildingResult
from model_runtime.analysis.permits.options import PermitOptions
from model_runtime.analysis.permits.table import TABLE_FILE_NAME, Table, read_table
from model_runtime.core.errors import InvalidPermitsError
from model_runtime.geo.attributes import LayerStream
from model_runtime.geo.shapes import Shapes

SEARCH_MARGIN = 1.0
"""Permits are kept within this fraction of the result's perimeter around it."""

LINE_TYPES = (shapely.GeometryType.LINESTRING, shapely.GeometryType.MULTILINESTRING)


class Permits(NamedTuple):
    """N permits.

    Attributes:
        table: Their fields.
        shapes: Their geometries (N,) in the result's CRS, or None if they are joined by key.
        unlocated_count: The number of permits that were left out for lack of a geometry.
    """

    table: Table
    shapes: Shapes | None = None
    unlocated_count: int = 0


def load_permits(result: BuildingResult, options: PermitOptions) -> Permits:
    """Read a table whole, or the points and polygons around `result`.

    Raises:
        InvalidPermitsError: There are no permits, they are lines, or none is near the result.
    """
    source = str(options.permits)
    if TABLE_FILE_NAME.fullmatch(source):
        permits = Permits(read_table(Path(source), options.permits_layer, options.permit_key))
    else:
        stream = LayerStream(
            source, options.permits_layer, "permits", options.permits_name, allow_tables=True
        )
        permits = _read_layer(stream, result, by_key=bool(options.permit_key))
    if not permits.table.row_numbers:
        problem = "has no rows" if permits.shapes is None else f"has no permit near {result.path}"
        raise InvalidPermitsError(f"{permits.table.name} {problem}.")
    return permits


def _read_layer(stream: LayerStream, result: BuildingResult, *, by_key: bool) -> Permits:
    is_spatial = stream.has_geometry and not by_key
    field_indices = {name: stream.names.index(name) for name in stream.names}
    columns: dict[str, list[Any]] = {name: [] for name in field_indices}
    row_numbers: list[int] = []
    shapes: list[shapely.Geometry] = []
    unlocated_count = 0
    first_number = 1
    for batch in stream.iter_batches():
        rows = np.arange(len(batch.features.geometries))
        if is_spatial:
            originals = shapely.from_wkb(batch.features.geometries, on_invalid="fix")
            if np.isin(shapely.get_type_id(originals), LINE_TYPES).any():
                raise InvalidPermitsError(
                    f"{stream.name} has lines, but permits must be points, polygons or a table."
                )
            unlocated_count += int(np.sum(shapely.get_num_coordinates(originals) == 0))
            subject = f"The layer of permits {stream.name}"
            located = result.locate_shapes(batch.features, subject, SEARCH_MARGIN)[0]
            rows = rows[shapely.get_num_coordinates(located) > 0]
            shapes.extend(located[rows])
        for name, field_index in field_indices.items():
            values = batch.read_values(field_index)
            columns[name] += [None if values[row] == "" else values[row] for row in rows]
        row_numbers += (first_number + rows).tolist()
        first_number += len(batch.features.geometries)
    table = Table(stream.name, columns, row_numbers)
    return Permits(table, np.array(shapes, object) if is_spatial else None, unlocated_count)
