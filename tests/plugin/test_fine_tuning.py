import os
import shlex
import shutil
from pathlib import Path

import pytest
from qgis.core import QgsFeatureRequest, QgsProcessingException
from qgis.PyQt.QtCore import QVariant

from himec_qgis import models
from himec_qgis.layers.result_metadata import read_run_metadata
from himec_qgis.layers.review import ACCEPTED, read_tiles, save_decision
from himec_qgis.runtime import environment, installer
from tests.plugin.helpers import expect_error_code
from tests.plugin.test_panel import run_from_panel
from tests.plugin.test_runtime_setup import WHEELS

# The runtime's tests cover what the language stage learns, which takes a third of the time.
SHORT_TUNING_WORKER = """\
import runpy
from dataclasses import replace
from model_runtime.training.tasks.fine_tuning import fine_tune, language
fine_tune.LANGUAGE_SCHEDULE = replace(fine_tune.LANGUAGE_SCHEDULE, steps=1)
language.RANDOM_REPLAY_COUNT = 32
runpy.run_module("model_runtime.worker", run_name="__main__")
"""


@pytest.fixture
def reviewed(result):
    for tile in list(read_tiles(result, QgsFeatureRequest())):
        save_decision(result, tile, ACCEPTED)
    yield result
    shutil.rmtree(models.get_models_directory(), ignore_errors=True)


def test_export_training_data_writes_every_reviewed_tile(processing, reviewed, tmp_path):
    outputs = processing.run(
        "himec:exporttrainingdata", {"RESULT": reviewed, "OUTPUT": str(tmp_path / "data")}
    )
    assert outputs["TILES"] == 12
    assert len(list(Path(outputs["OUTPUT"]).glob("images/*/B/*.png"))) == 12


@pytest.mark.single_qgis
def test_model_picker_lists_fine_tuned_model(
    processing, reviewed, panel, layers, monkeypatch, tmp_path
):
    launcher = tmp_path / "python"
    command = shlex.join([os.environ["HIMEC_PYTHON"], "-c", SHORT_TUNING_WORKER])
    launcher.write_text(f"#!/bin/sh\nexec {command}")
    launcher.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("HIMEC_PYTHON", str(launcher))
        outputs = processing.run(
            "himec:finetunemodel",
            {"RESULT": reviewed, "NAME": "<Åby>", "STEPS": 1, "DATASET": QVariant(QVariant.String)},
        )
    assert Path(outputs["OUTPUT"]).parent == models.get_models_directory().resolve()
    assert outputs["ERRORS_AFTER"] == 0
    form = panel.describe.form
    form.model.showPopup()
    form.model.hidePopup()
    form.model.activated.emit(form.model.findText("<Åby>"))
    assert panel.describe.licence.text().endswith("fine-tuned on apply too.")
    form.before.setLayer(layers[0])
    form.after.setLayer(layers[1])
    assert (
        read_run_metadata(run_from_panel(panel.describe).source())["job"]["model"]["name"]
        == "<Åby>"
    )


def test_fine_tune_keeps_runtime_if_training_install_fails(
    processing, reviewed, monkeypatch, tmp_path
):
    python = Path(os.environ["HIMEC_PYTHON"])
    monkeypatch.delenv("HIMEC_PYTHON")
    environment.get_runtime_directory().mkdir(parents=True, exist_ok=True)
    expected = environment.read_requirements(gpu=False)
    environment.InstalledRuntime(
        str(python.absolute().parents[1]), str(python), expected, False
    ).save()
    try:
        with expect_error_code("invalid_dataset") as feedback:
            parameters = {"DATASET": str(tmp_path), "WHEELS": WHEELS}
            processing.run("himec:finetunemodel", parameters, feedback=feedback)
        # These wheels are those of the plain runtime.
        with pytest.raises(QgsProcessingException, match=r"cannot be installed.*onnx>="):
            processing.run("himec:finetunemodel", {"RESULT": reviewed, "WHEELS": WHEELS})
        assert environment.read_installed_runtime().requirements == expected
    finally:
        installer.remove_runtime()
