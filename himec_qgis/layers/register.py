"""Copies a register layer of any provider to a file that the runtime can read."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFeatureRequest,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsVectorFileWriter,
    QgsWkbTypes,
)

from himec_qgis.bundle import load_pattern
from himec_qgis.i18n import tr
from himec_qgis.layers.memory import create_fields


def find_id_field(field_names: list[str]) -> str | None:
    """Return the first of `field_names` that is a usual name for a building's id."""
    return next(filter(load_pattern("building_id").fullmatch, field_names), None)


def stage_register(
    source: QgsProcessingFeatureSource, id_field: str, path: Path, feedback: QgsProcessingFeedback
) -> None:
    """Stream the outlines and ids of `source` to a GeoPackage, one feature at a time.

    Args:
        source: The register, with its layer's filter, selection and unsaved edits.
        id_field: The id's field. If it is empty, a usual one or else the feature id is taken.
        path: The file to create.
        feedback: Cancels the copy.

    Raises:
        QgsProcessingException: The field is missing, or the copy failed or was cancelled.
    """
    id_index = source.fields().lookupField(id_field or find_id_field(source.fields().names()) or "")
    if id_field and id_index < 0:
        raise QgsProcessingException(tr("The register has no field '{}'.").format(id_field))
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.layerOptions = ["SPATIAL_INDEX=NO"]
    fields = create_fields({"register_id": "string(0)"})
    writer = QgsVectorFileWriter.create(
        str(path),
        fields,
        QgsWkbTypes.Type.Unknown,
        source.sourceCrs(),
        QgsCoordinateTransformContext(),
        options,
    )
    request = QgsFeatureRequest().setSubsetOfAttributes([id_index] if id_index >= 0 else [])
    # The runtime repairs invalid rings itself.
    flags = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
    staged = QgsFeature(fields)
    try:
        for feature in source.getFeatures(request, flags):
            if feedback.isCanceled():
                raise QgsProcessingException(tr("Cancelled."))
            staged.setGeometry(feature.geometry())
            building_id = feature[id_index] if id_index >= 0 else feature.id()
            if isinstance(building_id, float) and building_id.is_integer():
                building_id = str(int(building_id))
            staged.setAttributes([building_id])
            if not writer.addFeature(staged):
                message = tr("The polygons cannot be copied: {}")
                raise QgsProcessingException(message.format(writer.errorMessage()))
    finally:
        # A traceback would keep the file open, and Windows could not remove it.
        del writer
