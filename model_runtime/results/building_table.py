"""Reads a layer of buildings with the user's verdicts and outline edits."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.crs import CRS

from model_runtime.core.errors import InvalidResultError
from model_runtime.geo import frames
from model_runtime.geo.features import Column
from model_runtime.geo.shapes import Shapes, repair_shapes
from model_runtime.results.edit_log import ModelBuilding, read_edit_log
from model_runtime.results.layer import ResultLayer
from model_runtime.results.schema import ACCEPTED, BUILDING_FORMATS, REJECTED, REVIEW_FIELD


@dataclass(frozen=True)
class BuildingTable:
    """The features of `footprints` or `buildings`, as arrays (M,).

    Attributes:
        feature_ids: The primary keys, which are unique even after a split.
        outlines: Valid polygons. An edited one may be a multipolygon.
        class_names: The value of `change` or of `finding`.
        areas: The area in square metres, or 0 if it is unknown. That of an edited building is
            computed from its outline.
        reviews: `ACCEPTED`, `REJECTED` or the empty string. An edited building without a
            verdict is accepted.
        is_edited: Whether the user drew, reshaped, split, merged or reclassified the building.
        has_own_verdict: Whether `reviews` is the building's own, and not its tile's or empty.
        tile_rows: The row of each building's tile in a `ReviewedResult`, and otherwise -1.
        columns: Every stored field, as it is stored.
    """

    feature_ids: NDArray[np.int64]
    outlines: Shapes
    class_names: NDArray[Any]
    areas: NDArray[np.float64]
    reviews: NDArray[Any]
    is_edited: NDArray[np.bool_]
    has_own_verdict: NDArray[np.bool_]
    tile_rows: NDArray[np.intp]
    columns: dict[str, Column]

    def select_rows(self, rows: NDArray[np.bool_]) -> Self:
        """Return the buildings that a boolean mask (M,) selects."""
        names = (field.name for field in fields(self) if field.name != "columns")
        arrays = {name: getattr(self, name)[rows] for name in names}
        return type(self)(
            **arrays, columns={name: self.columns[name][rows] for name in self.columns}
        )

    def drop_rejected(self) -> Self:
        """Return the buildings that are accepted or have no verdict."""
        return self.select_rows(self.reviews != REJECTED)


class StoredBuildings(NamedTuple):
    """A layer's current features, and the model's version of those since edited or deleted."""

    table: BuildingTable
    superseded: list[ModelBuilding]


def read_buildings(
    layer: ResultLayer, crs: CRS | None, where: str | None = None
) -> StoredBuildings:
    """Read every feature that has an outline, including the rejected ones.

    Args:
        layer: A layer whose name is a key of `BUILDING_FORMATS`.
        crs: The layer's CRS, or None if its rasters have none.
        where: An SQL condition on the features to read.

    Raises:
        InvalidResultError: The layer lacks a required field.
    """
    building_format = BUILDING_FORMATS[layer.name]
    features = layer.read(where=where)
    columns = features.columns
    if missing_fields := set(building_format.required_fields) - columns.keys():
        raise InvalidResultError(
            f"The layer {layer.name} of {layer.path} lacks the field {min(missing_fields)}."
        )
    feature_ids = layer.read_feature_ids(where)
    outlines = shapely.from_wkb(features.geometries, on_invalid="fix")
    stored_classes = columns[building_format.class_field]
    class_names = stored_classes.filled(building_format.drawn_class)
    edit_log = read_edit_log(layer.path, layer.name)
    # Results from before the edit log have drawn features with null fields.
    is_edited = np.ma.getmaskarray(stored_classes).copy()
    if "tile_id" in columns:
        is_edited |= np.ma.getmaskarray(columns["tile_id"])
    for row in np.flatnonzero(np.isin(feature_ids, list(edit_log))):
        original = edit_log[feature_ids[row]]
        is_edited[row] = original != (outlines[row], class_names[row])
        if not is_edited[row]:
            del edit_log[feature_ids[row]]
    outlines[is_edited] = repair_shapes(outlines[is_edited])
    has_outline = shapely.area(outlines) > 0
    areas = columns["area_m2"].filled(0).astype(float)
    unit_area = 0 if crs else layer.require_metadata().local_unit_area or 0
    for row in np.flatnonzero(is_edited & has_outline):
        area = _compute_ground_area(outlines[row], crs) if crs else outlines[row].area * unit_area
        areas[row] = round(area, 1)
    reviews = np.full(len(outlines), "", object)
    reviews[is_edited] = ACCEPTED
    if REVIEW_FIELD in columns:
        verdicts = columns[REVIEW_FIELD].filled("")
        reviews = np.where(np.isin(verdicts, (ACCEPTED, REJECTED)), verdicts, reviews)
    tile_rows = np.full(len(outlines), -1, np.intp)
    table = BuildingTable(
        feature_ids,
        outlines,
        class_names,
        areas,
        reviews,
        is_edited,
        reviews != "",
        tile_rows,
        columns,
    )
    return StoredBuildings(table.select_rows(has_outline), list(filter(None, edit_log.values())))


class _UnitFrame(NamedTuple):
    """A frame of one pixel."""

    crs: CRS
    transform: Affine
    width: int = 1
    height: int = 1


def _compute_ground_area(outline: shapely.Geometry, crs: CRS) -> float:
    """Return the area in square metres, as that of a square of equal map area at the centroid."""
    origin = Affine.translation(outline.centroid.x, outline.centroid.y)
    frame = _UnitFrame(crs, origin @ Affine.scale(np.sqrt(outline.area)))
    width, height = frames.compute_ground_pixel_size(frame, (0, 0))
    return width * height
