"""The base class of HIMEC's algorithms."""

from __future__ import annotations

import html
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qgis.core import (
    NULL,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingParameterDefinition,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QIcon

from himec_qgis import bundle
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.result_metadata import is_original_result, would_replace_result
from himec_qgis.layers.review_file import has_unsaved_edits
from himec_qgis.layers.sources import get_source_path
from himec_qgis.processing.option_parameters import (
    create_option_parameter,
    list_options,
    read_option,
)
from himec_qgis.processing.vector_destination import OutputSchema, resolve_destination
from himec_qgis.processing.vector_output import FeatureTable, add_features, write_table
from himec_qgis.processing.zipped_sources import resolve_zipped_sources
from himec_qgis.runtime.child import run_job
from himec_qgis.runtime.interpreter import find_python
from himec_qgis.runtime.messages import Job


@dataclass(frozen=True)
class AlgorithmCall:
    """The arguments of one execution of an algorithm."""

    parameters: Json
    context: QgsProcessingContext
    feedback: QgsProcessingFeedback

    def has_value(self, name: str) -> bool:
        """Return whether the parameter `name` is set."""
        # The toolbox's dialog gives NULL for an empty field.
        return self.parameters.get(name) not in (None, "", NULL)

    def read_options(self, *groups: str) -> Json:
        """Return the values of the options in the schema's `groups`, by the runtime's keyword."""
        return {
            option.name: read_option(option, self.parameters, self.context)
            for option in list_options(*groups)
        }


class BaseAlgorithm(QgsProcessingAlgorithm):
    """Splits an algorithm into `read_layers` and `run_in_background`."""

    def createInstance(self) -> BaseAlgorithm:
        return type(self)()

    def icon(self) -> QIcon:
        return bundle.load_icon()

    def get_help_paragraphs(self) -> list[str]:
        """Return the help text, as plain-text paragraphs."""
        return []

    def shortHelpString(self) -> str:
        return "\n".join(html.escape(text, quote=False) for text in self.get_help_paragraphs())

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        pass

    def add_parameters(self, *parameters: Any, advanced: bool = False) -> None:
        """Add `parameters`, under Advanced if `advanced` is set."""
        for parameter in parameters:
            if advanced:
                parameter.setFlags(
                    parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced
                )
            self.addParameter(parameter)

    def add_options(self, *groups: str) -> None:
        """Add a parameter for each option in the schema's `groups`."""
        for option in list_options(*groups):
            self.add_parameters(create_option_parameter(option), advanced=option.is_advanced)

    def read_layers(self, call: AlgorithmCall) -> None:
        """Read the input layers, on the thread that owns them. This may raise."""

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        """Return the outputs. `scratch_directory` is removed when the job ends."""
        raise NotImplementedError

    def checkParameterValues(self, parameters: Json, context: QgsProcessingContext) -> Any:
        parameters = resolve_zipped_sources(self, parameters, context)
        return super().checkParameterValues(parameters, context)

    def prepareAlgorithm(
        self, parameters: Json, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        self._preparation_error: QgsProcessingException | None = None
        parameters = resolve_zipped_sources(self, parameters, context)
        try:
            self.read_layers(AlgorithmCall(parameters, context, feedback))
        except QgsProcessingException as error:
            # Raised from here, its text would not reach a script that called processing.run.
            self._preparation_error = error
        return True

    def processAlgorithm(
        self, parameters: Json, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Json:
        if self._preparation_error:
            raise self._preparation_error
        with tempfile.TemporaryDirectory(prefix="himec_") as scratch_directory:
            return self.run_in_background(
                AlgorithmCall(parameters, context, feedback), Path(scratch_directory)
            )

    def get_raster_layer(self, call: AlgorithmCall, name: str) -> QgsRasterLayer:
        """Return the layer of the parameter `name`, or raise if it is invalid."""
        layer = self.parameterAsRasterLayer(call.parameters, name, call.context)
        if layer is None or not layer.isValid():
            # QGIS's own message would repeat the address, and any password in it.
            raise QgsProcessingException(tr("{} cannot be opened as a raster layer.").format(name))
        return layer

    def get_result_layer(self, call: AlgorithmCall) -> QgsVectorLayer:
        """Return the layer RESULT, or raise unless it is a result's tiles without pending edits."""
        layer = self.parameterAsVectorLayer(call.parameters, "RESULT", call.context)
        if not is_original_result(layer):
            raise QgsProcessingException(tr("Choose the tiles of a GeoPackage that HIMEC wrote."))
        if layer.isModified() or has_unsaved_edits(get_source_path(layer.source())):
            raise QgsProcessingException(tr("Save or drop the edits to the result layer first."))
        return layer

    def write_output(self, call: AlgorithmCall, table: FeatureTable, schema: OutputSchema) -> Json:
        """Write `table` to OUTPUT, replacing nothing but an earlier output that fits `schema`."""
        parameters, context = call.parameters, call.context
        # Reading the parameter registers a layer to load, under a source that may yet change.
        earlier_layers = context.layersToLoadOnCompletion()
        output = self.parameterAsOutputLayer(parameters, "OUTPUT", context)
        load_details = context.layersToLoadOnCompletion().get(output)
        context.setLayersToLoadOnCompletion(earlier_layers)
        definition = parameters.get("OUTPUT")
        if isinstance(definition, QgsProcessingOutputLayerDefinition) and definition.useRemapping():
            # "Append to Layer" replaces nothing, but must not add rows to a result.
            if would_replace_result(output):
                raise QgsProcessingException(tr("The output holds a result; choose another file."))
        elif destination := resolve_destination(output, schema):
            write_table(table, destination)
            if load_details:
                context.addLayerToLoadOnCompletion(destination.get_layer_source(), load_details)
            return {"OUTPUT": destination.get_layer_source()}
        sink, output = self.parameterAsSink(
            parameters, "OUTPUT", context, table.fields, table.wkb_type, table.crs
        )
        if sink is None:
            raise QgsProcessingException(self.invalidSinkError(parameters, "OUTPUT"))
        add_features(sink, table.features)
        return {"OUTPUT": output}


def submit_job(job: Job, call: AlgorithmCall, scratch_directory: Path | None) -> Json:
    """Run `job` in the configured runtime; see `run_job`."""
    return run_job(find_python(), job, call.feedback, scratch_directory)
