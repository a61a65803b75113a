"""Registers the Processing provider, the actions and the panel with QGIS."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsApplication, QgsPointXY, QgsVectorLayer
from qgis.PyQt.QtCore import QCoreApplication, Qt
from qgis.PyQt.QtWidgets import QAction

from himec_qgis import bundle
from himec_qgis.gui.caption_tool import CaptionTool
from himec_qgis.gui.panel import Panel
from himec_qgis.i18n import load_translator, tr
from himec_qgis.layers.edit_tracker import EditTracker
from himec_qgis.processing.provider import HimecProvider

MENU = "&HIMEC"


class HimecPlugin:
    """The object that QGIS loads and unloads."""

    def __init__(self, iface: Any) -> None:
        """`iface` is None under qgis_process, which calls only `initProcessing`."""
        self.iface = iface
        self.provider: HimecProvider | None = None
        self.actions: list[QAction] = []
        self.panel: Panel | None = None
        self.caption_tool: CaptionTool | None = None
        self.edit_tracker: EditTracker | None = None
        self._translator = load_translator()
        QCoreApplication.installTranslator(self._translator)

    def initProcessing(self) -> None:
        """Register the Processing provider, once."""
        if self.provider is None:
            self.provider = HimecProvider()
            QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        """Register the provider, the actions, the caption tool and the edit tracker."""
        self.initProcessing()
        self.edit_tracker = EditTracker()
        self.edit_tracker.failed.connect(self._show_warning)
        self._add_action("himecDescribeChanges", "himec", tr("Describe changes")).triggered.connect(
            self.show_panel
        )
        caption_action = self._add_action("himecReadCaption", "caption", tr("Read a caption"))
        caption_action.setCheckable(True)
        tool = self.caption_tool = CaptionTool(self.iface.mapCanvas())
        tool.setAction(caption_action)
        tool.picked.connect(self._review_tile)
        caption_action.triggered.connect(self._toggle_caption_tool)

    def show_panel(self) -> Panel:
        """Show the panel, creating it on first use, and return it."""
        if self.panel is None:
            self.panel = Panel(self.iface.mapCanvas(), self.iface.mainWindow())
            self.iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.panel)
        self.panel.setUserVisible(True)
        return self.panel

    def unload(self) -> None:
        """Stop running jobs, and remove all that was registered."""
        if self.panel is not None:
            self.panel.shut_down()
            self.iface.removeDockWidget(self.panel)
            self.panel.deleteLater()
        if self.caption_tool is not None:
            self.iface.mapCanvas().unsetMapTool(self.caption_tool)
            self.caption_tool.deleteLater()
        if self.edit_tracker is not None:
            self.edit_tracker.shut_down()
            self.edit_tracker = None
        for action in self.actions:
            self.iface.removeToolBarIcon(action)
            self.iface.removePluginRasterMenu(MENU, action)
            action.deleteLater()
        if self.provider is not None:
            QgsApplication.processingRegistry().removeProvider("himec")
        QCoreApplication.removeTranslator(self._translator)
        self.provider, self.actions, self.panel, self.caption_tool = None, [], None, None

    def _add_action(self, name: str, icon: str, text: str) -> QAction:
        action = QAction(bundle.load_icon(icon), text, self.iface.mainWindow())
        action.setObjectName(name)
        self.iface.addToolBarIcon(action)
        self.iface.addPluginToRasterMenu(MENU, action)
        self.actions.append(action)
        return action

    def _toggle_caption_tool(self, checked: bool) -> None:
        if checked:
            self.iface.mapCanvas().setMapTool(self.caption_tool)
        else:
            self.iface.mapCanvas().unsetMapTool(self.caption_tool)

    def _show_warning(self, text: str) -> None:
        self.iface.messageBar().pushWarning("HIMEC", text)

    def _review_tile(self, layer: QgsVectorLayer, fid: int, point: QgsPointXY) -> None:
        if self.panel is not None and self.panel.review.isVisible():
            self.panel.review.select_tile(layer, fid, point)
