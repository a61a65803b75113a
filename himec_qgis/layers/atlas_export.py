"""Saves a hand-over's QGIS project, and renders its atlas to a PDF one page at a time."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

from qgis.core import (
    Qgis,
    QgsLayoutExporter,
    QgsLayoutRenderContext,
    QgsPrintLayout,
    QgsProcessingException,
    QgsProject,
    QgsUnitTypes,
)
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QMarginsF
from qgis.PyQt.QtGui import QPageSize, QPainter, QPdfWriter
from qgis.PyQt.QtXml import QDomDocument

from himec_qgis.i18n import tr
from himec_qgis.layers.atlas_layers import load_atlas_layers
from himec_qgis.layers.atlas_layout import create_layout

PROJECT_FILE = "parcels.qgz"
PDF_FILE = "parcels.pdf"
PDF_TRAILER = b"%%EOF"


def export_atlas(directory: Path, template: QDomDocument | None) -> Generator[float, None, None]:
    """Add `PROJECT_FILE` and, if any parcel changed, `PDF_FILE` to the hand-over in `directory`.

    A layout is a graphics scene, so this must be iterated on the main thread. The user's own
    project is not touched.

    Yields:
        The finished fraction of the pages, before each page.

    Raises:
        QgsProcessingException: A file cannot be written.
    """
    project = QgsProject()
    try:
        project.setFileName(str(directory / PROJECT_FILE))
        layers = load_atlas_layers(directory)
        project.addMapLayers(list(layers))
        project.setCrs(layers.pages.crs())
        # The scale bar then measures on the ground, also in Web Mercator.
        project.setEllipsoid("WGS84")
        layout = create_layout(project, layers, template)
        if not project.write():
            raise _create_write_error(PROJECT_FILE)
        if layers.pages.featureCount():
            yield from _render_pdf(layout, directory / PDF_FILE)
    finally:
        # This closes the layers' file, which Windows could not move otherwise.
        sip.delete(project)


def _render_pdf(layout: QgsPrintLayout, path: Path) -> Generator[float, None, None]:
    """Do what `QgsLayoutExporter.exportToPdf` does, which blocks until the last page."""
    context = layout.renderContext()
    context.setTextRenderFormat(Qgis.TextRenderFormat.AlwaysText)
    context.setFlag(QgsLayoutRenderContext.Flag.FlagUseAdvancedEffects, False)
    context.setFlag(QgsLayoutRenderContext.Flag.FlagForceVectorOutput, True)
    writer = QPdfWriter(str(path))
    writer.setResolution(round(context.dpi()))
    writer.setCreator("HIMEC")
    painter = QPainter()
    exporter = QgsLayoutExporter(layout)
    atlas = layout.atlas()
    atlas.beginRender()
    try:
        for feature_index in range(atlas.count()):
            yield feature_index / atlas.count()
            atlas.seekTo(feature_index)
            for page_index, page in enumerate(layout.pageCollection().pages()):
                millimetres = QgsUnitTypes.LayoutUnit.LayoutMillimeters
                size = context.measurementConverter().convert(page.pageSize(), millimetres)
                writer.setPageSize(QPageSize(size.toQSizeF(), QPageSize.Unit.Millimeter))
                writer.setPageMargins(QMarginsF())
                if not (writer.newPage() if painter.isActive() else painter.begin(writer)):
                    raise _create_write_error(path.name)
                exporter.renderPage(painter, page_index)
    finally:
        atlas.endRender()
        if painter.isActive():
            painter.end()
        sip.delete(writer)
    _check_complete(path)


def _check_complete(path: Path) -> None:
    """Raise unless the PDF has its trailer, since Qt reports no failed write."""
    if path.is_file():
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 2 * len(PDF_TRAILER), 0))
            if PDF_TRAILER in file.read():
                return
    raise _create_write_error(path.name)


def _create_write_error(file_name: str) -> QgsProcessingException:
    return QgsProcessingException(tr("The output cannot be written: {}").format(file_name))
