"""The review's images, side by side."""

from __future__ import annotations

import math

from qgis.PyQt.QtCore import QRect, Qt
from qgis.PyQt.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QResizeEvent
from qgis.PyQt.QtWidgets import QScrollBar

from himec_qgis.gui.date_view import DateView, Viewport, draw_label
from himec_qgis.layers.results import COLORS

GAP_PIXELS = 4
MIN_SIDE, MAX_SIDE = 120, 420
MAX_VISIBLE_DATES = 8
"""A longer series gets a scroll bar."""
MAX_SINGLE_ROW_DATES = 3
BORDER_PIXELS = 3


class DateStrip(DateView):
    """Shows one square image for each date, with a border around those of the item's interval."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumHeight(MIN_SIDE)
        self.scroll_bar = QScrollBar(Qt.Orientation.Horizontal, self)
        self.scroll_bar.setPageStep(MAX_VISIBLE_DATES)
        self.scroll_bar.hide()
        self.scroll_bar.valueChanged.connect(self.render_viewport)

    def show_viewport(self, viewport: Viewport | None) -> None:
        """Scroll to the end of the viewport's interval, and render the visible dates."""
        roles = list(self.get_date_labels())
        self.scroll_bar.blockSignals(True)
        self.scroll_bar.setMaximum(max(len(roles) - MAX_VISIBLE_DATES, 0))
        if viewport and viewport.interval.date_to in roles:
            self.scroll_bar.setValue(
                roles.index(viewport.interval.date_to) - MAX_VISIBLE_DATES // 2
            )
        self.scroll_bar.blockSignals(False)
        self.scroll_bar.setVisible(self.scroll_bar.maximum() > 0)
        super().show_viewport(viewport)
        self._update_layout()

    def get_visible_roles(self) -> list[str]:
        """Return the roles within the scroll bar's page."""
        return list(self.get_date_labels())[self.scroll_bar.value() :][:MAX_VISIBLE_DATES]

    def get_side(self) -> int:
        """Return the largest side that fits."""
        return self._fit_grid(self.height() - self._get_scroll_bar_height())[0]

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        """Limit the height to that of square images."""
        self._update_layout()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        """Draw each image with its outlines and label."""
        painter, labels = QPainter(self), self.get_date_labels()
        for frame, role in zip(self._get_frames(), self.get_visible_roles()):
            painter.setClipRect(frame)
            self.draw_date(painter, frame, role)
            if len(labels) > 2 and role in self.get_interval():
                # The clip removes the outer half of each line.
                for color, width in (
                    (COLORS["casing"], BORDER_PIXELS + 1),
                    ("yellow", BORDER_PIXELS),
                ):
                    pen = QPen(QColor(color), 2 * width)
                    pen.setJoinStyle(Qt.PenJoinStyle.MiterJoin)
                    painter.setPen(pen)
                    painter.drawRect(frame)
            draw_label(painter, frame, labels[role])
        painter.end()

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        """Emit the clicked point."""
        if event is not None:
            for frame in self._get_frames():
                self.emit_click(event.pos(), frame)

    def _update_layout(self) -> None:
        side, column_count = self._fit_grid(2 * (MAX_SIDE + GAP_PIXELS))
        row_count = math.ceil(len(self.get_visible_roles()) / column_count)
        bar_height = self._get_scroll_bar_height()
        # Not the minimum height: that would add a scroll bar, which changes the width again.
        height = row_count * (side + GAP_PIXELS) - GAP_PIXELS + bar_height
        self.setMaximumHeight(max(height, MIN_SIDE))
        self.scroll_bar.setGeometry(0, self.height() - bar_height, self.width(), bar_height)

    def _get_scroll_bar_height(self) -> int:
        return 0 if self.scroll_bar.isHidden() else int(self.scroll_bar.sizeHint().height())

    def _fit_grid(self, height: int) -> tuple[int, int]:
        """Return the side and the column count of the largest images, in one row or two."""
        count = len(self.get_visible_roles())
        grids = []
        for row_count in (1, 2) if count > MAX_SINGLE_ROW_DATES else (1,):
            column_count = math.ceil(count / row_count)
            width_step = int(self.width() + GAP_PIXELS) // max(column_count, 2)
            step = min(width_step, (height + GAP_PIXELS) // row_count)
            grids.append((min(step - GAP_PIXELS, MAX_SIDE), column_count))
        return max(grids)

    def _get_frames(self) -> list[QRect]:
        side, column_count = self._fit_grid(self.height() - self._get_scroll_bar_height())
        step = side + GAP_PIXELS
        margin = (self.width() + GAP_PIXELS - column_count * step) // 2
        cells = (divmod(index, column_count) for index in range(len(self.get_visible_roles())))
        return [QRect(margin + column * step, row * step, side, side) for row, column in cells]
