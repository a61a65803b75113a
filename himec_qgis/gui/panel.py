"""The dock that holds the pages."""

from __future__ import annotations

from qgis.gui import QgsDockWidget, QgsMapCanvas
from qgis.PyQt.QtWidgets import QTabWidget, QWidget

from himec_qgis.gui.describe_page import DescribePage
from himec_qgis.gui.handover_page import HandOverPage
from himec_qgis.gui.register_page import RegisterPage
from himec_qgis.gui.review_page import ReviewPage
from himec_qgis.gui.runtime_page import RuntimePage, is_runtime_ready
from himec_qgis.gui.widgets import create_scroll_area
from himec_qgis.i18n import tr

DESCRIBE, REGISTER, REVIEW, HAND_OVER, RUNTIME = range(5)


class Panel(QgsDockWidget):
    """The dock widget with the Describe, Register, Review, Hand over and Runtime tabs."""

    def __init__(self, canvas: QgsMapCanvas, parent: QWidget | None = None) -> None:
        super().__init__("HIMEC", parent)
        self.setObjectName("himecPanel")
        self.describe, self.review, self.runtime = (
            DescribePage(canvas),
            ReviewPage(canvas),
            RuntimePage(),
        )
        self.register = RegisterPage(canvas)
        self.hand_over = HandOverPage()
        self.tabs = QTabWidget()
        self.tabs.setDocumentMode(True)
        self.tabs.addTab(create_scroll_area(self.describe), tr("Describe"))
        self.tabs.addTab(create_scroll_area(self.register), tr("Register"))
        self.tabs.addTab(create_scroll_area(self.review), tr("Review"))
        self.tabs.addTab(create_scroll_area(self.hand_over), tr("Hand over"))
        self.tabs.addTab(create_scroll_area(self.runtime), tr("Runtime"))
        self.tabs.setCurrentIndex(DESCRIBE if is_runtime_ready() else RUNTIME)
        self.setWidget(self.tabs)
        self.tabs.currentChanged.connect(self.runtime.refresh)
        self.runtime.installed.connect(lambda: self.tabs.setCurrentIndex(DESCRIBE))
        self.review.results.layerChanged.connect(self.hand_over.form.select_result)
        self.describe.revisions_requested.connect(self.review.list_revisions)
        for page in (self.describe, self.register):
            page.result_added.connect(self.review.results.setLayer)
            page.review_requested.connect(lambda: self.tabs.setCurrentIndex(REVIEW))

    def shut_down(self) -> None:
        """Stop every page's tasks, before the panel is deleted."""
        for page in (self.hand_over, self.review, self.register, self.describe, self.runtime):
            page.shut_down()
