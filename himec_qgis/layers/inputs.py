"""Converts QGIS input layers to job inputs for the runtime, which reads only files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFeatureRequest,
    QgsFields,
    QgsGeometry,
    QgsMultiBandColorRenderer,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsRasterLayer,
    QgsSingleBandGrayRenderer,
    QgsVectorFileWriter,
    QgsWkbTypes,
)

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.sources import get_redacted_name, is_plain_file

# With more bands, the first three are seldom red, green and blue.
MAX_DEFAULT_RGB_BAND_COUNT = 4


def build_file_input(layer: QgsRasterLayer) -> Json:
    """Return the layer's file, with the bands, CRS and nodata values that its user chose."""
    provider = layer.dataProvider()
    bands = get_rendered_bands(layer)
    ranges = provider.userNoDataValues(bands[0] if bands else 1)
    # QGIS renders the first bands by default, so the file's band metadata takes precedence.
    is_user_selection = bands != [1, 2, 3][: layer.bandCount()]
    return {
        "path": layer.source().split("|option:")[0],
        "name": None if is_plain_file(layer) else get_redacted_name(layer),
        "bands": bands if is_user_selection else None,
        "default_bands": bands if layer.bandCount() <= MAX_DEFAULT_RGB_BAND_COUNT else None,
        "crs": layer.crs().toWkt() if layer.crs() != provider.crs() else None,
        "nodata": [(nodata_range.min(), nodata_range.max()) for nodata_range in ranges],
    }


def get_rendered_bands(layer: QgsRasterLayer) -> list[int] | None:
    """Return the 1-based RGB or grey bands that `layer` renders, or None for other renderers."""
    renderer = layer.renderer()
    if isinstance(renderer, QgsMultiBandColorRenderer):
        bands = [renderer.redBand(), renderer.greenBand(), renderer.blueBand()]
        return bands if min(bands) > 0 else None
    return list(renderer.usesBands()) if isinstance(renderer, QgsSingleBandGrayRenderer) else None


def read_features(
    source: QgsProcessingFeatureSource, request: QgsFeatureRequest
) -> list[QgsFeature]:
    """Return the features that match `request`, including those with invalid geometry."""
    # The runtime repairs invalid rings itself.
    flags = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
    return list(source.getFeatures(request, flags))


def stage_geometries(
    geometries: Iterable[QgsGeometry], crs: QgsCoordinateReferenceSystem, path: Path
) -> str:
    """Write `geometries` in order to a GeoPackage at `path`, and return the path.

    Raises:
        QgsProcessingException: A geometry cannot be written.
    """
    writer = QgsVectorFileWriter.create(
        str(path),
        QgsFields(),
        QgsWkbTypes.Type.Unknown,
        crs,
        QgsCoordinateTransformContext(),
        QgsVectorFileWriter.SaveVectorOptions(),
    )
    for geometry in map(QgsGeometry, geometries):
        geometry.convertToStraightSegment()
        feature = QgsFeature()
        feature.setGeometry(geometry)
        if not writer.addFeature(feature):
            message = tr("The polygons cannot be copied: {}")
            raise QgsProcessingException(message.format(writer.errorMessage()))
    return str(path)
