"""The review's list, images and decision buttons, for any `ReviewSubject`."""

from __future__ import annotations

from typing import Callable

from qgis.core import QgsVectorLayer
from qgis.gui import QgsFilterLineEdit, QgsMapCanvas
from qgis.PyQt.QtCore import QLocale, Qt
from qgis.PyQt.QtGui import QColor, QHideEvent, QKeyEvent
from qgis.PyQt.QtWidgets import QAbstractButton, QComboBox, QPushButton, QWidget

from himec_qgis.gui.correction_editor import CorrectionEditor
from himec_qgis.gui.date_strip import DateStrip
from himec_qgis.gui.date_view import Viewport
from himec_qgis.gui.review_list import ICONS, ReviewList, ReviewModel
from himec_qgis.gui.review_subjects import Item, ItemFilter, ReviewSubject, TileSubject
from himec_qgis.gui.similar_button import SimilarButton
from himec_qgis.gui.swipe_window import SwipeWindow
from himec_qgis.gui.widgets import (
    Outline,
    create_column,
    create_label,
    create_row,
    create_tool_button,
    get_theme_icon,
    zoom_to_extent,
)
from himec_qgis.i18n import tr
from himec_qgis.layers.buildings import Building, BuildingStore
from himec_qgis.layers.intervals import NO_INTERVAL, Interval
from himec_qgis.layers.review import Tile, get_correction_decision
from himec_qgis.layers.review_file import ACCEPTED, CORRECTED, REJECTED, ReviewError

# The map shows this many times the extent of the images.
MAP_EXTENT_FACTOR = 2.5


class ReviewPane(QWidget):
    """Lists a subject's items, shows their images, and saves the analyst's decisions."""

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self.layer: QgsVectorLayer | None = None
        self._canvas, self._outline = canvas, Outline(canvas, QColor("white"), 3)
        self._subject: ReviewSubject | None = None
        self._target: ItemFilter | None = None
        self._viewport: Viewport | None = None
        self._reviewed_count = self._flagged_count = 0
        self._moves_map = self._moves_map_to_target = True
        self.similar_button = SimilarButton()
        self.search, self.filter_box = QgsFilterLineEdit(), QComboBox()
        self.search.setShowSearchIcon(True)
        self.search.setPlaceholderText(tr("Search"))
        buttons = self._create_buttons()
        shortcuts = buttons | {Qt.Key.Key_S: self.similar_button}
        self.model = ReviewModel(self)
        self.list = ReviewList(self.model, {key: button.click for key, button in shortcuts.items()})
        self.comparison, self.caption = DateStrip(), create_label()
        self.swipe_window = SwipeWindow(self, self.list.keyPressEvent)
        self.date_views = (self.comparison, self.swipe_window.view)
        self.correction = CorrectionEditor()
        self.caption.setMinimumHeight(2 * self.fontMetrics().lineSpacing())
        self.details, self.status = create_label(is_small=True), create_label(is_small=True)
        self.column = create_column(
            self,
            create_row(self.search, self.filter_box, self.similar_button),
            self.list,
            self.comparison,
            self.caption,
            self.correction,
            self.details,
            create_row(*buttons.values()),
            self.status,
        )
        self.column.setStretchFactor(self.list, 1)
        self.column.setStretchFactor(self.comparison, 2)
        self._connect_signals()

    def set_result(self, layer: QgsVectorLayer | None, store: BuildingStore | None) -> None:
        """Switch to the result of `layer`, whose buildings are in `store`."""
        self.layer, self._subject = layer, None
        for view in self.date_views:
            view.set_result(layer, store)
        self.outlines_button.setVisible(store is not None)

    def load_subject(
        self, subject: ReviewSubject | None, target: ItemFilter | None, *, moves_map: bool
    ) -> None:
        """List `subject`, and then select an item that passes `target`, or the first undecided."""
        self._subject, self._target, self._moves_map_to_target = subject, target, moves_map
        self.model.date_texts = subject.date_texts if subject else {}
        self.model.load(subject.read_items() if subject else iter(()))
        names = list(subject.build_filters()) if subject else []
        if names != [self.filter_box.itemText(index) for index in range(self.filter_box.count())]:
            self.filter_box.clear()
            self.filter_box.addItems(names)
            self.search.clear()
        self._apply_filter()
        lists_tiles = subject is None or isinstance(subject, TileSubject)
        self.correct_button.setVisible(lists_tiles)
        self.similar_button.setVisible(lists_tiles and not self.model.date_texts)
        self.similar_button.clear_ranking()

    def reload_items(self) -> None:
        """Read the list again, keeping the selection and the map's extent."""
        current = self.get_current_item()
        target = (lambda item: item.fid == current.fid) if current else self._target
        self.load_subject(self._subject, target, moves_map=False)

    def select_item(self, target: ItemFilter, *, moves_map: bool) -> bool:
        """Select the first item that passes `target`, changing a filter that hides all of them.

        Returns:
            Whether there is such an item.
        """
        if not any(map(target, self.model.visible_items)):
            item = next(filter(target, self.model.items.values()), None)
            if item is None or self._subject is None:
                return False
            self.search.clear()
            filters = enumerate(self._subject.build_filters().values())
            self.filter_box.setCurrentIndex(next((i for i, passes in filters if passes(item)), 0))
        row = next((i for i, item in enumerate(self.model.visible_items) if target(item)), None)
        if row is not None:
            self._moves_map = moves_map
            self._select_row(row)
            self._moves_map = True
        return row is not None

    def get_current_item(self) -> Item | None:
        """Return the selected tile or building."""
        index = self.list.currentIndex()
        return self.model.visible_items[index.row()] if index.isValid() else None

    def get_current_interval(self) -> Interval:
        """Return the interval of the selected item of a series."""
        item = self.get_current_item()
        return item.interval if item else NO_INTERVAL

    def show_status(self, text: str) -> None:
        """Show `text` under the buttons, and in the swipe window."""
        self.status.setText(text)
        self.swipe_window.status.setText(text)

    def hideEvent(self, event: QHideEvent | None) -> None:
        """Remove the item's outline from the map, and close the swipe window."""
        self._outline.clear()
        self.swipe_window.reject()

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        """Cancel a correction on Esc."""
        if event is not None and event.key() == Qt.Key.Key_Escape:
            self._end_correction()
            self.list.setFocus()
        else:
            super().keyPressEvent(event)

    def _create_buttons(self) -> dict[int, QAbstractButton]:
        self.accept_button = QPushButton(get_theme_icon(ICONS[ACCEPTED]), tr("Accept (A)"))
        self.reject_button = QPushButton(get_theme_icon(ICONS[REJECTED]), tr("Reject (R)"))
        self.correct_button = QPushButton(get_theme_icon(ICONS[CORRECTED]), tr("Correct (C)"))
        self.undo_button = create_tool_button(
            get_theme_icon("mActionUndo"), tr("Take the decision back (U)")
        )
        self.outlines_button = create_tool_button(
            get_theme_icon("mActionShowAllLayers"), tr("Show the footprints (F)")
        )
        self.outlines_button.setCheckable(True)
        self.outlines_button.setChecked(True)
        self.swipe_button = create_tool_button(
            get_theme_icon("mActionZoomFullExtent"), tr("Swipe and flicker in a large window (V)")
        )
        return {
            Qt.Key.Key_A: self.accept_button,
            Qt.Key.Key_R: self.reject_button,
            Qt.Key.Key_C: self.correct_button,
            Qt.Key.Key_U: self.undo_button,
            Qt.Key.Key_F: self.outlines_button,
            Qt.Key.Key_V: self.swipe_button,
        }

    def _connect_signals(self) -> None:
        self.search.textChanged.connect(self._apply_filter)
        self.search.returnPressed.connect(lambda: self._select_row(0))
        self.filter_box.currentIndexChanged.connect(self._apply_filter)
        self.model.loaded.connect(self._handle_items_loaded)
        self.model.modelReset.connect(self._show_item)
        self.list.selectionModel().currentRowChanged.connect(self._show_item)
        self.accept_button.clicked.connect(lambda: self._save_review(ACCEPTED))
        self.reject_button.clicked.connect(lambda: self._save_review(REJECTED))
        self.undo_button.clicked.connect(lambda: self._save_review(""))
        self.correct_button.clicked.connect(self._begin_correction)
        self.correction.submitted.connect(self._save_correction)
        for view in self.date_views:
            self.outlines_button.toggled.connect(view.set_footprints_visible)
        self.swipe_button.clicked.connect(self._open_swipe_window)
        self.swipe_window.view.resized.connect(self._update_swipe_view)
        self.similar_button.clicked.connect(self._find_similar)
        self.similar_button.ranked.connect(self._apply_ranking)
        self.similar_button.status_changed.connect(self.show_status)

    def _find_similar(self) -> None:
        item = self.get_current_item()
        self.similar_button.update_ranking(self.layer, item.tile_id if item else None)

    def _apply_ranking(self, similarities: dict[int, float]) -> None:
        self.model.similarities = similarities
        if self._subject and similarities:
            self.list.show_columns((*self._subject.columns, "similarity"), "similarity")
        elif self._subject:
            self.list.show_columns(self._subject.columns, self._subject.sort_column)
        self._select_row(0)

    def _handle_items_loaded(self) -> None:
        items = self.model.items.values()
        flagged = list(filter(self._subject.is_flagged, items)) if self._subject else []
        self._flagged_count = len(flagged)
        self._reviewed_count = sum(bool(item.review) for item in flagged)
        self._show_item()
        moves_map = self._moves_map_to_target
        if not (self._target and self.select_item(self._target, moves_map=moves_map)):
            rows = self.model.visible_items
            if first := next((item for item in rows if not item.review), rows[0] if rows else None):
                self.select_item(lambda item: item is first, moves_map=moves_map)

    def _apply_filter(self) -> None:
        filters = self._subject.build_filters() if self._subject else {}
        self.model.set_filter(filters.get(self.filter_box.currentText(), bool), self.search.text())

    def _select_row(self, row: int) -> None:
        if row < len(self.model.visible_items) and self.isVisible():
            self.list.selectRow(row)
            self.list.setFocus()

    def _show_item(self) -> None:
        item = self.get_current_item()
        self._show_decision(item)
        located = self._subject.locate_item(item) if item and self._subject else None
        self._viewport = located[1] if located else None
        self.comparison.show_viewport(self._viewport)
        self._update_swipe_view()
        self._outline.clear()
        if located and self.layer is not None:
            outline, viewport = located
            if viewport.marked_box is not None:
                outline = outline.fromRect(viewport.marked_box.buffered(3 * viewport.pixel_size[0]))
            self._outline.show(outline, self.layer.crs())
            if self._moves_map:
                zoom_to_extent(self._canvas, self.layer, viewport.box.scaled(MAP_EXTENT_FACTOR))

    def _open_swipe_window(self) -> None:
        self.swipe_window.show()
        self.swipe_window.activateWindow()
        self._update_swipe_view()

    def _update_swipe_view(self) -> None:
        is_open = self.swipe_window.isVisible()
        self.swipe_window.view.show_viewport(self._viewport if is_open else None)

    def _show_decision(self, item: Item | None) -> None:
        self._end_correction()
        subject = self._subject
        self.caption.setText(item.text if item else "")
        self.swipe_window.caption.setText(self.caption.text())
        self.details.setText("\n".join(subject.get_detail_lines(item) if item and subject else []))
        self.details.setVisible(bool(self.details.text()))
        is_tile = isinstance(item, Tile)
        can_accept = item.status == "ok" if isinstance(item, Tile) else item is not None
        self.accept_button.setEnabled(can_accept)
        # Of an unchanged tile, a missed change is noted by correcting it.
        self.reject_button.setEnabled(bool(can_accept and subject and subject.is_flagged(item)))
        self.correct_button.setEnabled(is_tile)
        self.similar_button.setEnabled(is_tile or self.similar_button.isChecked())
        self.undo_button.setEnabled(item is not None and item.can_undo)
        self.swipe_button.setEnabled(item is not None)
        if subject is None:
            text = tr("Describe changes or scenes, or add a result's GeoPackage to the project.")
        elif self.model.is_loading:
            text = tr("Reading the result…")
        else:
            counts = (self._reviewed_count, self._flagged_count, len(self.model.visible_items))
            text = subject.get_progress_text().format(*map(QLocale().toString, counts))
        self.show_status(text)

    def _save_review(self, review: str) -> None:
        if subject := self._subject:
            self._save_decision(lambda item: subject.save_review(item, review), bool(review))

    def _save_correction(self, caption: str, has_change: bool | None) -> None:
        subject, tile = self._subject, self.get_current_item()
        if isinstance(subject, TileSubject) and isinstance(tile, Tile):
            review = get_correction_decision(tile, has_change)
            self._save_decision(
                lambda _: subject.save_review(tile, review, caption, has_change), True
            )

    def _save_decision(self, save: Callable[[Item], list[Item]], advances: bool) -> None:
        item, row, subject = self.get_current_item(), self.list.currentIndex().row(), self._subject
        if item is None or subject is None:
            return
        try:
            updated_items = save(item)
        except ReviewError as error:
            self.show_status(str(error))
            return
        if isinstance(item, Building) and item.is_edited and not (advances or item.own_review):
            # Reverting an edit can add and remove several buildings.
            self.reload_items()
            return
        self.model.replace_items(updated_items)
        has_review = bool(self.model.items[item.fid].review)
        self._reviewed_count += subject.is_flagged(item) * (has_review - bool(item.review))
        self.list.setFocus()
        if advances and row + 1 < len(self.model.visible_items):
            self._select_row(row + 1)
        else:
            self._show_item()

    def _begin_correction(self) -> None:
        tile, subject = self.get_current_item(), self._subject
        if isinstance(tile, Tile) and isinstance(subject, TileSubject):
            caption = tile.correction or (tile.text if tile.changed or tile.scene else "")
            self.swipe_window.reject()
            self.caption.hide()
            self.correction.start_editing(caption, is_scene=subject.has_scenes)

    def _end_correction(self) -> None:
        self.correction.hide()
        self.caption.show()
