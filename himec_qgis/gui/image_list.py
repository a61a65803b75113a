"""The panel's list of the images of a series, each with an editable date."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from qgis.core import QgsProject, QgsRasterLayer
from qgis.PyQt.QtCore import Qt, QTimer, pyqtSignal, pyqtSlot
from qgis.PyQt.QtWidgets import (
    QAbstractItemView,
    QFileDialog,
    QHeaderView,
    QMenu,
    QPushButton,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from himec_qgis.gui.task_runner import TaskRunner
from himec_qgis.gui.widgets import create_column, create_row, create_tool_button, get_theme_icon
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.sources import get_source_path, is_plain_file
from himec_qgis.processing.describe_series import ReadDates

NAME_COLUMN, DATE_COLUMN = range(2)
MIN_VISIBLE_ROWS, MAX_VISIBLE_ROWS = 3, 8
PROJECT_ENTRY = ("himec", "SERIES")


@dataclass
class ImageEntry:
    """One image of the list.

    Attributes:
        source: A layer's id, or the path of a directory of sheets.
        date: The text of its date, or the empty string.
        date_source: "metadata", "file name", "layer name" or "user". Empty until it is read.
    """

    source: str
    date: str = ""
    date_source: str = ""

    def get_layer(self) -> QgsRasterLayer | None:
        """Return the project's layer, or None for a directory."""
        return QgsProject.instance().mapLayer(self.source)

    def get_name(self) -> str:
        """Return the name of the layer or directory."""
        layer = self.get_layer()
        return Path(self.source).name if layer is None else str(layer.name())

    def get_path(self) -> str | None:
        """Return the local file or directory, if the image is one."""
        if (layer := self.get_layer()) is None:
            return self.source
        return get_source_path(layer.source()) if is_plain_file(layer) else None

    def get_given_date(self) -> str:
        """Return the date for the algorithm: none if the runtime reads the same from the file."""
        return "" if self.date_source in ("metadata", "file name") else self.date


class ImageList(QWidget):
    """Lists layers and directories by date, and fills in the dates that they state.

    Args:
        is_single: Whether the list holds one image, which the next one replaces.
    """

    changed = pyqtSignal()

    def __init__(self, *, is_single: bool = False) -> None:
        super().__init__()
        self._is_single = is_single
        self.entries: list[ImageEntry] = []
        self._pending: list[ImageEntry] = []
        self.table = QTableWidget(0, 2)
        self.table.setHorizontalHeaderLabels([tr("Image"), tr("Date")])
        self.table.setAccessibleName(tr("Images and their dates"))
        self.table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.table.setTabKeyNavigation(False)
        self.table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.table.setWordWrap(False)
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setDefaultSectionSize(round(self.fontMetrics().height() * 1.5))
        header = self.table.horizontalHeader()
        header.setHighlightSections(False)
        header.setSectionResizeMode(NAME_COLUMN, QHeaderView.ResizeMode.Stretch)
        header.resizeSection(DATE_COLUMN, self.fontMetrics().horizontalAdvance("0" * 16))
        label = tr("Choose") if is_single else tr("Add")
        self.add_button = QPushButton(get_theme_icon("symbologyAdd"), label)
        self.add_menu = QMenu(self)
        self.add_button.setMenu(self.add_menu)
        self.remove_button = create_tool_button(
            get_theme_icon("symbologyRemove"), tr("Remove the selected images from the list")
        )
        buttons = create_row(self.add_button, self.remove_button, None)
        create_column(self, self.table, buttons).setContentsMargins(0, 0, 0, 0)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self.setFocusProxy(self.add_button)
        self._runner = TaskRunner(self, hidden=True)
        self._runner.succeeded.connect(self._store_dates)
        self._runner.failed.connect(lambda: self._store_dates({}))
        self.add_menu.aboutToShow.connect(self._fill_menu)
        self.remove_button.clicked.connect(self._remove_selected)
        self.table.itemChanged.connect(self._store_edit)
        self.table.itemClicked.connect(self._edit_date)
        self._update_timer = QTimer(self)
        self._update_timer.setSingleShot(True)
        self._update_timer.timeout.connect(self._update_entries)
        QgsProject.instance().layersRemoved.connect(self._drop_layers)
        self._show_entries()

    @property
    def is_reading(self) -> bool:
        """Whether the date of an image is still being read."""
        return any(not entry.date_source for entry in self.entries)

    def add_sources(self, sources: list[str]) -> None:
        """Append the layer ids and directories that are not yet listed."""
        if self._is_single:
            self.entries = []
        listed = {entry.source for entry in self.entries}
        self.entries += [ImageEntry(source) for source in sources if source not in listed]
        self._update_entries()

    def get_input_error(self) -> str | None:
        """Return a message unless there are enough images, and each has a date."""
        if len(self.entries) < (1 if self._is_single else 2):
            return tr("Choose the new image.") if self._is_single else tr("Add two or more images.")
        if self.is_reading:
            return tr("Reading the dates…")
        undated = next((entry for entry in self.entries if not entry.date), None)
        return tr("Enter the date of {}.").format(undated.get_name()) if undated else None

    def get_parameters(self) -> Json:
        """Return RASTERS and DATES."""
        return {
            "RASTERS": [entry.source for entry in self.entries],
            "DATES": ",".join(entry.get_given_date() for entry in self.entries),
        }

    def save_entries(self) -> None:
        """Store the list in the project."""
        text = json.dumps(list(map(asdict, self.entries)))
        QgsProject.instance().writeEntry(*PROJECT_ENTRY, text)

    def restore_entries(self) -> None:
        """Show the list that the project has stored. Only the user's own dates are kept."""
        stored = json.loads(QgsProject.instance().readEntry(*PROJECT_ENTRY)[0] or "[]")
        entries = [ImageEntry(**values) for values in stored]
        self.entries = [
            entry if entry.date_source == "user" else ImageEntry(entry.source)
            for entry in entries
            if entry.get_layer() is not None or Path(entry.source).is_dir()
        ]
        self._update_entries()

    def shut_down(self) -> None:
        """Stop reading dates."""
        self._runner.cancel_and_wait()

    def _fill_menu(self) -> None:
        self.add_menu.clear()
        listed = {entry.source for entry in self.entries}
        layers = [
            layer
            for layer in QgsProject.instance().layerTreeRoot().layerOrder()
            if isinstance(layer, QgsRasterLayer) and layer.id() not in listed
        ]
        file_ids = [layer.id() for layer in layers if is_plain_file(layer)]
        if len(file_ids) > 1 and not self._is_single:
            self.add_menu.addAction(
                tr("All raster files in the project"), partial(self.add_sources, file_ids)
            )
            self.add_menu.addSeparator()
        for layer in layers:
            self.add_menu.addAction(
                get_theme_icon("mIconRaster"),
                layer.name().replace("&", "&&"),
                partial(self.add_sources, [layer.id()]),
            )
        self.add_menu.addSeparator()
        self.add_menu.addAction(
            get_theme_icon("mIconFolder"), tr("Folder of sheets…"), self._choose_directory
        )

    def _choose_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, tr("The sheets of one date")):
            self.add_sources([directory])

    def _remove_selected(self) -> None:
        rows = {index.row() for index in self.table.selectedIndexes()}
        self.entries = [entry for row, entry in enumerate(self.entries) if row not in rows]
        self.table.clearSelection()
        self._update_entries()

    @pyqtSlot("QStringList")
    def _drop_layers(self, layer_ids: list[str]) -> None:
        if any(entry.source in layer_ids for entry in self.entries):
            self.entries = [entry for entry in self.entries if entry.source not in layer_ids]
            self._update_entries()

    def _edit_date(self, item: QTableWidgetItem) -> None:
        if item.column() == DATE_COLUMN:
            self.table.editItem(item)

    def _store_edit(self, item: QTableWidgetItem) -> None:
        entry, text = self.entries[item.row()], item.text().strip()
        # An emptied date is read from the image again.
        entry.date, entry.date_source = text, "user" if text else ""
        # The edited item must not be replaced within its own signal.
        self._update_timer.start()

    def _update_entries(self) -> None:
        self.entries.sort(key=lambda entry: (not entry.date, entry.date))
        self._show_entries()
        if self.is_reading and not self._runner.is_running:
            self._pending = [entry for entry in self.entries if not entry.date_source]
            parameters = {
                "PATHS": [entry.get_path() for entry in self._pending],
                "LABELS": [entry.get_name() for entry in self._pending],
            }
            self._runner.start(ReadDates(), parameters)
        self.changed.emit()

    def _store_dates(self, outputs: Json) -> None:
        for entry, date in zip(self._pending, outputs.get("dates") or [None] * len(self._pending)):
            if not entry.date_source:
                entry.date, entry.date_source = date or ("", "user")
        self._update_entries()

    def _show_entries(self) -> None:
        tips = {
            "metadata": tr("From the file's metadata. Click to change it."),
            "file name": tr("From the file's name. Click to change it."),
            "layer name": tr("From the layer's name. Click to change it."),
        }
        self.table.blockSignals(True)
        self.table.setRowCount(len(self.entries))
        for row, entry in enumerate(self.entries):
            icon = get_theme_icon("mIconFolder" if entry.get_layer() is None else "mIconRaster")
            name_item = QTableWidgetItem(icon, entry.get_name())
            name_item.setFlags(name_item.flags() & ~Qt.ItemFlag.ItemIsEditable)
            date_item = QTableWidgetItem(entry.date)
            date_item.setToolTip(tips.get(entry.date_source, tr("Click to enter YYYY-MM-DD.")))
            if entry.date_source and not entry.date:
                date_item.setIcon(get_theme_icon("mIconWarning"))
            self.table.setItem(row, NAME_COLUMN, name_item)
            self.table.setItem(row, DATE_COLUMN, date_item)
        self.table.blockSignals(False)
        row_count = min(max(len(self.entries), MIN_VISIBLE_ROWS), MAX_VISIBLE_ROWS)
        if self._is_single:
            row_count = 1
        height = row_count * self.table.verticalHeader().defaultSectionSize()
        height += self.table.horizontalHeader().sizeHint().height() + 2 * self.table.frameWidth()
        self.table.setFixedHeight(height)
        self.remove_button.setEnabled(bool(self.entries))
