"""The algorithm `himec:describeseries`, and the panel's preview of it."""

from __future__ import annotations

import re
from pathlib import Path

from qgis.core import (
    QgsProcessing,
    QgsProcessingException,
    QgsProcessingOutputString,
    QgsProcessingParameterString,
)

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.algorithm import AlgorithmCall, BaseAlgorithm, submit_job
from himec_qgis.processing.imagery_inference import ImageryInferenceAlgorithm
from himec_qgis.processing.imagery_parameters import (
    Imagery,
    ImageryListParameter,
    check_date_given,
    resolve_imagery,
)
from himec_qgis.processing.inference import ChangeInferenceAlgorithm
from himec_qgis.processing.region_inference import PreviewAlgorithm
from himec_qgis.runtime.messages import DatesJob
from himec_qgis.schema import OPTIONS


class DescribeSeries(ImageryInferenceAlgorithm, ChangeInferenceAlgorithm):
    """Captions the changes over 2 to 50 dates, each with its interval."""

    band_group = ""

    def name(self) -> str:
        return "describeseries"

    def displayName(self) -> str:
        return tr("Describe changes over time")

    def tags(self) -> list[str]:
        return [*super().tags(), *tr("series,temporal,dates,monitoring,when").split(",")]

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Says when each change happened, from 2 to 50 images of one place. A tile gets a "
                "caption for each interval in which it changed, and a building a footprint for "
                "each event. Both have date_from and date_to, for the Temporal Controller."
            ),
            tr(
                "Give the dates as YYYY-MM-DD, separated by commas, in the order of the images. "
                "An empty entry takes the date in the file's metadata or name."
            ),
            tr("In the panel, a script or qgis_process, an image may be a folder of sheets."),
            *super().get_help_paragraphs(),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_parameters(
            ImageryListParameter("RASTERS", tr("Images"), QgsProcessing.SourceType.TypeRaster),
            QgsProcessingParameterString("DATES", tr("Dates, separated by commas"), optional=True),
        )
        self.add_rasters_and_region()
        self.add_change_settings_and_outputs()
        self.addOutput(QgsProcessingOutputString("INTERVALS", tr("Totals, a line per interval")))
        # The dates order the images.
        self.removeParameter(OPTIONS["allow_reversed_dates"].parameter)

    def read_rasters(self, call: AlgorithmCall) -> dict[str, Imagery]:
        values = call.parameters.get("RASTERS") or []
        values = values if isinstance(values, list) else [values]
        names = [tr("Image {}").format(number) for number in range(1, len(values) + 1)]
        rasters = [resolve_imagery(value, name, call.context) for value, name in zip(values, names)]
        self.dates = _parse_dates(call.parameters.get("DATES"), len(rasters))
        for raster, date in zip(rasters, self.dates):
            check_date_given(raster, date)
        return {f"image_{index}": raster for index, raster in enumerate(rasters)}


class PreviewSeries(PreviewAlgorithm, DescribeSeries):
    """The panel's preview of `DescribeSeries`."""


class ReadDates(BaseAlgorithm):
    """Reads, for the panel, the date of each of PATHS, or else the one in its entry of LABELS."""

    def name(self) -> str:
        return "readdates"

    def displayName(self) -> str:
        return tr("Read the images' dates")

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        paths, labels = call.parameters["PATHS"], call.parameters["LABELS"]
        job = DatesJob(task="dates", paths=[path or None for path in paths], labels=labels)
        return submit_job(job, call, None)


def _parse_dates(value: object, raster_count: int) -> list[str | None]:
    """Return one entry for each raster from a list or a comma-separated text."""
    if not value:
        return [None] * raster_count
    entries = value if isinstance(value, list) else re.split("[,;]", str(value))
    if len(entries) != raster_count:
        message = tr("DATES needs one entry for each of the {} images, but has {}.")
        raise QgsProcessingException(message.format(raster_count, len(entries)))
    return [str(entry or "").strip() or None for entry in entries]
