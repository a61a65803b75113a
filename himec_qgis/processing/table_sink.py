"""An output parameter that may be a spreadsheet as well as a vector layer."""

from __future__ import annotations

from typing import Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingParameterFeatureSink,
)

TABLE_EXTENSIONS = ("xlsx", "csv")


def is_table_destination(value: Any, context: QgsProcessingContext) -> bool:
    """Return whether an output parameter's value is a path with one of `TABLE_EXTENSIONS`."""
    if isinstance(value, QgsProcessingOutputLayerDefinition):
        value = value.sink.valueAsString(context.expressionContext())[0]
    return str(value).lower().rpartition(".")[2] in TABLE_EXTENSIONS


class TableSinkParameter(QgsProcessingParameterFeatureSink):
    """A feature sink that offers `TABLE_EXTENSIONS` after the provider's formats."""

    def clone(self) -> TableSinkParameter:
        copy = TableSinkParameter(self.name())
        copy.fromVariantMap(self.toVariantMap())
        return copy

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return list(
            dict.fromkeys([*super().supportedOutputVectorLayerExtensions(), *TABLE_EXTENSIONS])
        )
