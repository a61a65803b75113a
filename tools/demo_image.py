"""Draws before, after and captions side by side."""

from __future__ import annotations

from qgis.core import (
    QgsMapLayer,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor, QFont, QImage, QPainter

PANE_WIDTH, MARGIN, TEXT_HEIGHT = 680, 14, 34
MAX_TILES_PER_SIDE = 4


def draw_demo_image(
    before: QgsRasterLayer,
    after: QgsRasterLayer,
    tiles: QgsVectorLayer,
    footprints: QgsVectorLayer,
    note: str,
) -> QImage:
    """Return the three panes in one image, with `note` below them."""
    settings = QgsMapSettings()
    view = _select_view(tiles)
    height = round(PANE_WIDTH * view.height() / view.width())
    settings.setDestinationCrs(tiles.crs())
    settings.setOutputSize(QSize(PANE_WIDTH, height))
    settings.setOutputDpi(96)
    settings.setExtent(view)
    panes = {"Before": [before], "After": [after], "Changes": [tiles, footprints, after]}
    size = QSize(len(panes) * (PANE_WIDTH + MARGIN) + MARGIN, height + 2 * TEXT_HEIGHT)
    image = QImage(size, QImage.Format.Format_RGB32)
    image.fill(QColor("white"))
    painter = QPainter(image)
    painter.setFont(QFont("sans", 12))
    for index, (title, layers) in enumerate(panes.items()):
        left = MARGIN + index * (PANE_WIDTH + MARGIN)
        painter.drawText(left, TEXT_HEIGHT - 10, title)
        painter.drawImage(left, TEXT_HEIGHT, _render_layers(settings, layers))
    painter.drawText(MARGIN, size.height() - 10, note)
    painter.end()
    return image


def _select_view(tiles: QgsVectorLayer) -> QgsRectangle:
    """Return as many tiles as stay legible, around the one with the most new buildings."""
    center_tile = max(tiles.getFeatures(), key=lambda tile: tile["appeared"] or 0)
    box, extent = center_tile.geometry().boundingBox(), tiles.extent()
    side = MAX_TILES_PER_SIDE * box.width()
    left = max(extent.xMinimum(), min(box.xMinimum() - box.width(), extent.xMaximum() - side))
    bottom = max(extent.yMinimum(), min(box.yMinimum() - box.height(), extent.yMaximum() - side))
    return QgsRectangle(left, bottom, left + side, bottom + side).intersect(extent)


def _render_layers(settings: QgsMapSettings, layers: list[QgsMapLayer]) -> QImage:
    settings.setLayers(layers)
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    return QImage(job.renderedImage())
