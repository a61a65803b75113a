"""The algorithm `himec:adddate`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorLayer,
    QgsRasterLayer,
)

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.buildings import get_class_label
from himec_qgis.layers.intervals import Interval, get_date_texts
from himec_qgis.layers.region import Region
from himec_qgis.layers.result_metadata import is_series, read_run_metadata
from himec_qgis.layers.results import TILES, get_result_source
from himec_qgis.layers.review_file import find_project_layers
from himec_qgis.layers.review_styles import reload_result
from himec_qgis.processing.algorithm import AlgorithmCall, submit_job
from himec_qgis.processing.imagery_parameters import (
    ImageryParameter,
    check_date_given,
    resolve_imagery,
)
from himec_qgis.processing.inference import POLYGONS
from himec_qgis.processing.option_parameters import create_option_parameter, read_option
from himec_qgis.processing.result_imagery import ResultImageryAlgorithm
from himec_qgis.runtime.messages import AddDateJob
from himec_qgis.schema import OPTIONS

OPTION_NAMES = ("model", "device", "max_tiles")
NEW_ROLE = "new"
MAX_LISTED_EVENTS = 12


class AddDate(ResultImageryAlgorithm):
    """Extends a stored series with one image."""

    def name(self) -> str:
        return "adddate"

    def displayName(self) -> str:
        return tr("Add a date")

    def tags(self) -> list[str]:
        return tr("series,temporal,monitoring,update,new,extend").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Adds one image to a result of Describe changes over time, with that run's region "
                "and settings. The result is changed in place, and keeps its review."
            ),
            tr(
                "The log lists what is new or revised, and the field 'revision' marks it. After "
                "Cancel or a crash the result is unchanged; run it again to continue."
            ),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_parameters(
            QgsProcessingParameterVectorLayer("RESULT", tr("Series (the tiles layer)"), [POLYGONS]),
            ImageryParameter("INPUT", tr("New image")),
            QgsProcessingParameterString("DATE", tr("Its date (YYYY-MM-DD)"), optional=True),
        )
        options = (create_option_parameter(OPTIONS[name]) for name in OPTION_NAMES)
        self.add_parameters(*options, advanced=True)
        for output in (
            QgsProcessingOutputVectorLayer("OUTPUT", tr("The extended series"), POLYGONS),
            QgsProcessingOutputNumber("NEW", tr("New footprints")),
            QgsProcessingOutputNumber("REVISED", tr("Revised footprints")),
            QgsProcessingOutputNumber("WITHDRAWN", tr("Withdrawn footprints")),
            QgsProcessingOutputString("SUMMARY", tr("What is new or revised")),
        ):
            self.addOutput(output)

    def read_layers(self, call: AlgorithmCall) -> None:
        parameters, context = call.parameters, call.context
        if not is_series(self.get_result_layer(call)):
            raise QgsProcessingException(tr("Choose a result of Describe changes over time."))
        super().read_layers(call)
        if any(layer.isEditable() for layer in find_project_layers(self._result)):
            raise QgsProcessingException(tr("Save or drop the edits to the result layer first."))
        raster = resolve_imagery(parameters.get("INPUT"), "INPUT", context)
        self._date = self.parameterAsString(parameters, "DATE", context).strip() or None
        check_date_given(raster, self._date)
        if isinstance(raster, QgsRasterLayer):
            self.add_raster(NEW_ROLE, raster, call)
        else:
            self._files[NEW_ROLE] = {"path": str(raster)}

    def get_imagery_region(self) -> Region:
        """Return all tiles, since any of them may have changed."""
        return Region([tile.geometry() for tile in self._tiles.getFeatures()], self._crs)

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        rasters = self.stage_rasters(call, scratch_directory, self._run["job"])
        job = AddDateJob(
            task="add_date",
            result=self._result,
            raster=rasters.pop(NEW_ROLE),
            date=self._date,
            moved=rasters,
            options={
                name: read_option(OPTIONS[name], call.parameters, call.context)
                for name in OPTION_NAMES
            },
        )
        call.feedback.setProgressText(tr("Describing the new date…"))
        update = submit_job(job, call, scratch_directory)
        call.feedback.pushInfo(update["text"])
        date_texts = get_date_texts(read_run_metadata(self._result) or {})
        counts = {name.upper(): update[name] for name in ("new", "revised", "withdrawn")}
        return counts | {
            "OUTPUT": get_result_source(self._result, TILES),
            "SUMMARY": _format_update(update, date_texts),
        }

    def postProcessAlgorithm(
        self, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Json:
        reload_result(self._result)
        return {}


def _format_update(update: Json, date_texts: dict[str, str]) -> str:
    revisions = {"new": tr("New"), "revised": tr("Revised"), "withdrawn": tr("Withdrawn")}
    lines = [
        tr("Added {}. New or revised captions: {}.").format(
            date_texts[update["date"]], update["revised_rows"]
        ),
        tr("Buildings: {new} new, {revised} revised, {withdrawn} withdrawn.").format_map(update),
    ]
    events = sorted(update["events"], key=lambda event: -(event["area_m2"] or 0))
    for event in events[:MAX_LISTED_EVENTS]:
        dates = Interval.from_row(event).format_dates(date_texts)
        parts = [get_class_label(event["change"]), tr("{} to {}").format(*dates)]
        if event["area_m2"]:
            parts.append(f"{event['area_m2']:.0f} m²")
        lines.append(f"{revisions[event['revision']]}: {', '.join(parts)}")
    if len(events) > MAX_LISTED_EVENTS:
        lines.append(
            tr("The review lists {} smaller ones.").format(len(events) - MAX_LISTED_EVENTS)
        )
    return "\n".join(lines)
