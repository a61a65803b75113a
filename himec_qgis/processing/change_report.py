"""The algorithm `himec:changereport`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
)

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.algorithm import AlgorithmCall
from himec_qgis.processing.result_imagery import ResultImageryAlgorithm

TEXT_PARAMETERS = ("TITLE", "BEFORE_DATE", "AFTER_DATE")


def get_text_labels() -> tuple[str, ...]:
    """Return the labels of `TEXT_PARAMETERS`."""
    return tr("Title"), tr("Date of the earlier image"), tr("Date of the later image")


class ChangeReport(ResultImageryAlgorithm):
    """Writes a result's HTML report."""

    def name(self) -> str:
        return "changereport"

    def displayName(self) -> str:
        return tr("Change report")

    def tags(self) -> list[str]:
        return tr("html,print,export,pictures,review").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Writes one HTML page that needs no other file: the images' dates, totals, an "
                "overview, the largest changes before and after, and the model with its licence."
            ),
            tr(
                "Tiles rejected in the review are left out, with their buildings, and corrected "
                "captions replace the model's."
            ),
            tr(
                "Give the dates if the files do not record them, and the rasters if they have "
                "moved. The page contains crops of your imagery; share it with care."
            ),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_result_and_rasters()
        self.add_parameters(
            *(
                QgsProcessingParameterString(name, label, optional=True)
                for name, label in zip(TEXT_PARAMETERS, get_text_labels())
            ),
            QgsProcessingParameterNumber(
                "PICTURES",
                tr("Maximum number of changed tiles to show"),
                defaultValue=100,
                minValue=0,
            ),
            QgsProcessingParameterBoolean("OVERWRITE", tr("Overwrite an earlier report"), False),
        )
        self.add_parameters(
            QgsProcessingParameterFileDestination("OUTPUT", tr("Report"), "HTML files (*.html)")
        )

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        parameters, context = call.parameters, call.context
        options = {
            name.lower(): self.parameterAsString(parameters, name, context)
            for name in TEXT_PARAMETERS
        }
        options["pictures"] = self.parameterAsInt(parameters, "PICTURES", context)
        options["overwrite"] = self.parameterAsBoolean(parameters, "OVERWRITE", context)
        output = self.parameterAsFileOutput(parameters, "OUTPUT", context)
        self.run_imagery_job("report", output, options, call, scratch_directory)
        return {"OUTPUT": output}
