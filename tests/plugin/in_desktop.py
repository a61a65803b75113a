"""Run by `qgis --code`: installs and uses the zip, and writes observed.json."""

import json
import os
import sys
import time
import traceback
from pathlib import Path

import processing
import pyplugin_installer
import qgis.utils
from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
from qgis.core import QgsApplication, QgsProject, QgsRasterLayer, QgsVectorLayer
from qgis.gui import QgsRubberBand
from qgis.PyQt.QtCore import QEvent, QObject, QTimer, QUrl, pyqtSlot
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QAction, QToolBar

DIRECTORY = Path(os.environ["QGIS_CUSTOM_CONFIG_PATH"])


def draws_labels(layer):
    return layer.labelsEnabled() and layer.labeling().settings().drawLabels


def summarize_layers():
    layers = QgsProject.instance().mapLayers().values()
    return sorted(
        (layer.featureCount(), layer.renderer().type(), draws_labels(layer)) for layer in layers
    )


def run_batch(registry):
    before, after = json.loads(os.environ["PAIR"])
    dialog = BatchAlgorithmDialog(registry.createAlgorithmById("himec:describechanges"))
    table = dialog.mainWidget()
    while table.batchRowCount() < 2:
        table.addRow()
    for row, (name, dates) in enumerate(
        {"forwards": (before, after), "backwards": (after, before)}.items()
    ):
        for wrapper in filter(None, table.wrappers[row]):
            value = dict(zip(("BEFORE", "AFTER"), dates)).get(wrapper.parameterDefinition().name())
            if value:
                wrapper.setParameterValue(value, table.context_generator.processingContext())
        cell = table.tblParameters.cellWidget(row + 1, table.parameter_to_column["OUTPUT"])
        cell.setValue(str(DIRECTORY / f"{name}.gpkg"))
    QgsProject.instance().clear()
    table.checkLoadLayersOnCompletion.setChecked(True)
    dialog.runAlgorithm()
    wait_until(lambda: QgsProject.instance().count() == 4)
    return summarize_layers()


def run_and_load(name):
    QgsProject.instance().clear()
    before, after = json.loads(os.environ["PAIR"])
    parameters = {"BEFORE": before, "AFTER": after, "OUTPUT": str(DIRECTORY / name)}
    processing.runAndLoadResults("himec:describechanges", parameters)
    return summarize_layers()


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        QgsApplication.processEvents()
        time.sleep(0.01)


def open_panel():
    qgis.utils.iface.mainWindow().findChild(QAction, "himecDescribeChanges").trigger()
    return qgis.utils.plugins["himec_qgis"].panel


class Browser(QObject):
    opened = ""

    @pyqtSlot(QUrl)
    def open(self, address):
        self.opened = address.toLocalFile()


def hand_over_parcels(panel):
    QgsProject.instance().addMapLayer(QgsVectorLayer(str(DIRECTORY / "shared.gpkg"), "parcels"))
    page = panel.hand_over
    page.form.permits_file.setFilePath(str(DIRECTORY / "permits.csv"))
    page.form.texts["BEFORE_DATE"].setText("2016")
    page.form.texts["AFTER_DATE"].setText("2020")
    page.run_button.click()
    wait_until(page.run_button.isEnabled)
    assert page.directory_button.isVisibleTo(page), page.status.text()
    return QgsProject.instance().layerTreeRoot().children()[0].layer()


def run_install_to_pdf():
    QgsProject.instance().setFileName(str(DIRECTORY / "project.qgz"))
    panel, browser = open_panel(), Browser()
    observed = {"first tab": panel.tabs.tabText(panel.tabs.currentIndex())}
    panel.runtime.install_button.click()
    wait_until(panel.runtime.diagnostics_button.isEnabled)
    assert panel.describe.isVisible(), panel.runtime.log.toPlainText()
    panel.describe.sample_button.click()
    wait_until(lambda: panel.describe.preview.text.text().startswith("Tiles"))
    panel.describe.run_button.click()
    wait_until(panel.describe.run_button.isEnabled)
    panel.describe.review_button.click()
    wait_until(lambda: len(panel.review.comparison.images) == 3)
    QTest.keyClicks(panel.review.list, "ar")
    QDesktopServices.setUrlHandler("file", browser.open)
    panel.review.report_button.click()
    panel.review.report_button.dialog.accept()
    wait_until(panel.review.report_button.isEnabled)
    observed["report"] = Path(browser.opened).name
    observed["parcel style"] = hand_over_parcels(panel).renderer().type()
    QDesktopServices.unsetUrlHandler("file")
    return observed | {"pdf": Path(browser.opened).relative_to(DIRECTORY).as_posix()}


def start_long_run():
    panel = open_panel()
    panel.tabs.setCurrentIndex(0)
    QgsProject.instance().setFileName(str(DIRECTORY / "project.qgz"))
    form = panel.describe.form
    for picker, path in zip((form.before, form.after), json.loads(os.environ["LARGE_PAIR"])):
        picker.setLayer(QgsProject.instance().addMapLayer(QgsRasterLayer(path)))
    panel.describe.run_button.click()
    wait_until(lambda: "left" in panel.describe.status.text())


def list_leftover_objects():
    window = qgis.utils.iface.mainWindow()
    QgsApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    canvas = qgis.utils.iface.mapCanvas()
    plugin_objects = [
        item
        for item in window.findChildren(QObject)
        if type(item).__module__.startswith("himec") or item.objectName().startswith("himec")
    ]
    layers = QgsProject.instance().mapLayers().values()
    return [
        *map(str, plugin_objects),
        *(layer.name() for layer in layers if layer.providerType() == "memory"),
        *(
            str(item)
            for item in canvas.scene().items()
            if isinstance(item, QgsRubberBand) and item.numberOfVertices()
        ),
        *["provider"] * bool(QgsApplication.processingRegistry().providerById("himec")),
        *["task"] * QgsApplication.taskManager().countActiveTasks(),
    ]


def run_scenario():
    pyplugin_installer.instance().installFromZipFile(os.environ["ZIP"])
    window, registry = qgis.utils.iface.mainWindow(), QgsApplication.processingRegistry()
    action = window.findChild(QAction, "himecDescribeChanges")
    (menu,) = [
        item.menu() for item in qgis.utils.iface.rasterMenu().actions() if "HIMEC" in item.text()
    ]
    observed = {
        "raster menu": [item.text() for item in menu.actions()],
        "on a toolbar": any(action in bar.actions() for bar in window.findChildren(QToolBar)),
        **run_install_to_pdf(),
        "loaded by the toolbox": run_and_load("new.gpkg") + run_and_load("shared.gpkg"),
        "loaded by the batch": run_batch(registry),
    }
    start_long_run()
    qgis.utils.unloadPlugin("himec_qgis")
    observed["left after unloading"] = list_leftover_objects()
    qgis.utils.loadPlugin("himec_qgis")
    qgis.utils.startPlugin("himec_qgis")
    start_long_run()
    return observed


def main():
    errors = []
    sys.excepthook = lambda *error: errors.append("".join(traceback.format_exception(*error)))
    try:
        (DIRECTORY / "observed.json").write_text(json.dumps(run_scenario() | {"errors": errors}))
    except BaseException:
        os.write(2, traceback.format_exc().encode())
        raise
    finally:
        # QGIS ends in the middle of a run, with no time to tidy up.
        os._exit(0)


QTimer.singleShot(0, main)
