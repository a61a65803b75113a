"""The review's table model and view, which stay responsive with 100,000 rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any, Callable

from qgis.PyQt.QtCore import (
    QAbstractTableModel,
    QEvent,
    QModelIndex,
    QObject,
    Qt,
    QTimer,
    pyqtSignal,
)
from qgis.PyQt.QtGui import QKeyEvent, QResizeEvent
from qgis.PyQt.QtWidgets import QAbstractItemView, QHeaderView, QTableView

from himec_qgis.gui.review_subjects import Item, ItemFilter
from himec_qgis.gui.widgets import get_theme_icon
from himec_qgis.i18n import tr
from himec_qgis.layers.review_file import ACCEPTED, CORRECTED, REJECTED

LOAD_BATCH_SIZE = 1000
COLUMNS = (
    *("review", "text", "interval", "tile_id", "appeared", "removed"),
    *("area_m2", "p_change", "confidence", "similarity"),
)
CAPTION, SIMILARITY = map(COLUMNS.index, ("text", "similarity"))
ICONS = {ACCEPTED: "mIconSuccess", REJECTED: "mIconDelete", CORRECTED: "mActionToggleEditing"}
ROOT_INDEX = QModelIndex()


def _get_headings() -> dict[str, tuple[str, str]]:
    """Return each column's heading and its tip."""
    return {
        "review": ("", tr("Review")),
        "text": (tr("Description"), tr("A tile's caption, or a building's class")),
        "interval": (tr("Between"), tr("The last date before the change, and the first after it")),
        "tile_id": (tr("Tile"), tr("The tile that holds most of the building")),
        "appeared": (tr("Built"), tr("Buildings built")),
        "removed": (tr("Removed"), tr("Buildings removed")),
        "area_m2": (tr("Area\nin m²"), tr("The area of the buildings")),
        "p_change": (tr("Change\nscore"), tr("Probability of change")),
        "confidence": (tr("Confidence"), tr("The model's confidence")),
        "similarity": (tr("Likeness"), tr("Likeness to the chosen tile")),
    }


class ReviewModel(QAbstractTableModel):
    """Holds all `items` by feature id, and the filtered, sorted `visible_items`."""

    loaded = pyqtSignal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.items: dict[int, Item] = {}
        self.visible_items: list[Item] = []
        self.similarities: dict[int, float] = {}
        """By `tile_id`, while similar tiles are ranked."""
        self.date_texts: dict[str, str] = {}
        self._unread: Iterator[Item] = iter(())
        self._filter: ItemFilter = bool
        self._words: list[str] = []
        self._order = CAPTION, False
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._load_batch)

    @property
    def is_loading(self) -> bool:
        """Whether batches remain to be read."""
        return bool(self._timer.isActive())

    def load(self, items: Iterator[Item]) -> None:
        """Read `items` in batches from the event loop, and then emit `loaded`."""
        self.items = {}
        self._unread = items
        self._update_rows()
        self._timer.start()

    def set_filter(self, item_filter: ItemFilter, words: str) -> None:
        """Show the items that pass `item_filter` and contain all of `words`."""
        self._filter, self._words = item_filter, words.casefold().split()
        self._update_rows()

    def replace_items(self, items: list[Item]) -> None:
        """Update rows without sorting or filtering again, so that a decision can be undone."""
        updated = {item.fid: item for item in items}
        self.items.update(updated)
        for row, item in enumerate(self.visible_items):
            if item.fid in updated:
                self.visible_items[row] = updated[item.fid]
                self.dataChanged.emit(self.index(row, 0), self.index(row, len(COLUMNS) - 1))

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        """Sort the rows by `column`."""
        self._order = column, order == Qt.SortOrder.DescendingOrder
        self._update_rows()

    def rowCount(self, parent: QModelIndex = ROOT_INDEX) -> int:
        """Return the number of visible items."""
        return 0 if parent.isValid() else len(self.visible_items)

    def columnCount(self, parent: QModelIndex = ROOT_INDEX) -> int:
        """Return the number of columns, including hidden ones."""
        return len(COLUMNS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        """Return a column's heading or tooltip."""
        if orientation != Qt.Orientation.Horizontal:
            return None
        heading, tip = _get_headings()[COLUMNS[section]]
        texts: dict[int, str] = {
            Qt.ItemDataRole.DisplayRole: heading,
            Qt.ItemDataRole.ToolTipRole: tip,
        }
        return texts.get(role)

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        """Return a cell's text, icon or alignment."""
        name = COLUMNS[index.column()]
        value = self._get_value_getter(index.column())(self.visible_items[index.row()])
        if name == "review":
            if role == Qt.ItemDataRole.DecorationRole and value in ICONS:
                return get_theme_icon(ICONS[value])
            return value if role == Qt.ItemDataRole.AccessibleTextRole else None
        if role == Qt.ItemDataRole.DisplayRole:
            digits = 0 if name in ("appeared", "removed", "area_m2") else 2
            if name == "interval":
                return "\n".join(value.format_dates(self.date_texts))
            if name in ("text", "tile_id"):
                return str(value)
            return f"{value:.{digits}f}" if value else ""
        if role == Qt.ItemDataRole.TextAlignmentRole and name != "text":
            return int(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        return None

    def _get_value_getter(self, column: int) -> Callable[[Item], Any]:
        if column == SIMILARITY:
            return lambda item: self.similarities.get(item.tile_id, 0.0)
        return lambda item: getattr(item, COLUMNS[column], 0)

    def _load_batch(self) -> None:
        items = list(islice(self._unread, LOAD_BATCH_SIZE))
        self.items.update((item.fid, item) for item in items)
        if len(items) < LOAD_BATCH_SIZE:
            self._timer.stop()
            self._update_rows()
            self.loaded.emit()

    def _update_rows(self) -> None:
        visible_items = list(filter(self._filter, self.items.values()))
        if self._words:
            # Captions repeat, so each is searched once.
            texts = [item.search_text for item in visible_items]
            found = {
                text for text in set(texts) if all(word in text.casefold() for word in self._words)
            }
            visible_items = [item for item, text in zip(visible_items, texts) if text in found]
        column, is_descending = self._order
        visible_items.sort(key=self._get_value_getter(column), reverse=is_descending)
        self.beginResetModel()
        self.visible_items = visible_items
        self.endResetModel()


class ReviewList(QTableView):
    """The table view, which calls the function in `shortcuts` for each review shortcut."""

    def __init__(self, model: ReviewModel, shortcuts: dict[int, Callable[[], None]]) -> None:
        super().__init__()
        self.shortcuts = shortcuts
        self._follows_current = False
        self._column_names: tuple[str, ...] = ()
        # Fitting every row would take seconds, so only those in view are fitted, once idle.
        self._fit_timer = QTimer(self)
        self._fit_timer.setSingleShot(True)
        self._fit_timer.timeout.connect(self._fit_visible_rows)
        self.setModel(model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setTabKeyNavigation(False)
        self.setShowGrid(False)
        self.setTextElideMode(Qt.TextElideMode.ElideNone)
        self.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerItem)
        self.setAlternatingRowColors(True)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(round(self.fontMetrics().height() * 1.5))
        header, digit = self.horizontalHeader(), self.fontMetrics().horizontalAdvance("0")
        font = header.font()
        font.setPointSizeF(font.pointSizeF() * 0.88)
        header.setFont(font)
        header.setMinimumSectionSize(digit)
        header.setHighlightSections(False)
        header.setSectionResizeMode(CAPTION, QHeaderView.ResizeMode.Stretch)
        for column, name in enumerate(COLUMNS):
            heading_width = header.fontMetrics().size(0, _get_headings()[name][0]).width()
            if name == "interval":
                heading_width = self.fontMetrics().horizontalAdvance("0000-00-00")
            # The columns by which a list starts leave room for the sort indicator.
            padding = digit * (4 if name in ("area_m2", "tile_id", "similarity") else 2)
            header.resizeSection(column, max(heading_width + padding, 3 * digit))
        self.show_columns(("review", "text"), "text")
        self.setSortingEnabled(True)
        scrolled = self.verticalScrollBar().valueChanged
        for signal in (model.modelReset, model.dataChanged, header.sectionResized, scrolled):
            signal.connect(lambda: self._fit_timer.start(0))

    def show_columns(self, names: tuple[str, ...], sort_name: str) -> None:
        """Show only the columns `names`, sorted by `sort_name`, unless they are shown already."""
        if names == self._column_names:
            return
        self._column_names = names
        order = (
            Qt.SortOrder.AscendingOrder if sort_name == "tile_id" else Qt.SortOrder.DescendingOrder
        )
        for column, name in enumerate(COLUMNS):
            self.setColumnHidden(column, name not in names)
        self.sortByColumn(COLUMNS.index(sort_name), order)

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        """Fit the rows that have come into view."""
        super().resizeEvent(event)
        self._fit_timer.start(0)

    def _fit_visible_rows(self) -> None:
        """Make each row in view as tall as its wrapped caption."""
        row, height = max(self.rowAt(0), 0), self.viewport().height()
        while row < self.model().rowCount() and self.rowViewportPosition(row) < height:
            self.resizeRowToContents(row)
            row += 1
        if self._follows_current:
            self.scrollTo(self.currentIndex())
        self._follows_current = False

    def currentChanged(self, current: QModelIndex, previous: QModelIndex) -> None:
        """Keep the new row in view when the rows are next fitted."""
        super().currentChanged(current, previous)
        self._follows_current = True
        self._fit_timer.start(0)

    def event(self, event: QEvent | None) -> bool:
        """Claim the review's shortcuts."""
        # QGIS's single-letter shortcuts would otherwise take precedence.
        if (
            isinstance(event, QKeyEvent)
            and event.type() == QEvent.Type.ShortcutOverride
            and self._is_review_shortcut(event)
        ):
            event.accept()
            return True
        return bool(super().event(event))

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        """Run a review shortcut, ignoring auto-repeat."""
        if event is None or not self._is_review_shortcut(event):
            super().keyPressEvent(event)
        elif not event.isAutoRepeat():
            self.shortcuts[event.key()]()

    def keyboardSearch(self, search: str | None) -> None:
        """Disable type-ahead search, which could change the item just before a decision."""

    def _is_review_shortcut(self, event: QKeyEvent) -> bool:
        return event.key() in self.shortcuts and event.modifiers() == Qt.KeyboardModifier.NoModifier
