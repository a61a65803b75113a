"""Reads the changed buildings of a change result or of a comparison with a register."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.crs import CRS

from model_runtime.analysis.tile_images import View
from model_runtime.core.errors import InvalidResultError
from model_runtime.core.records import Change, Finding
from model_runtime.geo import frames
from model_runtime.geo.features import Features
from model_runtime.geo.paths import check_vector_path
from model_runtime.geo.shapes import Shapes, clip_shapes_to_area, repair_shapes
from model_runtime.results.buildings import read_findings
from model_runtime.results.layer import ResultLayer
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.schema import BUILDINGS

CHANGE_FIELDS = {Change.APPEARED.value: "built", Change.REMOVED.value: "removed"}
FINDING_FIELDS = {
    finding.value: finding.value
    for finding in (Finding.UNREGISTERED, Finding.EXTENDED, Finding.MISSING)
}

POINT_OFFSET = (1.3e-6, 0.7e-6)
"""The offset of a footprint's representative point, as a fraction of its perimeter."""


class BuildingResult:
    """The M changed buildings of a result, after its review.

    Attributes:
        tiles: The change result, or None for a comparison with a register.
        count_fields: The name of each class of building in summaries.
        buildings: The buildings of those classes that are not rejected.
        points: The point (M,) that assigns each building to one zone.
        stack_indices: The index (M,) in `stacks` of each building's rasters.
        roles: The keys in that stack of each building's (M,) two images, or of a comparison's one.
        date_texts: The text of each date of a series, by its role. Empty for any other result.
        extent: The bounding box of what the run covered.

    Raises:
        InvalidResultError: The result has no footprints, is empty, or has no map position.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        check_vector_path(self.path)
        layer = ResultLayer(self.path, BUILDINGS)
        self.tiles: ReviewedResult | None = None
        if metadata := layer.read_metadata():
            info = pyogrio.read_info(self.path, layer=BUILDINGS, force_total_bounds=True)
            if not info["features"]:
                raise InvalidResultError(f"{self.path} has no buildings.")
            self.crs = CRS.from_user_input(info["crs"])
            self.count_fields = FINDING_FIELDS
            self.extent = shapely.box(*info["total_bounds"])
            table = read_findings(self.path)
            findings = table.columns["finding"].filled(Finding.UNREGISTERED.value)
            table = replace(table, class_names=findings)
        else:
            self.tiles = ReviewedResult(self.path)
            self.tiles.require_tiles()
            if not self.tiles.footprints:
                raise InvalidResultError(
                    f"{self.path} has no footprints; describe the changes again with them."
                )
            metadata = self.tiles.metadata
            self.crs = self.tiles.crs
            self.count_fields = CHANGE_FIELDS
            self.extent = shapely.box(*shapely.total_bounds(self.tiles.outlines))
            table = self.tiles.footprints
        self.metadata = metadata
        self.stacks = metadata.job.stacks
        if len(self.stacks) > 1 and not self.crs:
            raise InvalidResultError(
                f"The images of {self.path} have no CRS, so zones cannot be located on them."
            )
        self.buildings = table.select_rows(np.isin(table.class_names, list(self.count_fields)))
        self.points = compute_representative_points(self.buildings.outlines)
        self.stack_indices = [
            self.tiles.get_stack_index(row) if self.tiles else 0 for row in self.buildings.tile_rows
        ]
        self.roles: list[tuple[str, ...]] = [
            self.tiles.get_footprint_roles(self.buildings, index)
            if self.tiles
            else tuple(self.stacks[0].rasters)
            for index in range(len(self.points))
        ]
        self.date_texts = metadata.date_texts

    def get_image_date(self, stack_index: int, role: str) -> str | None:
        """Return the stored date of an image: a day, a month or a year."""
        return self.date_texts.get(role) or self.stacks[stack_index].rasters[role].date

    def compute_unit_size(self) -> tuple[float, float]:
        """Return the metres in one unit of the CRS along x and y, at the centre of the extent."""
        if not self.crs:
            raise InvalidResultError(f"The images of {self.path} have no CRS, and so no scale.")
        step = self.extent.length / 1e4
        transform = Affine(step, 0, self.extent.centroid.x, 0, step, self.extent.centroid.y)
        width, height = frames.compute_ground_pixel_size(View(self.crs, transform), (0, 0))
        return width / step, height / step

    def locate_shapes(
        self, features: Features, subject: str, margin: float = 0.01
    ) -> tuple[Shapes, NDArray[np.float64]]:
        """Clip N features to the result's surroundings, and reproject them to its CRS.

        Args:
            features: Geometries in any CRS.
            subject: Names them in error messages.
            margin: The width of the surroundings, as a fraction of the extent's perimeter.

        Returns:
            The shapes (N,), None outside the surroundings, and the fraction (N,) of each
            feature's area that its shape has.
        """
        area = self.extent.buffer(self.extent.length * margin)
        clipped, crs = clip_shapes_to_area(features, area, self.crs, subject)
        is_near = shapely.area(clipped) > 0
        whole = repair_shapes(shapely.from_wkb(features.geometries[is_near], on_invalid="fix"))
        fractions = np.zeros(len(clipped))
        fractions[is_near] = shapely.area(clipped[is_near]) / shapely.area(whole)
        shapes = repair_shapes(frames.reproject_shapes(clipped, crs, self.crs))
        shapely.prepare(shapes)
        return shapes, fractions


def compute_representative_points(outlines: Shapes) -> Shapes:
    """Return a point in each outline, offset so that it does not lie on a border between zones."""
    coordinates = shapely.get_coordinates(shapely.point_on_surface(outlines))
    points: Shapes = shapely.points(coordinates + np.outer(shapely.length(outlines), POINT_OFFSET))
    return points
