"""Run by `qgis --code` for `tools.screenshot`."""

from __future__ import annotations

import os

from qgis.core import QgsProject
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QDockWidget
from qgis.utils import iface

from himec_qgis.gui.panel import Panel
from tools.in_desktop import drive_panel, wait_until
from tools.package import ROOT


def main(panel: Panel) -> None:
    """Describe and review the sample, and save `docs/screenshot.jpg`."""
    window, canvas, page = iface.mainWindow(), iface.mapCanvas(), panel.describe
    window.findChild(QDockWidget, "Browser").hide()
    page.form.output.setFilePath(f"{os.environ['HIMEC_SCRATCH']}/changes.gpkg")
    page.sample_button.click()
    wait_until(lambda: page.preview.text.text().startswith("Tiles"))
    page.run_button.click()
    wait_until(page.run_button.isEnabled)
    page.review_button.click()
    wait_until(lambda: panel.review.model.visible_items)
    window.resize(1500, 780)
    window.resizeDocks(
        [window.findChild(QDockWidget, "Layers"), panel], [250, 480], Qt.Orientation.Horizontal
    )
    for _ in range(2):
        panel.review.accept_button.click()
    for node in QgsProject.instance().layerTreeRoot().findLayers():
        node.setExpanded(node.name().startswith("changes"))
    wait_until(lambda: len(panel.review.comparison.images) == 3)
    canvas.zoomToFullExtent()
    canvas.waitWhileRendering()
    wait_until(lambda: not canvas.isDrawing())
    window.grab().save(str(ROOT / "docs" / "screenshot.jpg"), quality=88)


drive_panel(main)
