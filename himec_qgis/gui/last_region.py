"""Persists the last run's map view or drawn region, which resuming must repeat exactly."""

from __future__ import annotations

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsGeometry,
    QgsReferencedRectangle,
    QgsSettings,
    QgsVectorLayer,
)

from himec_qgis.json_types import Json
from himec_qgis.layers.memory import create_polygon_layer

LAST_REGION_KEY = "himec/panel/last_region"


def save_last_region(parameters: Json) -> None:
    """Save the EXTENT or the drawn MASK of `parameters`, with their OUTPUT."""
    view, drawing, region = parameters.get("EXTENT"), parameters.get("MASK"), []
    if view is not None:
        region = ["EXTENT", QgsGeometry.fromRect(view).asWkt(), view.crs().toWkt()]
    elif isinstance(drawing, QgsVectorLayer):
        region = ["MASK", next(drawing.getFeatures()).geometry().asWkt(), drawing.crs().toWkt()]
    QgsSettings().setValue(LAST_REGION_KEY, [parameters["OUTPUT"], *region] if region else "")


def load_last_region(output: str) -> Json:
    """Return the region's parameters, or none if the last run went to another output."""
    stored = QgsSettings().value(LAST_REGION_KEY)
    if not stored or stored[0] != output:
        return {}
    geometry, crs = QgsGeometry.fromWkt(stored[2]), QgsCoordinateReferenceSystem.fromWkt(stored[3])
    if stored[1] == "EXTENT":
        return {"EXTENT": QgsReferencedRectangle(geometry.boundingBox(), crs), "MASK": None}
    return {"EXTENT": None, "MASK": create_polygon_layer(geometry, crs)}
