"""The algorithm `himec:exporttrainingdata`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFolderDestination,
)

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.algorithm import AlgorithmCall
from himec_qgis.processing.result_imagery import ResultImageryAlgorithm


class ExportTrainingData(ResultImageryAlgorithm):
    """Exports the reviewed tiles as a data set."""

    def name(self) -> str:
        return "exporttrainingdata"

    def displayName(self) -> str:
        return tr("Export training data")

    def tags(self) -> list[str]:
        return tr("review,dataset,levir,learn").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Writes the accepted, rejected and corrected tiles of a result, with their "
                "captions, as a data set in the LEVIR-CC layout. A fifth goes into the split val."
            ),
            tr("The output contains crops of your imagery; share it with care."),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_result_and_rasters()
        self.add_parameters(
            QgsProcessingParameterBoolean("OVERWRITE", tr("Overwrite an earlier export"), False),
            QgsProcessingParameterFolderDestination("OUTPUT", tr("Data set")),
        )
        self.addOutput(QgsProcessingOutputNumber("TILES", tr("Tiles exported")))

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        output = self.parameterAsFileOutput(call.parameters, "OUTPUT", call.context)
        overwrite = self.parameterAsBoolean(call.parameters, "OVERWRITE", call.context)
        summary = self.run_imagery_job(
            "training_data", output, {"overwrite": overwrite}, call, scratch_directory
        )
        call.feedback.pushInfo(summary["text"])
        return {"OUTPUT": summary["output"], "TILES": summary["tiles"]}
