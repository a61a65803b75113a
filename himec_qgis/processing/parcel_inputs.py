"""The parameters that the algorithms on parcels share: the result, the zones and the permits."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsFeature,
    QgsFeatureRequest,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingParameterEnum,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
    QgsProviderRegistry,
    QgsVectorLayer,
    QgsWkbTypes,
)

from himec_qgis.bundle import load_pattern
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.result_metadata import is_original_result
from himec_qgis.layers.sources import get_source_path
from himec_qgis.processing.algorithm import AlgorithmCall, BaseAlgorithm
from himec_qgis.processing.redacted_parameters import PolygonsParameter
from himec_qgis.processing.vector_destination import FileDestination
from himec_qgis.processing.vector_output import FeatureTable, write_table

TABLE_FILE_NAME = load_pattern("table_file")
STAGED_KEY_NAME = "himec_staged_fid"
"""The runtime leaves a primary key of this name out of a layer's fields."""

FIELD_PARAMETERS = ("PERMIT_KEY", "ZONE_KEY", "PERMIT_DATE", "PERMIT_STATUS", "PERMITS_LAYER")
DATE_PARAMETERS = ("BEFORE_DATE", "AFTER_DATE")
DATE_ORDERS = (None, "dmy", "mdy", "ymd")
DEFAULT_PERMIT_YEARS = 3
MAX_PERMIT_YEARS = 200
ORDERED_PROVIDERS = ("ogr", "memory")
"""The providers whose features come in the same order each time."""


def get_permit_labels() -> dict[str, str]:
    """Return the label of each permit parameter, for the toolbox and the panel."""
    return {
        "PERMITS": tr("Permits"),
        "BEFORE_DATE": tr("Date of the earlier image"),
        "AFTER_DATE": tr("Date of the later image"),
        "PERMIT_KEY": tr("Parcel id in the permits"),
        "ZONE_KEY": tr("Parcel id in the parcels"),
        "PERMIT_DATE": tr("Permit date field, or 'none'"),
        "PERMIT_STATUS": tr("Permit status field, or 'none'"),
        "PERMITS_LAYER": tr("Worksheet of the permits"),
        "DATE_ORDER": tr("Date order"),
        "PERMIT_YEARS": tr("Years that a permit lasts"),
    }


def get_date_order_labels() -> list[str]:
    """Return the label of each of `DATE_ORDERS`."""
    return [tr("Automatic"), tr("Day, month, year"), tr("Month, day, year"), tr("Year, month, day")]


def has_buildings(layer: QgsVectorLayer | None) -> bool:
    """Return whether `layer` is a result's tiles, or the buildings of a comparison."""
    if not isinstance(layer, QgsVectorLayer):
        return False
    is_comparison = {"finding", "register_id"} <= set(layer.fields().names())
    return (is_comparison and layer.storageType() == "GPKG") or is_original_result(layer)


def get_building_result(algorithm: BaseAlgorithm, call: AlgorithmCall) -> QgsVectorLayer:
    """Return the layer RESULT, or raise unless `has_buildings` and its file has no pending edit."""
    layer = algorithm.parameterAsVectorLayer(call.parameters, "RESULT", call.context)
    if not has_buildings(layer):
        raise QgsProcessingException(
            tr("Choose the tiles or the compared buildings of a GeoPackage that HIMEC wrote.")
        )
    project = call.context.project()
    path = get_source_path(layer.source())
    for other in (layer, *(project.mapLayers().values() if project else ())):
        if other.isModified() and get_source_path(other.source()) == path:
            raise QgsProcessingException(tr("Save or drop the edits to the result layer first."))
    return layer


class _PermitsParameter(PolygonsParameter):
    """A layer, or a table file that GDAL may be unable to open, such as one in UTF-16."""

    def checkValueIsAcceptable(
        self, value: Any, context: QgsProcessingContext | None = None
    ) -> bool:
        if isinstance(value, str) and _is_table_file(value):
            return True
        return bool(super().checkValueIsAcceptable(value, context))


def add_permit_parameters(algorithm: BaseAlgorithm, *, optional: bool) -> None:
    """Add PERMITS, and the parameters that say how to read them."""
    labels = get_permit_labels()
    any_table = [QgsProcessing.SourceType.TypeVector]
    algorithm.add_parameters(
        _PermitsParameter("PERMITS", labels["PERMITS"], any_table, optional=optional),
        *(QgsProcessingParameterString(key, labels[key], optional=True) for key in DATE_PARAMETERS),
    )
    algorithm.add_parameters(
        *(
            QgsProcessingParameterString(key, labels[key], optional=True)
            for key in FIELD_PARAMETERS
        ),
        QgsProcessingParameterEnum(
            "DATE_ORDER", labels["DATE_ORDER"], get_date_order_labels(), defaultValue=0
        ),
        QgsProcessingParameterNumber(
            "PERMIT_YEARS",
            labels["PERMIT_YEARS"],
            defaultValue=DEFAULT_PERMIT_YEARS,
            minValue=0,
            maxValue=MAX_PERMIT_YEARS,
        ),
        advanced=True,
    )


class SourceInput:
    """A feature source parameter, which is read on the main thread and staged on any thread.

    Attributes:
        source: The features, with any selection or filter applied.
        file_parts: The decoded source of the layer, if the features are exactly a file's.
        geojson_path: The layer's file, if it is GeoJSON.
    """

    def __init__(self, algorithm: BaseAlgorithm, call: AlgorithmCall, name: str) -> None:
        self.source = algorithm.parameterAsSource(call.parameters, name, call.context)
        if self.source is None:
            raise QgsProcessingException(algorithm.invalidSourceError(call.parameters, name))
        self.name: str = self.source.sourceName()
        layer = algorithm.parameterAsVectorLayer(call.parameters, name, call.context)
        self._is_ordered = layer is not None and layer.providerType() in ORDERED_PROVIDERS
        self._features: list[QgsFeature] | None = None
        is_geojson = layer is not None and layer.storageType() == "GeoJSON"
        self.geojson_path = get_source_path(layer.source()) if is_geojson else None
        self.file_parts: Json = {}
        if layer is not None and self._is_whole_file(layer):
            registry = QgsProviderRegistry.instance()
            self.file_parts = registry.decodeUri(layer.providerType(), layer.source())

    def __iter__(self) -> Iterator[QgsFeature]:
        """Yield the features, in the same order each time."""
        # The runtime repairs invalid rings itself.
        flags = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
        if self._is_ordered:
            yield from self.source.getFeatures(QgsFeatureRequest(), flags)
            return
        if self._features is None:
            self._features = list(self.source.getFeatures(QgsFeatureRequest(), flags))
        yield from map(QgsFeature, self._features)

    def stage(self, path: Path) -> str:
        """Copy the features with their fields to a GeoPackage at `path`, and return the path."""
        source = self.source
        table = FeatureTable(
            self, source.fields(), source.wkbType(), source.sourceCrs(), STAGED_KEY_NAME
        )
        write_table(table, FileDestination(path, "GPKG", path.stem, updates_database=False))
        return str(path)

    def _is_whole_file(self, layer: QgsVectorLayer) -> bool:
        provider = layer.dataProvider()
        is_altered = layer.isModified() or layer.subsetString() or layer.crs() != provider.crs()
        has_same_fields = layer.fields().names() == provider.fields().names()
        has_all_features = self.source.featureCount() == layer.featureCount()
        return bool(has_same_fields and has_all_features and not is_altered)


class PermitInputs:
    """The values of the parameters of `add_permit_parameters`."""

    def __init__(self, algorithm: BaseAlgorithm, call: AlgorithmCall) -> None:
        parameters, context = call.parameters, call.context
        self._options: Json = {
            name.lower(): algorithm.parameterAsString(parameters, name, context).strip() or None
            for name in (*FIELD_PARAMETERS, *DATE_PARAMETERS)
        }
        order_index = algorithm.parameterAsEnum(parameters, "DATE_ORDER", context)
        self._options["date_order"] = DATE_ORDERS[order_index]
        self._options["permit_years"] = algorithm.parameterAsInt(
            parameters, "PERMIT_YEARS", context
        )
        self._layer: SourceInput | None = None
        if not call.has_value("PERMITS"):
            return
        # The runtime reads a table file itself, since QGIS takes a title row for the header.
        value = parameters["PERMITS"]
        if isinstance(value, str) and _is_table_file(value):
            self._options["permits"] = str(Path(value).absolute())
            return
        layer = SourceInput(algorithm, call, "PERMITS")
        path = layer.file_parts.get("path", "")
        if _is_table_file(path) and layer.source.wkbType() == QgsWkbTypes.Type.NoGeometry:
            self._options["permits"] = path
            sheet = self._options["permits_layer"] or layer.file_parts.get("layerName")
            self._options["permits_layer"] = sheet or None
        else:
            self._layer = layer

    def stage_options(self, scratch_directory: Path) -> Json:
        """Return the runtime's `PermitOptions`, after copying a layer to `scratch_directory`."""
        if self._layer is None:
            return self._options
        path = self._layer.stage(scratch_directory / "permits.gpkg")
        staged = {"permits": path, "permits_name": self._layer.name, "permits_layer": None}
        return self._options | staged


def _is_table_file(path: str) -> bool:
    return bool(TABLE_FILE_NAME.fullmatch(path)) and Path(path).is_file()
