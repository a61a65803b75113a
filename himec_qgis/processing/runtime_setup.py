"""The algorithms that set up and test the runtime, and generate the sample rasters."""

from __future__ import annotations

import configparser
import platform
from pathlib import Path

from qgis.core import (
    Qgis,
    QgsProcessingOutputString,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsSettings,
)
from qgis.PyQt.QtCore import qVersion

from himec_qgis import bundle
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.algorithm import AlgorithmCall, BaseAlgorithm, submit_job
from himec_qgis.processing.option_parameters import create_directory_parameter
from himec_qgis.runtime import environment, installer, interpreter

INSTALL, REPAIR, REMOVE = range(3)


def create_wheels_parameter() -> QgsProcessingParameterFile:
    """Create the parameter WHEELS, for offline installs."""
    return create_directory_parameter(
        "WHEELS", tr("Folder of wheels, for a machine without internet")
    )


class SetUpRuntime(BaseAlgorithm):
    """Installs, repairs or removes the private runtime."""

    def name(self) -> str:
        return "setupruntime"

    def displayName(self) -> str:
        return tr("Set up runtime")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Installs the Python packages that run the model, in a private folder of the QGIS "
                "profile. QGIS's own packages are left alone. The download is about {} MB, or "
                "{} MB with support for an NVIDIA GPU, and uses QGIS's proxy settings."
            ).format(*installer.DOWNLOAD_MB.values()),
            tr(
                "Install does nothing if the runtime is ready. Repair builds it again, and keeps "
                "the old one until the new one works. With a folder of wheels, nothing is "
                "downloaded."
            ),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        actions = [tr("Install"), tr("Repair"), tr("Remove")]
        self.add_parameters(
            QgsProcessingParameterEnum("ACTION", tr("Action"), actions, defaultValue=INSTALL),
            QgsProcessingParameterBoolean("GPU", tr("With support for an NVIDIA GPU"), False),
            create_wheels_parameter(),
        )
        self.addOutput(QgsProcessingOutputString("PYTHON", tr("The runtime's Python")))

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        parameters, context = call.parameters, call.context
        action = self.parameterAsEnum(parameters, "ACTION", context)
        if action == REMOVE:
            installer.remove_runtime()
            return {"PYTHON": None}
        wheels = self.parameterAsFile(parameters, "WHEELS", context)
        gpu = self.parameterAsBoolean(parameters, "GPU", context)
        runtime = installer.ensure_runtime(call.feedback, wheels, gpu=gpu, rebuild=action == REPAIR)
        QgsSettings().remove(interpreter.SETTING)
        call.feedback.pushInfo(tr("The runtime is ready."))
        return {"PYTHON": str(runtime.python)}


class RunDiagnostics(BaseAlgorithm):
    """Logs versions, and runs the self-test."""

    def name(self) -> str:
        return "doctor"

    def displayName(self) -> str:
        return tr("Diagnostics")

    def get_help_paragraphs(self) -> list[str]:
        return [tr("Logs versions and the device in use, and tests the runtime on one drawn tile.")]

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        metadata = configparser.ConfigParser()
        metadata.read(bundle.SOURCE_DIRECTORY / "metadata.txt", encoding="utf-8")
        call.feedback.pushInfo(
            f"Plugin {metadata['general']['version']} in QGIS {Qgis.version()}, "
            f"with Qt {qVersion()} and Python {platform.python_version()}, "
            f"on {platform.system()} {platform.machine()}"
        )
        submit_job({"task": "doctor", "device": "auto"}, call, scratch_directory)
        return {}


class GenerateSample(BaseAlgorithm):
    """Writes the synthetic pair for the panel."""

    def name(self) -> str:
        return "drawsample"

    def displayName(self) -> str:
        return tr("Load sample")

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        directory = environment.get_runtime_directory().with_name("sample")
        return submit_job({"task": "sample", "directory": str(directory)}, call, scratch_directory)
