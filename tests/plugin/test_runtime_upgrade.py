"""A private runtime that release 0.3.0 installed, after the plugin is updated."""

import json
import shutil
import sys

import pytest
from qgis.core import QgsProcessingException

from himec_qgis.gui.runtime_page import RuntimePage
from himec_qgis.runtime import environment, interpreter
from himec_qgis.runtime.venv_setup import get_venv_python

REQUIREMENTS_0_3_0 = [
    "affine>=2.4",
    "jinja2>=3.1",
    "numpy>=1.26",
    "onnxruntime>=1.20.1",
    "pillow>=10.1",
    "pyogrio>=0.10",
    "rasterio>=1.4",
    "scipy>=1.13",
    "shapely>=2.1",
    "tqdm>=4.66",
]


@pytest.fixture(autouse=True)
def runtime_0_3_0(monkeypatch):
    monkeypatch.delenv("HIMEC_PYTHON")
    directory = environment.get_runtime_directory()
    python = get_venv_python(directory / "env-old")
    python.parent.mkdir(parents=True)
    python.touch()
    record = {
        "folder": "env-old",
        "base_python": sys.executable,
        "requirements": REQUIREMENTS_0_3_0,
        "gpu": False,
        "training": False,
    }
    (directory / "runtime.json").write_text(json.dumps(record))
    yield
    shutil.rmtree(directory)


def test_find_python_rejects_runtime_of_0_3_0():
    with pytest.raises(QgsProcessingException, match="needs other packages"):
        interpreter.find_python()


def test_runtime_page_offers_install_for_runtime_of_0_3_0():
    page = RuntimePage()
    page.show()
    assert page.install_button.isVisible()
