"""Makes the project's layers of a result show its review, whichever release styled them."""

from __future__ import annotations

from qgis.core import QgsCategorizedSymbolRenderer, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from himec_qgis.layers.result_metadata import FOOTPRINTS, TILES, has_changes
from himec_qgis.layers.results import apply_style, read_style
from himec_qgis.layers.review_file import ReviewFile, find_project_layers

# Each bundled style reads this field, and those of earlier releases do not.
STYLE_FIELDS = {TILES: "reviewed_kind", FOOTPRINTS: "tile_review"}
EARLIER_TILE_CLASS_PREFIX = "CASE WHEN attribute($currentfeature, 'review') = 'rejected'"


class _ReviewSignals(QObject):
    changed = pyqtSignal(str)
    """A result's path, after an edit session or an algorithm has changed its review."""
    edit_mode_changed = pyqtSignal()


SIGNALS = _ReviewSignals()


def refresh_layers(path: str, *, reload: bool) -> None:
    """Repaint the project's layers of a result. With `reload`, they read its fields again."""
    for layer in find_project_layers(path):
        if reload:
            layer.reload()
            layer.updateFields()
        _upgrade_style(layer)
        layer.triggerRepaint()


def reload_result(path: str) -> None:
    """Reload the layers and the review of a result that the runtime has modified."""
    refresh_layers(path, reload=True)
    SIGNALS.changed.emit(path)


def _upgrade_style(layer: QgsVectorLayer) -> None:
    renderer = layer.renderer()
    if not isinstance(renderer, QgsCategorizedSymbolRenderer):
        return
    if has_changes(layer) and renderer.classAttribute().startswith(EARLIER_TILE_CLASS_PREFIX):
        apply_style(layer, TILES)
    elif renderer.classAttribute() == "change":
        apply_style(layer, FOOTPRINTS)


def upgrade_stored_styles(file: ReviewFile) -> None:
    """Replace the styles that an earlier release stored in `file`. A user's own styles stay."""
    if not file.list_fields("layer_styles"):
        return
    for table, field in STYLE_FIELDS.items():
        condition = (
            f"WHERE f_table_name = '{table}' AND styleName = 'HIMEC' "
            f"AND NOT instr(styleQML, '{field}')"
        )
        if file.run_sql(f"SELECT 1 FROM layer_styles {condition}"):  # nosec
            qml = read_style(table).replace("'", "''")
            file.run_sql(f"UPDATE layer_styles SET styleQML = '{qml}' {condition}")  # nosec
