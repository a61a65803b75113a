"""The algorithm `himec:describefolders`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsProcessingParameterFile,
)

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.algorithm import AlgorithmCall
from himec_qgis.processing.inference import ChangeInferenceAlgorithm
from himec_qgis.runtime.messages import DescribeFoldersJob


class DescribeFolders(ChangeInferenceAlgorithm):
    """Captions the changes between the rasters of two directories."""

    def name(self) -> str:
        return "describefolders"

    def displayName(self) -> str:
        return tr("Describe changes in folders")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Describes the changes between the rasters of two folders into one layer. "
                "Georeferenced sheets that touch are read as one mosaic, however each date is cut "
                "or named. Other files pair by name, leaving out any year or date in it. "
                "Subfolders are not searched."
            ),
            tr(
                "A bad pair does not stop the run. The log and the output SKIPPED list the files "
                "that failed, had no partner, or are masks or previews."
            ),
            *super().get_help_paragraphs(),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        behavior = QgsProcessingParameterFile.Behavior.Folder
        self.add_parameters(
            QgsProcessingParameterFile("BEFORE", tr("Folder of earlier rasters"), behavior),
            QgsProcessingParameterFile("AFTER", tr("Folder of later rasters"), behavior),
        )
        self.add_options("matching")
        self.add_change_settings_and_outputs()
        self.addOutput(QgsProcessingOutputNumber("PAIRS", tr("Pairs described")))
        self.addOutput(QgsProcessingOutputString("SKIPPED", tr("Files left out, a line each")))

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        job = DescribeFoldersJob(
            task="describe_folders",
            before=self.parameterAsFile(call.parameters, "BEFORE", call.context),
            after=self.parameterAsFile(call.parameters, "AFTER", call.context),
            options=call.read_options(*self.option_groups, "matching", "pair_bands"),
            output=self.get_output_path(call),
            policy=call.read_options("overwrite"),
        )
        call.feedback.setProgressText(tr("Pairing and checking the files…"))
        return self.run_inference(job, call, scratch_directory)
