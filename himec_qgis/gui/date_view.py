"""The base of the widgets that show a part of a result on each of its dates."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsFeatureRequest,
    QgsMapLayer,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsPointXY,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
    QgsVector,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QMargins, QPoint, QRect, QRectF, QSize, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QImage, QPainter, QPen
from qgis.PyQt.QtWidgets import QWidget

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.buildings import BuildingStore
from himec_qgis.layers.fingerprint import is_same_raster
from himec_qgis.layers.intervals import NO_INTERVAL, Interval, get_date_texts
from himec_qgis.layers.result_metadata import (
    FOOTPRINTS,
    find_tile_pair,
    list_rasters,
    read_run_metadata,
)
from himec_qgis.layers.results import COLORS
from himec_qgis.layers.sheets import list_input_files, stack_sheets
from himec_qgis.layers.sources import get_source_path, is_plain_file
from himec_qgis.layers.stored_rasters import open_stored_raster

TILE_SIZE = 256
MARKER_MARGIN_PIXELS = 7


@dataclass(frozen=True)
class Viewport:
    """What to show, in the result's CRS.

    Attributes:
        tile_id: A tile of the rasters to show.
        box: The extent.
        pixel_size: The width and the height of a pixel of the run's grid.
        offset: The tile's own offset of the later date, in pixels right and down.
        marked_box: The extent of the building in review.
        interval: In a series, the two dates of the item in review.
    """

    tile_id: int
    box: QgsRectangle
    pixel_size: tuple[float, float]
    offset: tuple[int, int] = (0, 0)
    marked_box: QgsRectangle | None = None
    interval: Interval = NO_INTERVAL


class DateView(QWidget):
    """Renders a viewport from the result's input rasters in the background.

    Attributes:
        images: The rendered image of each role, and of the outlines under the key `FOOTPRINTS`.
        messages: The reason why an image is not shown, by its role.
    """

    clicked = pyqtSignal(QgsPointXY)

    def __init__(self) -> None:
        super().__init__()
        self.images: dict[str, QImage] = {}
        self.messages: dict[str, str] = {}
        self.shows_footprints = True
        self._jobs: dict[QgsMapRendererSequentialJob, list[QgsMapLayer]] = {}
        self._rasters: dict[str, list[QgsRasterLayer]] = {}
        self._files: dict[str, list[Json]] = {}
        self._store: BuildingStore | None = None
        self._run: Json = {}
        self._viewport: Viewport | None = None

    def set_result(self, layer: QgsVectorLayer | None, store: BuildingStore | None) -> None:
        """Switch to the result of `layer`, whose buildings are in `store`, or to none."""
        for job in list(self._jobs):
            job.cancel()
        self.show_viewport(None)
        self._rasters, self._files, self.messages = {}, {}, {}
        self._store, self._run = store, {}
        if layer is not None:
            self._path, self._crs = get_source_path(layer.source()), layer.crs()
            self._run = store.run if store else read_run_metadata(self._path) or {}

    def show_viewport(self, viewport: Viewport | None) -> None:
        """Render `viewport` on each visible date. None removes the images."""
        self._viewport = viewport
        self.render_viewport()

    def render_viewport(self) -> None:
        """Render the current viewport again."""
        # A cancelled job that still finishes writes into the previous dictionary.
        self.images, viewport = {}, self._viewport
        for job in self._jobs:
            job.cancelWithoutBlocking()
        self.update()
        if viewport is None or not self._run:
            return
        pair, pair_filter = find_tile_pair(self._run, viewport.tile_id)
        right, down = map(sum, zip(pair.get("shift", (0, 0)), viewport.offset))
        shift = QgsVector(right * viewport.pixel_size[0], -down * viewport.pixel_size[1])
        for role in self.get_visible_roles():
            is_later = role in ("after", viewport.interval.date_to)
            extent = viewport.box + shift if is_later else viewport.box
            files = list_input_files(pair[role], extent, self._crs, self._path)
            if files != self._files.get(role):
                self._open_rasters(role, files)
            self._render_layers(role, self._rasters[role], extent)
        if self._store:
            conditions = [pair_filter] if "pairs" in self._run["job"] else []
            if viewport.interval.date_to:
                overlap = "date_to > to_date('{}') AND date_from < to_date('{}')"
                conditions.append(overlap.format(*viewport.interval))
            request = QgsFeatureRequest(viewport.box)
            request.setFilterExpression(" AND ".join(conditions) or "TRUE")
            # A subset string would switch the file to WAL mode, in which QGIS 3.22's reads fail.
            outlines = self._store.layer.materialize(request)
            outlines.setRenderer(self._store.layer.renderer().clone())
            self._render_layers(FOOTPRINTS, [outlines], viewport.box)

    def set_footprints_visible(self, is_visible: bool) -> None:
        """Show or hide the outlines."""
        self.shows_footprints = is_visible
        self.update()

    def get_side(self) -> int:
        """Return the width and height of each date's frame."""
        raise NotImplementedError

    def get_visible_roles(self) -> list[str]:
        """Return the roles of the dates to render, earliest first."""
        raise NotImplementedError

    def get_interval(self) -> Interval:
        """Return the interval of the item in review."""
        return self._viewport.interval if self._viewport else NO_INTERVAL

    def get_date_labels(self) -> dict[str, str]:
        """Return the label of each role, earliest first."""
        names = {"before": tr("Before"), "after": tr("After")}
        if not self._run:
            return names
        if date_texts := get_date_texts(self._run):
            return date_texts
        pair = find_tile_pair(self._run, self._viewport.tile_id if self._viewport else 0)[0]
        return {
            role: " ".join(filter(None, [names.get(role), (stored.get("date") or "")[:10]]))
            for role, stored in list_rasters(pair).items()
        }

    def draw_date(self, painter: QPainter, frame: QRect, role: str) -> None:
        """Draw one date's image into `frame`, with the outlines and the marker."""
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.fillRect(frame, self.palette().mid())
        for name in (role, FOOTPRINTS) if self.shows_footprints else (role,):
            if name in self.images:
                painter.drawImage(frame, self.images[name])
        if role in self.messages:
            painter.setPen(QColor("white"))
            flags = int(Qt.AlignmentFlag.AlignCenter) | int(Qt.TextFlag.TextWordWrap)
            painter.drawText(frame, flags, self.messages[role])
        if self.shows_footprints and self._viewport and self._viewport.marked_box is not None:
            marker = _convert_to_pixels(self._viewport.marked_box, self._viewport.box, frame)
            margin = MARKER_MARGIN_PIXELS
            for color, width in ((COLORS["casing"], 4), ("white", 2)):
                painter.setPen(QPen(QColor(color), width))
                painter.drawRect(marker.adjusted(-margin, -margin, margin, margin))

    def emit_click(self, position: QPoint, frame: QRect) -> None:
        """Emit `clicked` with the map coordinates of `position`, if it is within `frame`."""
        if self._viewport and frame.contains(position):
            box, offset = self._viewport.box, position - frame.topLeft()
            x = box.xMinimum() + box.width() * offset.x() / frame.width()
            y = box.yMaximum() - box.height() * offset.y() / frame.height()
            self.clicked.emit(QgsPointXY(x, y))

    def _open_rasters(self, role: str, files: list[Json]) -> None:
        self._files[role], self._rasters[role], layers = files, [], []
        self.messages.pop(role, None)
        for stored in files:
            if (layer := open_stored_raster(stored)) is None:
                self.messages[role] = tr("Add this image to the project to see it.")
                return
            path = Path(get_source_path(layer.source()))
            is_file = stored["bytes"] is not None and is_plain_file(layer)
            if is_file and not is_same_raster(stored, path):
                message = tr("{} differs from the raster that was described.")
                self.messages[role] = message.format(path.name)
                return
            layers.append(layer)
        self._rasters[role] = stack_sheets(layers)

    def _render_layers(self, name: str, layers: list[QgsMapLayer], box: QgsRectangle) -> None:
        if not any(layer.isValid() for layer in layers):
            return
        scale = max(self.get_side(), TILE_SIZE) * self.devicePixelRatioF() / box.height()
        settings = QgsMapSettings()
        settings.setTransformContext(QgsProject.instance().transformContext())
        settings.setDestinationCrs(self._crs)
        settings.setOutputSize(QSize(round(scale * box.width()), round(scale * box.height())))
        settings.setExtent(box)
        settings.setBackgroundColor(QColor(0, 0, 0, 0))
        settings.setLayers(layers)
        job, images = QgsMapRendererSequentialJob(settings), self.images

        def store_image() -> None:
            images[name] = job.renderedImage()
            del self._jobs[job]
            job.deleteLater()
            self.update()

        job.setParent(self)
        self._jobs[job] = layers
        job.finished.connect(store_image)
        job.start()


def draw_label(painter: QPainter, frame: QRect, text: str, *, is_right: bool = False) -> None:
    """Draw `text` on a dark plate in the top left corner of `frame`, or the top right one."""
    if not text:
        return
    plate = painter.fontMetrics().boundingRect(text) + QMargins(5, 1, 5, 1)
    plate.moveTopLeft(frame.topLeft())
    if is_right:
        plate.moveRight(frame.right())
    painter.fillRect(plate, QColor(0, 0, 0, 160))
    painter.setPen(QColor("white"))
    painter.drawText(plate, int(Qt.AlignmentFlag.AlignCenter), text)


def _convert_to_pixels(box: QgsRectangle, extent: QgsRectangle, frame: QRect) -> QRectF:
    x_scale, y_scale = frame.width() / extent.width(), frame.height() / extent.height()
    return QRectF(
        frame.left() + (box.xMinimum() - extent.xMinimum()) * x_scale,
        frame.top() + (extent.yMaximum() - box.yMaximum()) * y_scale,
        box.width() * x_scale,
        box.height() * y_scale,
    )
