"""A large window that swipes or flickers between the dates of the item in review."""

from __future__ import annotations

from typing import Callable

from qgis.PyQt.QtCore import QPoint, QRect, Qt, QTimer, pyqtSignal
from qgis.PyQt.QtGui import (
    QColor,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QResizeEvent,
)
from qgis.PyQt.QtWidgets import QDialog, QPushButton, QWidget

from himec_qgis.gui.date_view import DateView, draw_label
from himec_qgis.gui.widgets import create_column, create_label, create_row
from himec_qgis.i18n import tr

FLICKER_MS = 500
RESIZE_DEBOUNCE_MS = 150
SCREEN_FRACTION = 0.85
SWIPE_STEP = 0.05
HANDLE_RADIUS = 9


class SwipeView(DateView):
    """Shows an item's earlier date left of a divider and its later one right, or each in turn.

    Attributes:
        divider: The divider's position, as a fraction of the image's width.
    """

    resized = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.divider = 0.5
        self._date_index = 0
        self._press_position = QPoint()
        self._flicker_timer = QTimer(self)
        self._flicker_timer.timeout.connect(self.show_next_date)
        self._resize_timer = QTimer(self)
        self._resize_timer.setSingleShot(True)
        self._resize_timer.timeout.connect(self.resized)
        self.setCursor(Qt.CursorShape.SplitHCursor)

    def set_flickering(self, is_flickering: bool) -> None:
        """Start or stop alternating between the dates."""
        if is_flickering:
            self._flicker_timer.start(FLICKER_MS)
        else:
            self._flicker_timer.stop()
        self.update()

    def show_next_date(self) -> None:
        """Advance the flicker by one date."""
        self._date_index += 1
        self.update()

    def move_divider(self, fraction: float) -> None:
        """Put the divider at `fraction` of the image's width."""
        self.divider = min(max(fraction, 0), 1)
        self.update()

    def get_visible_roles(self) -> list[str]:
        """Return the two dates of the item's interval, or else all dates."""
        roles = list(self.get_date_labels())
        return [role for role in roles if role in self.get_interval()] or roles

    def get_side(self) -> int:
        """Return the largest side that fits."""
        return int(min(self.width(), self.height()))

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        """Emit `resized` once the size has settled."""
        self._resize_timer.start(RESIZE_DEBOUNCE_MS)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        """Draw the current date, or both sides of the divider."""
        painter, frame = QPainter(self), self._get_frame()
        labels = self.get_date_labels()
        dates = [(role, labels[role]) for role in self.get_visible_roles()]
        painter.setClipRect(frame)
        if self._flicker_timer.isActive() or len(dates) == 1:
            role, label = dates[self._date_index % len(dates)]
            self.draw_date(painter, frame, role)
            draw_label(painter, frame, label)
        else:
            self.draw_date(painter, frame, dates[-1][0])
            draw_label(painter, frame, dates[-1][1], is_right=True)
            width = round(self.divider * frame.width())
            painter.setClipRect(QRect(frame.left(), frame.top(), width, frame.height()))
            self.draw_date(painter, frame, dates[0][0])
            draw_label(painter, frame, dates[0][1])
            painter.setClipping(False)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(QColor("white"), 2))
            x = frame.left() + width
            painter.drawLine(x, frame.top(), x, frame.bottom())
            painter.setBrush(QColor(0, 0, 0, 160))
            painter.drawEllipse(QPoint(x, frame.center().y()), HANDLE_RADIUS, HANDLE_RADIUS)
        painter.end()

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        """Note where a click or a drag begins."""
        if event is not None:
            self._press_position = event.pos()

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        """Drag the divider."""
        if event is not None:
            frame = self._get_frame()
            self.move_divider((event.pos().x() - frame.left()) / frame.width())

    def mouseReleaseEvent(self, event: QMouseEvent | None) -> None:
        """Emit the clicked point, unless the divider was dragged."""
        if event is not None and event.pos() == self._press_position:
            self.emit_click(event.pos(), self._get_frame())

    def _get_frame(self) -> QRect:
        side = self.get_side()
        return QRect((self.width() - side) // 2, (self.height() - side) // 2, side, side)


class SwipeWindow(QDialog):
    """Holds a `SwipeView`, and passes the keys that it does not use to `handle_key`."""

    def __init__(self, parent: QWidget, handle_key: Callable[[QKeyEvent], None]) -> None:
        super().__init__(parent)
        self._handle_key = handle_key
        self.setWindowTitle(tr("Swipe and flicker"))
        self.view, self.caption = SwipeView(), create_label()
        self.status = create_label(is_small=True)
        self.flicker_button = QPushButton(tr("Flicker (Space)"))
        self.flicker_button.setCheckable(True)
        self.flicker_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.flicker_button.setAutoDefault(False)
        self.flicker_button.toggled.connect(self.view.set_flickering)
        self.finished.connect(lambda: self.flicker_button.setChecked(False))
        hint = tr(
            "Drag, or press ← →, to swipe. A accepts, R rejects, U undoes, F hides the outlines."
        )
        top = create_row(self.caption, self.flicker_button)
        top.setStretch(0, 1)
        column = create_column(self, top, self.view, create_label(hint, is_small=True), self.status)
        column.setStretchFactor(self.view, 1)
        if (screen := self.screen()) is not None:
            height = round(SCREEN_FRACTION * screen.availableGeometry().height())
            self.resize(height - 5 * self.fontMetrics().height(), height)

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        """Swipe, flicker or close, or else act as the review's list does."""
        steps: dict[int, float] = {Qt.Key.Key_Left: -SWIPE_STEP, Qt.Key.Key_Right: SWIPE_STEP}
        if event is None:
            return
        if event.key() in steps:
            self.view.move_divider(self.view.divider + steps[event.key()])
        elif event.key() == Qt.Key.Key_Space:
            self.flicker_button.toggle()
        elif event.key() in (Qt.Key.Key_Escape, Qt.Key.Key_V):
            self.reject()
        else:
            self._handle_key(event)
