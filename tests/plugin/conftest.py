import os
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
    QgsSettings,
    QgsVectorLayer,
)
from qgis.gui import QgsMapCanvas
from qgis.PyQt import sip

from himec_qgis import classFactory
from himec_qgis.gui.panel import Panel
from himec_qgis.runtime.interpreter import build_child_environment


def run_runtime(*arguments):
    command = [os.environ["HIMEC_PYTHON"], "-m", *map(str, arguments)]
    subprocess.run(command, env=build_child_environment(os.environ), check=True)


@pytest.fixture(autouse=True)
def fail_on_slot_exception(monkeypatch):
    errors = []
    monkeypatch.setattr(
        sys, "excepthook", lambda *error: errors.append("".join(traceback.format_exception(*error)))
    )
    yield
    assert not errors, errors[0]


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bilder för 影像")
    run_runtime("model_runtime.datasets.synthetic", directory)
    return [str(directory / f"synthetic_{date}.tif") for date in ("before", "after")]


@pytest.fixture(scope="session")
def command_output(pair, tmp_path_factory):
    output = tmp_path_factory.mktemp("command") / "out.gpkg"
    run_runtime("model_runtime", "describe", *pair, "-o", output)
    return output


@pytest.fixture(scope="session")
def processing(qgis_app):
    sys.path.append(str(Path(QgsApplication.pkgDataPath(), "python", "plugins")))
    import processing
    from processing.core.Processing import Processing

    Processing.initialize()
    return processing


@pytest.fixture(autouse=True)
def provider(processing):
    plugin = classFactory(None)
    plugin.initProcessing()
    yield
    plugin.unload()
    QgsProject.instance().clear()


@pytest.fixture
def result(command_output, tmp_path):
    return QgsProject.instance().addMapLayer(
        QgsVectorLayer(shutil.copy(command_output, tmp_path), "result")
    )


@pytest.fixture
def canvas():
    canvas = QgsMapCanvas()
    canvas.setDestinationCrs(QgsCoordinateReferenceSystem("EPSG:32631"))
    canvas.show()
    canvas.setExtent(QgsRectangle(500_000, 99_616, 500_512, 100_000))
    yield canvas
    canvas.close()


@pytest.fixture
def panel(layers, canvas, tmp_path):
    QgsSettings().remove("himec")
    QgsProject.instance().setFileName(str(tmp_path / "project.qgz"))
    panel = Panel(canvas)
    panel.show()
    yield panel
    panel.shut_down()
    sip.delete(panel)


@pytest.fixture
def layers(pair):
    rasters = [QgsRasterLayer(path, name) for path, name in zip(pair, ("2016", "2020"))]
    return QgsProject.instance().addMapLayers(rasters)
