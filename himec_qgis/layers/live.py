"""A temporary layer that shows a run's tiles as they are predicted."""

from __future__ import annotations

from qgis.core import QgsCoordinateReferenceSystem, QgsFeature, QgsGeometry, QgsProject
from qgis.gui import QgsMapCanvas

from himec_qgis import models
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.memory import create_memory_layer
from himec_qgis.layers.results import TILES, add_layer_on_top, apply_style

FIELDS = {
    models.CHANGE: {
        "status": "string",
        "caption": "string",
        "kind": "string",
        "p_change": "double",
    },
    models.SCENES: {"status": "string", "caption": "string", "scene": "string"},
}


class LiveTiles:
    """Adds the layer to the project, with the fields and the style of a model's `kind`."""

    def __init__(self, canvas: QgsMapCanvas, crs: str | None, kind: str) -> None:
        layer = create_memory_layer("Polygon", FIELDS[kind], tr("Describing…"))
        layer.setCrs(QgsCoordinateReferenceSystem.fromWkt(crs or ""))
        apply_style(layer, TILES)
        layer.setCustomProperty("skipMemoryLayersCheck", 1)
        add_layer_on_top(layer)
        # The user may remove the layer at any time.
        self._canvas, self._layer_id = canvas, layer.id()

    def add(self, tiles: list[Json]) -> None:
        """Append tile records, each with a `wkt` geometry and the layer's fields."""
        if (layer := QgsProject.instance().mapLayer(self._layer_id)) is None:
            return
        features = [QgsFeature(layer.fields()) for _ in tiles]
        for feature, tile in zip(features, tiles):
            feature.setGeometry(QgsGeometry.fromWkt(tile["wkt"]))
            feature.setAttributes([tile[name] for name in layer.fields().names()])
        layer.dataProvider().addFeatures(features)
        layer.updateExtents()
        # A repaint restarts rendering, so a slow render would never finish.
        if not self._canvas.isDrawing():
            layer.triggerRepaint()

    def remove(self) -> None:
        """Remove the layer from the project."""
        QgsProject.instance().removeMapLayers([self._layer_id])
