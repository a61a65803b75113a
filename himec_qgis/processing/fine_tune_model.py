"""The algorithm `himec:finetunemodel`."""

from __future__ import annotations

import re
from pathlib import Path

from qgis.core import (
    QgsProcessingException,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
)

from himec_qgis import models
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.sources import find_unused_path
from himec_qgis.processing.algorithm import AlgorithmCall, submit_job
from himec_qgis.processing.option_parameters import (
    create_directory_parameter,
    create_option_parameter,
    read_option,
)
from himec_qgis.processing.result_imagery import ResultImageryAlgorithm
from himec_qgis.processing.runtime_setup import create_wheels_parameter
from himec_qgis.runtime import installer, interpreter
from himec_qgis.runtime.messages import TuningJob
from himec_qgis.schema import OPTIONS


class FineTuneModel(ResultImageryAlgorithm):
    """Fine-tunes a change model on a review or a data set."""

    def name(self) -> str:
        return "finetunemodel"

    def displayName(self) -> str:
        return tr("Fine-tune model")

    def tags(self) -> list[str]:
        return tr("train,learn,review,adapt").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Makes a new model from a reviewed result, or from a data set that Export "
                "training data wrote. A hundred reviewed tiles, changed and unchanged, take some "
                "minutes. The old model stays as it is, and the panel lists the new one."
            ),
            tr("A fifth of the tiles is held out, and the log shows how both models do on them."),
            tr(
                "The first run adds PyTorch to the runtime, a download of about {} MB. Training "
                "runs on this computer."
            ).format(installer.DOWNLOAD_MB[False] + installer.TRAINING_MB),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_result_and_rasters(optional=True)
        self.add_parameters(
            create_directory_parameter("DATASET", tr("Or a data set's folder")),
            QgsProcessingParameterString("NAME", tr("The new model's name"), optional=True),
        )
        self.add_parameters(
            create_directory_parameter(
                "MODEL", tr("Model to start from, in place of the bundled one")
            ),
            QgsProcessingParameterNumber("STEPS", tr("Training steps"), optional=True, minValue=1),
            create_option_parameter(OPTIONS["device"]),
            QgsProcessingParameterBoolean("OVERWRITE", tr("Overwrite an earlier model"), False),
            create_wheels_parameter(),
            advanced=True,
        )
        label = tr("Model folder (if skipped, a new one in the QGIS profile)")
        self.add_parameters(
            QgsProcessingParameterFolderDestination("OUTPUT", label, None, True, False)
        )
        self.addOutput(QgsProcessingOutputNumber("ERRORS_BEFORE", tr("Held-out errors before")))
        self.addOutput(QgsProcessingOutputNumber("ERRORS_AFTER", tr("Held-out errors after")))

    def read_layers(self, call: AlgorithmCall) -> None:
        if call.has_value("RESULT") == call.has_value("DATASET"):
            raise QgsProcessingException(tr("Choose either a reviewed result or a data set."))
        if call.has_value("RESULT"):
            super().read_layers(call)

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        plan = self._build_plan(call, scratch_directory)
        # The download is large, so the plan is validated first.
        submit_job(TuningJob(task="check_tuning", plan=plan), call, None)
        if interpreter.uses_private_runtime():
            wheels = self.parameterAsFile(call.parameters, "WHEELS", call.context)
            installer.ensure_runtime(call.feedback, wheels, training=True)
        call.feedback.setProgressText(tr("Fine-tuning…"))
        tuned = submit_job(TuningJob(task="fine_tune", plan=plan), call, scratch_directory)
        models.register_model(tuned["output"])
        errors = {
            f"ERRORS_{stage.upper()}": tuned[stage]["errors"] for stage in ("before", "after")
        }
        is_worse = errors["ERRORS_AFTER"] > errors["ERRORS_BEFORE"]
        push_message = call.feedback.pushWarning if is_worse else call.feedback.pushInfo
        push_message(tuned["text"])
        return {"OUTPUT": tuned["output"]} | errors

    def _build_plan(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        parameters, context = call.parameters, call.context
        dataset = self.parameterAsFile(parameters, "DATASET", context)
        if not dataset:
            staging_directory = scratch_directory / "staging"
            staging_directory.mkdir()
            dataset = str(scratch_directory / "review")
            self.run_imagery_job("training_data", dataset, {}, call, staging_directory)
        name = self.parameterAsString(parameters, "NAME", context).strip()
        output = self.parameterAsFileOutput(parameters, "OUTPUT", context)
        stem = re.sub(r"\W+", "_", name)[:60] or "fine_tuned"
        return {
            "dataset": dataset,
            "output": output or str(find_unused_path(models.get_models_directory() / stem)),
            "name": name,
            "model": self.parameterAsFile(parameters, "MODEL", context) or None,
            "steps": self.parameterAsInt(parameters, "STEPS", context) or None,
            "device": read_option(OPTIONS["device"], parameters, context),
            "overwrite": self.parameterAsBoolean(parameters, "OVERWRITE", context),
        }
