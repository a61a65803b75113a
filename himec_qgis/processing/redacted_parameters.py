"""Layer parameters that keep an address out of Processing's log and history."""

from __future__ import annotations

import re
from typing import Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterRasterLayer,
    QgsProcessingUtils,
)

CREDENTIALS_PATTERN = re.compile(r"(?i)://|%3A%2F%2F|\|credential:|(password|pwd|key|token)=")


def _create_redacting_class(base_class: Any) -> Any:
    class RedactingParameter(base_class):
        def clone(self) -> Any:
            copy = type(self)(self.name())
            copy.fromVariantMap(self.toVariantMap())
            return copy

        def valueAsPythonString(self, value: Any, context: QgsProcessingContext) -> Any:
            text = super().valueAsPythonString(value, context)
            return repr(_get_layer_id(value, context)) if CREDENTIALS_PATTERN.search(text) else text

        def valueAsJsonObject(self, value: Any, context: QgsProcessingContext) -> Any:
            json_value = super().valueAsJsonObject(value, context)
            return (
                _get_layer_id(value, context)
                if CREDENTIALS_PATTERN.search(str(json_value))
                else json_value
            )

        def valueAsString(self, value: Any, context: QgsProcessingContext) -> tuple[str, bool]:
            text, is_valid = super().valueAsString(value, context)
            if CREDENTIALS_PATTERN.search(text):
                text = str(_get_layer_id(value, context))
            return text, is_valid

    return RedactingParameter


def _get_layer_id(value: Any, context: QgsProcessingContext) -> str | list[Any]:
    """Return the layer's id, with which the history can repeat the run in the same project."""
    if isinstance(value, list):
        return [_get_layer_id(entry, context) for entry in value]
    is_text = isinstance(value, str)
    layer = QgsProcessingUtils.mapLayerFromString(value, context, False) if is_text else value
    return str(layer.id()) if hasattr(layer, "id") else "(address withheld)"


RasterParameter = _create_redacting_class(QgsProcessingParameterRasterLayer)
LayerListParameter = _create_redacting_class(QgsProcessingParameterMultipleLayers)
PolygonsParameter = _create_redacting_class(QgsProcessingParameterFeatureSource)
