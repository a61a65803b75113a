"""The algorithm `himec:comparewithregister`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterField,
    QgsWkbTypes,
)

from himec_qgis import models
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.register import stage_register
from himec_qgis.layers.result_metadata import BUILDINGS
from himec_qgis.layers.results import get_result_source
from himec_qgis.processing.algorithm import AlgorithmCall, submit_job
from himec_qgis.processing.imagery_inference import ImageryInferenceAlgorithm
from himec_qgis.processing.imagery_parameters import Imagery, ImageryParameter, resolve_imagery
from himec_qgis.processing.inference import POLYGONS
from himec_qgis.processing.option_parameters import create_option_parameter, read_option
from himec_qgis.processing.redacted_parameters import PolygonsParameter
from himec_qgis.runtime.messages import CompareJob
from himec_qgis.schema import OPTIONS

SENSITIVITY = OPTIONS["sensitivity"]


class CompareWithRegister(ImageryInferenceAlgorithm):
    """Compares the buildings of one raster layer with a layer of known buildings."""

    kind = models.CHANGE
    band_group = "image_bands"

    def name(self) -> str:
        return "comparewithregister"

    def displayName(self) -> str:
        return tr("Compare with a register")

    def tags(self) -> list[str]:
        return tr("register,cadastre,buildings,unregistered,missing,extension").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Compares one image with a layer of known buildings. Each building is confirmed, "
                "unregistered, extended, missing or not visible, with its area and a confidence."
            ),
            tr(
                "The register may be two metres off, or drawn at the walls. A building under cloud "
                "or outside the image is not visible, and never missing. The output must be a "
                "GeoPackage."
            ),
            *super().get_help_paragraphs(),
        ]

    def get_count_labels(self) -> dict[str, str]:
        return {
            "UNREGISTERED": tr("Unregistered buildings"),
            "EXTENDED": tr("Extended buildings"),
            "MISSING": tr("Missing buildings"),
            "CONFIRMED": tr("Confirmed buildings"),
            "NOT_VISIBLE": tr("Buildings that are not visible"),
            "UNREADABLE": tr("Unreadable tiles"),
        }

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_parameters(ImageryParameter("INPUT", tr("Image")))
        self.add_rasters_and_region()
        self.add_parameters(
            PolygonsParameter("REGISTER", tr("Register of buildings"), [POLYGONS]),
            QgsProcessingParameterField(
                "ID_FIELD", tr("Building id"), parentLayerParameterName="REGISTER", optional=True
            ),
            create_option_parameter(SENSITIVITY),
        )
        self.add_settings_and_outputs(tr("Buildings"))
        self.add_options(self.band_group)

    def read_rasters(self, call: AlgorithmCall) -> dict[str, Imagery]:
        value = call.parameters.get("INPUT")
        if isinstance(value, str):
            return {"INPUT": resolve_imagery(value, "INPUT", call.context)}
        return {"INPUT": self.get_raster_layer(call, "INPUT")}

    def read_layers(self, call: AlgorithmCall) -> None:
        super().read_layers(call)
        parameters, context = call.parameters, call.context
        self._options[SENSITIVITY.name] = read_option(SENSITIVITY, parameters, context)
        self._id_field = self.parameterAsString(parameters, "ID_FIELD", context)
        self._register = self.parameterAsSource(parameters, "REGISTER", context)
        if self._register is None:
            raise QgsProcessingException(tr("REGISTER cannot be opened as a vector layer."))
        # The runtime would say the same, but only after a copy of the whole layer.
        types = QgsWkbTypes.GeometryType
        geometry_type = QgsWkbTypes.geometryType(self._register.wkbType())
        if geometry_type not in (types.PolygonGeometry, types.UnknownGeometry):
            message = tr("The register {} has no polygons; use a layer of building outlines.")
            raise QgsProcessingException(message.format(self._register.sourceName()))
        if not self._register.sourceCrs().isValid():
            message = tr("The register {} has no CRS; assign one to it.")
            raise QgsProcessingException(message.format(self._register.sourceName()))

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        output = self.get_output_path(call)
        register_path = scratch_directory / "register.gpkg"
        call.feedback.setProgressText(tr("Reading the register…"))
        stage_register(self._register, self._id_field, register_path, call.feedback)

        def submit_comparison(directory: Path, feedback: QgsProcessingFeedback | None) -> Json:
            rasters, options = self.stage_inputs(directory, feedback)
            job = CompareJob(
                task="compare",
                rasters=rasters,
                options=options,
                register=str(register_path),
                register_name=self._register.sourceName(),
                output=output,
                policy=call.read_options("overwrite"),
                is_dry_run=feedback is None,
            )
            call.feedback.setProgressText(tr("Comparing the image with the register…"))
            return submit_job(job, call, directory)

        if self._stagers:
            # Downloads are slow, so the job is validated first on an empty copy.
            check_directory = scratch_directory / "check"
            check_directory.mkdir()
            submit_comparison(check_directory, None)
        summary = submit_comparison(scratch_directory, call.feedback)
        push_message = call.feedback.pushWarning if summary["notes"] else call.feedback.pushInfo
        push_message(summary["text"])
        call.feedback.pushInfo(tr("Model licence: {}").format(summary["licence"]))
        call.feedback.setProgress(100)
        source = get_result_source(output, BUILDINGS)
        if call.context.willLoadLayerOnCompletion(output):
            # The file may have other layers. This one loads with the style that the file stores.
            layers = call.context.layersToLoadOnCompletion()
            layers[source] = layers.pop(output)
            call.context.setLayersToLoadOnCompletion(layers)
        counts = {name: summary[name.lower()] for name in self.get_count_labels()}
        return counts | {"OUTPUT": source}
