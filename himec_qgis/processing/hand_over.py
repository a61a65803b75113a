"""The algorithm `himec:handover`."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputFile,
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterString,
    QgsVectorLayer,
)

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.atlas_export import PDF_FILE, PROJECT_FILE, export_atlas
from himec_qgis.layers.atlas_layers import SUMMARY_TABLE, get_table_source
from himec_qgis.layers.atlas_layout import read_template
from himec_qgis.processing.algorithm import AlgorithmCall
from himec_qgis.processing.check_permits import add_permit_outputs
from himec_qgis.processing.inference import POLYGONS
from himec_qgis.processing.main_thread import run_on_main_thread
from himec_qgis.processing.parcel_inputs import (
    PermitInputs,
    SourceInput,
    add_permit_parameters,
    get_building_result,
)
from himec_qgis.processing.redacted_parameters import PolygonsParameter
from himec_qgis.processing.result_imagery import ResultImageryAlgorithm
from himec_qgis.processing.table_sink import TABLE_EXTENSIONS


class HandOver(ResultImageryAlgorithm):
    """Writes the styled parcels, their table, and a PDF page for each changed parcel."""

    def name(self) -> str:
        return "handover"

    def displayName(self) -> str:
        return tr("Hand over parcels")

    def tags(self) -> list[str]:
        return tr("parcel,permit,pdf,atlas,xlsx,csv,spreadsheet,assessor").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Writes a new folder with the parcels as a styled layer and as a spreadsheet, and "
                "a PDF with a page for each changed parcel. All three follow the review."
            ),
            tr(
                "Permits are optional: points, polygons, or a table with parcel ids. See Check "
                "permits for how they are matched."
            ),
            tr(
                "To restyle the pages, open parcels.qgz in that folder and edit its layout. Save "
                "the layout as a template to use it for later hand-overs."
            ),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_result_and_rasters()
        self.add_parameters(PolygonsParameter("ZONES", tr("Parcels"), [POLYGONS]))
        add_permit_parameters(self, optional=True)
        formats = [extension.upper() for extension in TABLE_EXTENSIONS]
        self.add_parameters(
            QgsProcessingParameterString("TITLE", tr("Title"), optional=True),
            QgsProcessingParameterEnum("TABLE_FORMAT", tr("Spreadsheet"), formats, defaultValue=0),
            QgsProcessingParameterFile(
                "TEMPLATE", tr("Layout template"), extension="qpt", optional=True
            ),
            QgsProcessingParameterFolderDestination("OUTPUT", tr("New folder")),
        )
        for output in (
            QgsProcessingOutputVectorLayer("LAYER", tr("Changes by parcel")),
            QgsProcessingOutputFile("TABLE", tr("Spreadsheet")),
            QgsProcessingOutputFile("PDF", tr("Pages of the changed parcels")),
            QgsProcessingOutputFile("PROJECT", tr("Project with the layout")),
            QgsProcessingOutputNumber("PARCELS", tr("Parcels")),
            QgsProcessingOutputNumber("CHANGED", tr("Changed parcels")),
            QgsProcessingOutputString("METHOD", tr("How permits were matched")),
        ):
            self.addOutput(output)
        add_permit_outputs(self)

    def get_result_layer(self, call: AlgorithmCall) -> QgsVectorLayer:
        return get_building_result(self, call)

    def read_layers(self, call: AlgorithmCall) -> None:
        super().read_layers(call)
        self._zones = SourceInput(self, call, "ZONES")
        self._permits = PermitInputs(self, call)
        template_path = self.parameterAsFile(call.parameters, "TEMPLATE", call.context)
        self._template = read_template(template_path) if template_path else None

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        parameters, context, feedback = call.parameters, call.context, call.feedback
        directory = Path(self.parameterAsString(parameters, "OUTPUT", context)).absolute()
        table_format = TABLE_EXTENSIONS[self.parameterAsEnum(parameters, "TABLE_FORMAT", context)]
        with _stage_directory(directory) as staging_directory:
            feedback.setProgressText(tr("Summarising the parcels…"))
            options = {
                "zones": self._stage_zones(scratch_directory),
                "zones_name": self._zones.name,
                "permit_options": self._permits.stage_options(scratch_directory),
                "table_format": table_format,
                "title": self.parameterAsString(parameters, "TITLE", context),
            }
            summary = self.run_imagery_job(
                "handover", str(staging_directory), options, call, scratch_directory
            )
            feedback.setProgressText(tr("Drawing the pages…"))
            run_on_main_thread(export_atlas(staging_directory, self._template), feedback)
        feedback.pushInfo(summary["text"])
        layer = get_table_source(directory, SUMMARY_TABLE)
        if context.project():
            details = QgsProcessingContext.LayerDetails(directory.name, context.project(), "LAYER")
            details.forceName = True
            context.addLayerToLoadOnCompletion(layer, details)
        return {
            "OUTPUT": str(directory),
            "LAYER": layer,
            "TABLE": str(directory / f"parcels.{table_format}"),
            "PDF": str(directory / PDF_FILE) if summary["changed_count"] else None,
            "PROJECT": str(directory / PROJECT_FILE),
            "PARCELS": summary["parcel_count"],
            "CHANGED": summary["changed_count"],
            "METHOD": summary["method"],
            **{
                status.upper(): summary["permit_counts"].get(status)
                for status in ("permitted", "unpermitted", "uncertain")
            },
        }

    def _stage_zones(self, scratch_directory: Path) -> str:
        # QGIS shows no field for the integer `id` members of GeoJSON, so a copy would lose them.
        if self._zones.geojson_path and self._zones.file_parts:
            return self._zones.geojson_path
        return self._zones.stage(scratch_directory / "zones.gpkg")


@contextmanager
def _stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a path whose content moves into the new or empty `directory` after the block."""
    existed = directory.exists()
    if existed and (not directory.is_dir() or any(directory.iterdir())):
        raise QgsProcessingException(tr("{} must be a new or empty folder.").format(directory))
    container = directory / f".himec_{uuid.uuid4().hex[:8]}"
    staging_directory = container / "files"
    try:
        container.mkdir(parents=True)
        yield staging_directory
        for path in list(staging_directory.iterdir()):
            path.replace(directory / path.name)
    except OSError as error:
        message = tr("The output cannot be written: {}").format(error)
        raise QgsProcessingException(message) from error
    finally:
        shutil.rmtree(container, ignore_errors=True)
        if not existed:
            # This removes the directory only if it is empty.
            with suppress(OSError):
                directory.rmdir()
