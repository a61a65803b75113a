"""The base classes of the algorithms that run a model."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessing,
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterVectorDestination,
)

from himec_qgis import models
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.intervals import Interval, get_date_texts
from himec_qgis.layers.result_metadata import read_run_metadata
from himec_qgis.layers.results import (
    FOOTPRINTS,
    TILES,
    get_result_source,
    load_styled_on_completion,
)
from himec_qgis.processing.algorithm import AlgorithmCall, BaseAlgorithm, submit_job
from himec_qgis.runtime.messages import DescribeFoldersJob, DescribeJob

POLYGONS = QgsProcessing.SourceType.TypeVectorPolygon


class BaseInferenceAlgorithm(BaseAlgorithm):
    """An algorithm that runs a model over tiles, and writes a result.

    Attributes:
        kind: The kind of model that it runs.
        option_groups: The schema's groups whose values are the run's keywords.
    """

    kind: str
    option_groups: tuple[str, ...] = ("common",)

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Imagery needs pixels of 1.5 m or finer. The model runs on this computer, and "
                "it makes mistakes: check the captions that matter against the images."
            ),
            tr("Model licence: {}").format(models.get_bundled_model(self.kind).licence),
        ]

    def get_count_labels(self) -> dict[str, str]:
        """Return the label of each numeric output, by name."""
        return {
            "TILES": tr("Tiles"),
            "NO_DATA": tr("Tiles without data"),
            "UNREADABLE": tr("Unreadable tiles"),
        }

    def add_settings_and_outputs(self, output_label: str) -> None:
        """Add the parameters of `option_groups`, the overwrite policy, OUTPUT and the counts."""
        self.add_options(*self.option_groups, "overwrite")
        self.add_parameters(
            QgsProcessingParameterVectorDestination("OUTPUT", output_label, POLYGONS)
        )
        for name, label in self.get_count_labels().items():
            self.addOutput(QgsProcessingOutputNumber(name, label))

    def get_output_path(self, call: AlgorithmCall) -> str:
        """Return the path of OUTPUT."""
        return str(self.parameterAsOutputLayer(call.parameters, "OUTPUT", call.context))

    def run_inference(
        self, job: DescribeJob | DescribeFoldersJob, call: AlgorithmCall, scratch_directory: Path
    ) -> Json:
        """Run `job`, register its layers for loading, and return the algorithm's outputs."""
        output = job["output"]
        summary = submit_job(job, call, scratch_directory)
        is_incomplete = summary["unreadable"] or summary["skipped"]
        push_message = call.feedback.pushWarning if is_incomplete else call.feedback.pushInfo
        push_message(summary["text"])
        call.feedback.setProgress(100)
        tiles, footprints = get_result_source(output, TILES), summary["footprints_output"]
        footprints = footprints and get_result_source(footprints, FOOTPRINTS)
        load_styled_on_completion(call.context, output, tiles, footprints)
        summary |= {
            "output": tiles,
            "footprints": footprints,
            "skipped": "\n".join(summary["skipped"]),
            "intervals": _format_intervals(summary["intervals"], output),
        }
        names = [definition.name() for definition in self.outputDefinitions()]
        return {name: summary[name.lower()] for name in names}


class ChangeInferenceAlgorithm(BaseInferenceAlgorithm):
    """An algorithm that runs a change model."""

    kind = models.CHANGE
    option_groups = ("change", "common")
    band_group = "pair_bands"

    def tags(self) -> list[str]:
        return tr("change,detection,caption,buildings,imagery,before,after").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "A tile is changed where its p_change is at least 1 minus the sensitivity. "
                "A higher sensitivity finds more changes, and raises more false alarms."
            ),
            *super().get_help_paragraphs(),
        ]

    def get_count_labels(self) -> dict[str, str]:
        return super().get_count_labels() | {
            "CHANGED": tr("Changed tiles"),
            "OBSCURED": tr("Tiles obscured by cloud or smoke"),
            "MISALIGNED": tr("Tiles whose dates cannot be aligned"),
            "APPEARED": tr("Buildings that appeared"),
            "REMOVED": tr("Buildings that were removed"),
        }

    def add_change_settings_and_outputs(self) -> None:
        """Add the settings, the bands and the outputs of a run over several dates."""
        self.add_settings_and_outputs(tr("Changes"))
        self.add_options(self.band_group)
        self.addOutput(QgsProcessingOutputVectorLayer("FOOTPRINTS", tr("Footprints"), POLYGONS))
        self.addOutput(QgsProcessingOutputString("ALIGNMENT", tr("The offset between the dates")))


def _format_intervals(intervals: list[Json], output: str) -> str:
    """Return a line of totals for each interval of the series at `output`."""
    date_texts = get_date_texts(read_run_metadata(output) or {}) if intervals else {}
    lines = []
    for totals in intervals:
        line = tr("{} to {}: {appeared} built, {removed} removed.")
        if totals["appeared"] is None:
            line = tr("{} to {}: changed tiles: {changed}.")
        lines.append(line.format(*Interval.from_row(totals).format_dates(date_texts), **totals))
    return "\n".join(lines)
