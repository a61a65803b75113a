"""Opens the input rasters that a result names, for display."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsBilinearRasterResampler,
    QgsCoordinateReferenceSystem,
    QgsMultiBandColorRenderer,
    QgsProject,
    QgsRasterLayer,
)
from qgis.PyQt.QtGui import QPainter

from himec_qgis.json_types import Json
from himec_qgis.layers.result_metadata import find_project_raster


def open_stored_raster(stored: Json) -> QgsRasterLayer | None:
    """Return a copy of the project's layer, which has its user's stretch, or else the file."""
    if (project_layer := find_project_raster(stored, QgsProject.instance())) is not None:
        layer = project_layer.clone()
    elif stored["bytes"] is not None and Path(stored["source"]).is_file():
        options = QgsRasterLayer.LayerOptions()
        options.skipCrsValidation = True
        layer = QgsRasterLayer(stored["source"], "", "gdal", options)
        if "crs" in stored:
            layer.setCrs(QgsCoordinateReferenceSystem(stored["crs"] or ""))
        renderer = layer.renderer()
        if isinstance(renderer, QgsMultiBandColorRenderer) and len(stored["bands"]) == 3:
            setters = renderer.setRedBand, renderer.setGreenBand, renderer.setBlueBand
            for set_band, band in zip(setters, stored["bands"]):
                set_band(band)
    else:
        return None
    if not layer.isValid():
        return None
    layer.setScaleBasedVisibility(False)
    layer.setBlendMode(QPainter.CompositionMode.CompositionMode_SourceOver)
    layer.renderer().setOpacity(1)
    # NAIP tags its infrared band as alpha, which would make the image translucent.
    layer.renderer().setAlphaBand(-1)
    layer.resampleFilter().setZoomedInResampler(QgsBilinearRasterResampler())
    return layer
