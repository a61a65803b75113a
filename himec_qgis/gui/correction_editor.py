"""The editor for a corrected caption, and for whether its tile changed."""

from __future__ import annotations

from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtGui import QKeyEvent
from qgis.PyQt.QtWidgets import QLabel, QLineEdit, QPushButton, QWidget

from himec_qgis.gui.widgets import row, stack
from himec_qgis.i18n import tr


class CorrectionEditor(QWidget):
    """Neither answer is a default, so that a correction never counts as a change by omission."""

    submitted = pyqtSignal(str, object)
    """The caption, and whether the tile changed: None for a scene."""

    def __init__(self) -> None:
        super().__init__()
        self.caption_edit, self._question = QLineEdit(), QWidget()
        self.caption_edit.setPlaceholderText(tr("Your caption. Enter goes on, and Esc cancels."))
        self.changed_button = QPushButton(tr("Yes (Y)"))
        self.unchanged_button = QPushButton(tr("No (N)"))
        self._buttons: dict[int, QPushButton] = {
            Qt.Key.Key_Y: self.changed_button,
            Qt.Key.Key_N: self.unchanged_button,
        }
        question_row = row(QLabel(tr("Did the tile change?")), *self._buttons.values())
        stack(self._question, question_row).setContentsMargins(0, 0, 0, 0)
        stack(self, self.caption_edit, self._question).setContentsMargins(0, 0, 0, 0)
        self.caption_edit.textChanged.connect(self._enable_buttons)
        self.caption_edit.returnPressed.connect(self._confirm_caption)
        self.changed_button.clicked.connect(lambda: self._submit(True))
        self.unchanged_button.clicked.connect(lambda: self._submit(False))
        self._enable_buttons()

    def start_editing(self, caption: str, *, is_scene: bool) -> None:
        self._question.setVisible(not is_scene)
        self.show()
        self.caption_edit.setText(caption)
        self.caption_edit.setFocus()
        self.caption_edit.selectAll()

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        if event is not None and event.key() in self._buttons and not self.caption_edit.hasFocus():
            self._buttons[event.key()].click()
        else:
            super().keyPressEvent(event)

    def _enable_buttons(self) -> None:
        for button in self._buttons.values():
            button.setEnabled(bool(self.caption_edit.text().strip()))

    def _confirm_caption(self) -> None:
        if self._question.isHidden():
            self._submit(None)
        else:
            self.changed_button.setFocus()

    def _submit(self, has_change: bool | None) -> None:
        if caption := self.caption_edit.text().strip():
            self.submitted.emit(caption, has_change)
