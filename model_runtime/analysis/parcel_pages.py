"""Builds the atlas's coverage layer: each changed parcel's text, frame and images."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.crs import CRS

from model_runtime.analysis.building_result import BuildingResult
from model_runtime.analysis.image_dates import check_no_pair_dates
from model_runtime.analysis.permits.check import encode_multipolygons
from model_runtime.analysis.permits.options import PermitOptions
from model_runtime.analysis.permits.verdicts import PermitCheck
from model_runtime.analysis.tile_images import ROLES, StoredRasterReader, View, get_tile_shift
from model_runtime.core.errors import InvalidResultError
from model_runtime.core.formatting import format_count
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.features import Features, create_column

MIN_FRAME_METRES = 60
MAX_PARCEL_FRAME_METRES = 300
"""The frame of a larger parcel shows only its changed buildings."""

FRAME_MARGIN = 1.25
MAX_IMAGE_SIZE = 3 * TILE_SIZE
MAX_LISTED_BUILDINGS = 16
MAX_LINE_LENGTH = 150
PAGE_FIELDS: dict[str, type] = {
    "page": int,
    **dict.fromkeys(("parcel", "title", "before_label", "after_label"), str),
    **dict.fromkeys(("totals", "permit", "details", "method"), str),
    **dict.fromkeys(("x", "y", "size"), float),
}


@dataclass(frozen=True)
class ChangedParcel:
    """A zone with at least one changed building. In a series, its buildings of one interval.

    Attributes:
        label: Its id.
        shape: Its outline in the result's CRS.
        buildings: The indices of its buildings, the largest first.
    """

    label: str
    shape: shapely.Geometry
    buildings: NDArray[np.intp]


class PageBuilder:
    """Builds the pages of one result.

    Args:
        result: The changed buildings.
        permits: Their permit statuses, if permits were given.
        options: Has the images' dates, where the user gave them.
        title: The heading of every page.

    Raises:
        InvalidResultError: The result has no CRS.
    """

    def __init__(
        self,
        result: BuildingResult,
        permits: PermitCheck | None,
        options: PermitOptions,
        title: str,
    ) -> None:
        if not result.crs:
            raise InvalidResultError(f"The images of {result.path} have no CRS, and so no scale.")
        check_no_pair_dates(result.metadata, options.before_date, options.after_date)
        self._result = result
        self._permits = permits
        self._options = options
        self._title = title
        self._crs = result.crs
        self._unit_metres = result.compute_unit_size()[0]
        if result.crs.is_geographic:
            # Degrees would stretch the images.
            centre = result.extent.centroid
            self._crs = CRS.from_dict(proj="tmerc", lon_0=centre.x, lat_0=centre.y, datum="WGS84")
            self._unit_metres = 1.0

    def create_features(self, parcels: list[ChangedParcel]) -> Features:
        """Return a feature with the `PAGE_FIELDS` for each parcel."""
        records = [self._build_record(number, parcel) for number, parcel in enumerate(parcels, 1)]
        columns = {
            name: create_column([record[name] for record in records], field_type)
            for name, field_type in PAGE_FIELDS.items()
        }
        shapes = self._reproject(np.array([parcel.shape for parcel in parcels], object))
        return Features(self._crs.to_wkt(), encode_multipolygons(shapes), columns, "MultiPolygon")

    def write_images(
        self, number: int, parcel: ChangedParcel, reader: StoredRasterReader, directory: Path
    ) -> None:
        """Write NUMBER_before.jpg and NUMBER_after.jpg, which cover the parcel's frame."""
        x, y, size = self._compute_frame(parcel)
        stack_index = self._result.stack_indices[parcel.buildings[0]]
        stack = self._result.stacks[stack_index]
        # The map offsets (2, 2) of a step of one grid pixel right, and of one down.
        grid = Affine(*stack.grid)
        origin = shapely.get_coordinates(self._result.points[parcel.buildings[0]])
        corners = origin + np.array([(0, 0), (grid.a, grid.d), (grid.b, grid.e)])
        corners = frames.reproject_points(corners, self._result.crs, self._crs)
        steps = corners[1:] - corners[0]
        tile_count = np.ceil(size / np.linalg.norm(steps[0]) / TILE_SIZE)
        pixel_count = min(int(tile_count) * TILE_SIZE, MAX_IMAGE_SIZE)
        step = size / pixel_count
        stored_roles = self._result.roles[parcel.buildings[0]]
        for role, stored_role in zip(ROLES, (stored_roles[0], stored_roles[-1]), strict=True):
            left, top = x - size / 2, y + size / 2
            if self._result.tiles:
                row = self._result.buildings.tile_rows[parcel.buildings[0]]
                left, top = (left, top) + np.array(
                    get_tile_shift(self._result.tiles, row, stored_role)
                ) @ steps
            view = View(self._crs, Affine(step, 0, left, 0, -step, top), pixel_count, pixel_count)
            image = reader.read_view(view, stack_index, stored_role)
            image.convert("RGB").save(directory / f"{number}_{role}.jpg", quality=90)

    def _reproject(self, shapes: Any) -> Any:
        return frames.reproject_shapes(shapes, self._result.crs, self._crs)

    def _compute_frame(self, parcel: ChangedParcel) -> tuple[float, float, float]:
        """Return the centre and the side of the square that a page shows, in the pages' CRS."""
        outlines = self._result.buildings.outlines[parcel.buildings]
        shapes = self._reproject(np.append(outlines, parcel.shape))
        bounds = shapely.total_bounds(shapes)
        if max(bounds[2:] - bounds[:2]) * self._unit_metres > MAX_PARCEL_FRAME_METRES:
            bounds = shapely.total_bounds(shapes[:-1])
        size = FRAME_MARGIN * max(bounds[2:] - bounds[:2])
        x, y = (bounds[:2] + bounds[2:]) / 2
        return x, y, max(size, MIN_FRAME_METRES / self._unit_metres)

    def _build_record(self, number: int, parcel: ChangedParcel) -> dict[str, Any]:
        x, y, size = self._compute_frame(parcel)
        stack_index = self._result.stack_indices[parcel.buildings[0]]
        dates = [
            self._options.get_image_date(role)
            or (self._result.get_image_date(stack_index, role) or "")[:10]
            or "date not recorded"
            for role in self._result.roles[parcel.buildings[0]]
        ]
        labels = [f"Before: {dates[0]}", f"After: {dates[-1]}"]
        if len(dates) == 1:
            labels = [f"Image: {dates[0]}", "Differences from the register"]
        model = self._result.metadata.job.model
        method = f"Detected by {model.name}, which makes mistakes. {model.licence}"
        return {
            "page": number,
            "parcel": parcel.label,
            "title": self._title,
            "before_label": labels[0],
            "after_label": labels[1],
            "totals": self._format_totals(parcel),
            "permit": self._format_permit_status(parcel),
            "details": self._format_buildings(parcel),
            "method": f"{self._permits.method} {method}" if self._permits else method,
            "x": x,
            "y": y,
            "size": size,
        }

    def _format_totals(self, parcel: ChangedParcel) -> str:
        class_names = self._result.buildings.class_names[parcel.buildings]
        areas = self._result.buildings.areas[parcel.buildings]
        return "; ".join(
            f"{format_count(int(np.sum(class_names == name)), 'building')} {field}, "
            f"{areas[class_names == name].sum():,.0f} m²"
            for name, field in self._result.count_fields.items()
            if name in class_names
        )

    def _format_permit_status(self, parcel: ChangedParcel) -> str:
        if not self._permits:
            return "not checked"
        statuses = self._permits.statuses[parcel.buildings].tolist()
        if len(set(statuses)) == 1:
            return str(statuses[0])
        ordered = sorted(set(statuses), reverse=True)
        return ", ".join(f"{statuses.count(status)} {status}" for status in ordered)

    def _format_buildings(self, parcel: ChangedParcel) -> str:
        buildings = self._result.buildings
        lines = []
        for number, index in enumerate(parcel.buildings[:MAX_LISTED_BUILDINGS], 1):
            change = self._result.count_fields[buildings.class_names[index]].capitalize()
            review = buildings.reviews[index] or "not reviewed"
            line = f"{number}. {change}, {buildings.areas[index]:,.0f} m², {review}."
            if self._permits:
                status = self._permits.statuses[index].capitalize()
                line = f"{line} {status}: {self._permits.notes[index]}"
            lines.append(textwrap.shorten(line, MAX_LINE_LENGTH, placeholder=" …"))
        if unlisted_count := len(parcel.buildings) - len(lines):
            lines.append(f"The layer of buildings has {unlisted_count:,} more.")
        return "\n".join(lines)
