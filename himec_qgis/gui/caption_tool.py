"""The map tool that shows the caption of the clicked tile."""

from __future__ import annotations

import html

from qgis.core import QgsFeatureRequest, QgsGeometry, QgsPointXY, QgsVectorLayer
from qgis.gui import QgsMapCanvas, QgsMapMouseEvent, QgsMapTool
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QToolTip

from himec_qgis.i18n import tr
from himec_qgis.layers.intervals import describe_interval, get_date_texts
from himec_qgis.layers.result_metadata import (
    has_changes,
    is_series,
    is_tiles_layer,
    read_run_metadata,
)
from himec_qgis.layers.review import Tile, read_tiles
from himec_qgis.layers.review_file import ACCEPTED, CORRECTED, REJECTED
from himec_qgis.layers.sources import get_source_path


class CaptionTool(QgsMapTool):
    """Shows a tooltip for the clicked tile, and emits its layer, feature id and point."""

    picked = pyqtSignal(QgsVectorLayer, "qint64", QgsPointXY)

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__(canvas)
        self.setCursor(Qt.CursorShape.WhatsThisCursor)

    def canvasReleaseEvent(self, event: QgsMapMouseEvent) -> None:
        """Show the caption of the topmost result at the clicked point."""
        text = tr("No result covers this place.")
        if found := self._find_tile_at(event.mapPoint()):
            layer, tiles = found
            self.picked.emit(layer, tiles[-1].fid, self.toLayerCoordinates(layer, event.mapPoint()))
            text = "<br><br>".join(_format_tooltip(tile, layer) for tile in tiles)
        QToolTip.showText(self.canvas().mapToGlobal(event.pixelPoint()), text, self.canvas())

    def _find_tile_at(self, point: QgsPointXY) -> tuple[QgsVectorLayer, list[Tile]] | None:
        """Return the topmost result at `point`, and its tile's rows there, earliest first."""
        for layer in filter(is_tiles_layer, self.canvas().layers()):
            point_geometry = QgsGeometry.fromPointXY(self.toLayerCoordinates(layer, point))
            candidates = layer.getFeatures(point_geometry.boundingBox().buffered(1e-7))
            fids = [
                feature.id()
                for feature in candidates
                if feature.geometry().intersects(point_geometry)
            ]
            # Where two pairs overlap, one of them may have no data.
            tiles = list(read_tiles(layer, QgsFeatureRequest().setFilterFids(fids)))
            if tiles and is_series(layer):
                return layer, sorted(tiles, key=lambda tile: tile.interval)
            if tiles:
                return layer, [max(tiles, key=lambda tile: (tile.changed, tile.has_imagery))]
        return None


def _format_tooltip(tile: Tile, layer: QgsVectorLayer) -> str:
    if not tile.has_imagery:
        causes = {
            "no_data": tr("No data here."),
            "misaligned": tr("The dates do not align here, so any change is unknown."),
            "obscured": tr("Cloud or smoke obscures this tile, so any change is unknown."),
        }
        return causes.get(tile.status, tr("A file is unreadable here."))
    reviews = {
        ACCEPTED: tr("Accepted in review."),
        REJECTED: tr("Rejected in review."),
        CORRECTED: tr("Corrected in review."),
    }
    if has_changes(layer):
        score = tr("Probability of change: {:.2f}").format(tile.p_change)
    else:
        score = tr("Confidence: {:.2f}").format(tile.confidence)
    tag = "s" if tile.review == REJECTED and not tile.has_reviewed_change else "b"
    date_texts = get_date_texts(read_run_metadata(get_source_path(layer.source())) or {})
    dates = describe_interval(tile.interval, tile.revision, date_texts)
    notes = map(
        html.escape, [*dates, *tile.get_detail_lines(layer), reviews.get(tile.review, score)]
    )
    return "<br>".join([f"<{tag}>{html.escape(tile.text)}</{tag}>", *notes])
