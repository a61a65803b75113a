"""The area that a job needs from a layer, and the pixel cells that cover it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import product

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCoordinateTransformContext,
    QgsCsException,
    QgsGeometry,
    QgsRectangle,
    QgsReferencedRectangle,
)

# Points added to each edge, since a straight line bends in another CRS.
DENSIFY_POINT_COUNT = 8


@dataclass(frozen=True)
class Region:
    """Polygons in `crs`, limited to the intersection of `clip_extents`."""

    geometries: list[QgsGeometry]
    crs: QgsCoordinateReferenceSystem
    clip_extents: list[QgsReferencedRectangle] = field(default_factory=list)

    def clip_to_extent(
        self, extent: QgsReferencedRectangle, transform_context: QgsCoordinateTransformContext
    ) -> list[QgsGeometry]:
        """Return the polygons inside `extent`, in its CRS; none if they cannot be transformed."""

        def create_transform(crs: QgsCoordinateReferenceSystem) -> QgsCoordinateTransform:
            return QgsCoordinateTransform(crs, extent.crs(), transform_context)

        box, transformed = (
            QgsRectangle(extent),
            [geometry.densifyByCount(DENSIFY_POINT_COUNT) for geometry in self.geometries],
        )
        to_layer = create_transform(self.crs)
        try:
            for bounds in self.clip_extents:
                box = box.intersect(create_transform(bounds.crs()).transformBoundingBox(bounds))
            for geometry in transformed:
                geometry.transform(to_layer)
        except QgsCsException:
            return []
        clip_geometry = QgsGeometry.fromRect(box)
        candidates = (
            geometry
            for geometry in transformed
            if not box.isEmpty() and geometry.boundingBoxIntersects(box)
        )
        clipped = (geometry.makeValid().intersection(clip_geometry) for geometry in candidates)
        return [
            part
            for geometry in clipped
            for part in geometry.asGeometryCollection()
            if part.area() > 0
        ]


def find_covering_cells(
    parts: list[QgsGeometry], extent: QgsRectangle, cell_size: tuple[float, float], margin: float
) -> list[tuple[int, int]]:
    """Return (row, col) of the cells within `margin` of `parts`, from the top left of `extent`.

    `cell_size` (width, height) and `margin` are in the units of the CRS of `extent`.
    """
    (width, height), left, top = cell_size, extent.xMinimum(), extent.yMaximum()
    cells = set()
    for part in parts:
        box = part.boundingBox().buffered(margin).intersect(extent)
        engine = QgsGeometry.createGeometryEngine(part.constGet())
        engine.prepareGeometry()
        rows = _get_index_range(top - box.yMaximum(), top - box.yMinimum(), height)
        for row, col in product(
            rows, _get_index_range(box.xMinimum() - left, box.xMaximum() - left, width)
        ):
            if (row, col) not in cells:
                x, y = left + col * width, top - row * height
                cell_bounds = QgsGeometry.fromRect(
                    QgsRectangle(x, y - height, x + width, y).buffered(margin)
                )
                if engine.intersects(cell_bounds.constGet()):
                    cells.add((row, col))
    return sorted(cells)


def _get_index_range(start: float, stop: float, step: float) -> range:
    return range(int(start // step), max(math.ceil(stop / step), int(start // step) + 1))
