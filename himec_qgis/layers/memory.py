"""Memory layers, and fields created without Qt's types, which differ between QGIS 3 and 4."""

from __future__ import annotations

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsFeature,
    QgsFields,
    QgsGeometry,
    QgsVectorLayer,
)


def create_memory_layer(geometry: str, types: dict[str, str], name: str = "") -> QgsVectorLayer:
    """Return an empty layer without a CRS.

    Args:
        geometry: A geometry type name, such as "Polygon" or "None".
        types: Each field's type by its name: "integer", "double" or "string(0)".
        name: The layer name.
    """
    fields = "".join(f"&field={field}:{type_name}" for field, type_name in types.items())
    options = QgsVectorLayer.LayerOptions(False)
    options.skipCrsValidation = True
    return QgsVectorLayer(f"{geometry}?crs={fields}", name, "memory", options)


def create_fields(types: dict[str, str]) -> QgsFields:
    """Return fields of `types`, as in `create_memory_layer`."""
    return create_memory_layer("None", types).fields()


def create_polygon_layer(polygon: QgsGeometry, crs: QgsCoordinateReferenceSystem) -> QgsVectorLayer:
    """Return a memory layer whose only feature is `polygon`."""
    layer, feature = create_memory_layer("Polygon", {}), QgsFeature()
    layer.setCrs(crs)
    feature.setGeometry(polygon)
    layer.dataProvider().addFeature(feature)
    return layer
