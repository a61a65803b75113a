"""The button that ranks the review's tiles by similarity to the selected one."""

from __future__ import annotations

from qgis.core import QgsVectorLayer
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QPushButton

from himec_qgis.gui.task_runner import TaskRunner
from himec_qgis.gui.widgets import get_theme_icon
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.find_similar_tiles import RankTiles


class SimilarButton(QPushButton):
    """A toggle that computes similarities in the background."""

    status_changed = pyqtSignal(str)
    ranked = pyqtSignal(object)
    """Each tile's similarity by `tile_id`; empty when the ranking is cleared."""

    def __init__(self) -> None:
        super().__init__(get_theme_icon("search"), tr("Similar (S)"))
        self.setToolTip(tr("Find similar tiles: rank the list by likeness to this one."))
        self.setCheckable(True)
        self._runner = TaskRunner(self, hidden=True)
        self._runner.succeeded.connect(self._emit_ranking)
        self._runner.failed.connect(self._show_error)

    def update_ranking(self, layer: QgsVectorLayer | None, tile_id: int | None) -> None:
        """Rank by similarity to `tile_id` if the button is checked, or else clear the ranking."""
        if (
            self.isChecked()
            and layer is not None
            and tile_id is not None
            and not self._runner.is_running
        ):
            self.status_changed.emit(tr("Finding similar tiles…"))
            self._runner.start(RankTiles(), {"RESULT": layer.id(), "TILE_ID": tile_id})
        else:
            self.clear_ranking()

    def clear_ranking(self) -> None:
        """Uncheck the button, and emit an empty ranking."""
        self.setChecked(False)
        self._runner.cancel()
        self.ranked.emit({})

    def shut_down(self) -> None:
        """Cancel a running ranking, and wait for it."""
        self._runner.cancel_and_wait()

    def _emit_ranking(self, outputs: Json) -> None:
        if not self._runner.was_cancelled:
            self.ranked.emit(dict(outputs["RANKING"]) | {outputs["TILE_ID"]: 1.0})

    def _show_error(self, message: str) -> None:
        if not self._runner.was_cancelled:
            self.setChecked(False)
            self.status_changed.emit(message)
