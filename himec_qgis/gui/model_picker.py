"""The panel's choice of model."""

from __future__ import annotations

import html
from pathlib import Path

from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtGui import QShowEvent
from qgis.PyQt.QtWidgets import QComboBox, QFileDialog, QMessageBox

from himec_qgis import models
from himec_qgis.i18n import tr


class ModelPicker(QComboBox):
    """A combo box of the models of one kind, whose current model is `selected`."""

    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        # Otherwise one long name would widen the whole panel.
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.selected = models.get_bundled_model(models.CHANGE)
        self.activated.connect(self._handle_activation)

    def populate(self, kind: str, directory: str) -> None:
        """List the models of `kind`, and select the one in `directory`, or else the bundled one."""
        self._models = models.list_models(kind)
        self.clear()
        for index, model in enumerate(self._models):
            self.addItem(model.name if model.directory else tr("{} (bundled)").format(model.name))
            self.setItemData(index, html.escape(model.directory), Qt.ItemDataRole.ToolTipRole)
        self.addItem(tr("Another folder…"))
        directories = [model.directory for model in self._models]
        self.setCurrentIndex(directories.index(directory) if directory in directories else 0)
        previous, self.selected = self.selected, self._models[self.currentIndex()]
        if self.selected != previous:
            self.changed.emit()

    def showEvent(self, event: QShowEvent | None) -> None:
        """Reload the list of models."""
        self.populate(self.selected.kind, self.selected.directory)
        super().showEvent(event)

    def showPopup(self) -> None:
        """Reload the list of models, and open it."""
        # Fine-tuning may have created another model.
        self.populate(self.selected.kind, self.selected.directory)
        super().showPopup()

    def _handle_activation(self, index: int) -> None:
        directory = (
            self._models[index].directory if index < len(self._models) else self._browse_for_model()
        )
        self.populate(self.selected.kind, directory)

    def _browse_for_model(self) -> str:
        if directory := QFileDialog.getExistingDirectory(self, tr("Choose a model's folder")):
            model = models.read_model(Path(directory).resolve())
            if model and model.kind == self.selected.kind:
                models.register_model(model.directory)
                return model.directory
            QMessageBox.warning(self, "HIMEC", tr("That folder holds no model of this kind."))
        return self.selected.directory
