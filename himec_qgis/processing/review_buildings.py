"""The algorithm `himec:reviewbuildings`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsExpression,
    QgsFeatureRequest,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExpression,
    QgsProcessingParameterVectorLayer,
)

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.result_metadata import get_building_table
from himec_qgis.layers.review_file import has_unsaved_edits
from himec_qgis.layers.review_styles import reload_result
from himec_qgis.layers.sources import get_source_path
from himec_qgis.processing.algorithm import AlgorithmCall, BaseAlgorithm, submit_job
from himec_qgis.processing.inference import POLYGONS
from himec_qgis.runtime.messages import ReviewJob

VERDICTS = ("accepted", "rejected", "undecided")


class ReviewBuildings(BaseAlgorithm):
    """Stores one verdict for the matching or selected buildings of a result."""

    def name(self) -> str:
        return "reviewbuildings"

    def displayName(self) -> str:
        return tr("Review buildings")

    def tags(self) -> list[str]:
        return tr("accept,reject,verdict,footprint").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Accepts or rejects the footprints or findings that match an expression, or else "
                "the selected ones. The verdict is stored in the result, and its tiles are "
                "recounted."
            )
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        labels = [tr("Accepted"), tr("Rejected"), tr("Undecided")]
        self.add_parameters(
            QgsProcessingParameterVectorLayer("INPUT", tr("Footprints or findings"), [POLYGONS]),
            QgsProcessingParameterEnum("VERDICT", tr("Verdict"), labels),
            QgsProcessingParameterExpression(
                "EXPRESSION", tr("Buildings (default: the selected ones)"), None, "INPUT", True
            ),
        )
        self.addOutput(QgsProcessingOutputNumber("BUILDINGS", tr("Buildings marked")))

    def read_layers(self, call: AlgorithmCall) -> None:
        layer = self.parameterAsVectorLayer(call.parameters, "INPUT", call.context)
        if not get_building_table(layer):
            raise QgsProcessingException(
                tr("Choose the footprints or findings of a GeoPackage that HIMEC wrote.")
            )
        self._result = get_source_path(layer.source())
        if layer.isModified() or has_unsaved_edits(self._result):
            raise QgsProcessingException(tr("Save or drop the edits to the result layer first."))
        text = self.parameterAsExpression(call.parameters, "EXPRESSION", call.context)
        if not text:
            self._feature_ids = list(layer.selectedFeatureIds())
            if not self._feature_ids:
                raise QgsProcessingException(tr("Select buildings, or give an expression."))
            return
        expression, context = QgsExpression(text), layer.createExpressionContext()
        if not expression.prepare(context) or expression.hasEvalError():
            cause = expression.parserErrorString() or expression.evalErrorString()
            raise QgsProcessingException(tr("The expression is invalid: {}").format(cause))
        features = layer.getFeatures(QgsFeatureRequest(expression, context))
        self._feature_ids = [feature.id() for feature in features]

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        verdict = VERDICTS[self.parameterAsEnum(call.parameters, "VERDICT", call.context)]
        job = ReviewJob(
            task="review", result=self._result, verdict=verdict, feature_ids=self._feature_ids
        )
        return {"BUILDINGS": submit_job(job, call, None)["count"]}

    def postProcessAlgorithm(
        self, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Json:
        reload_result(self._result)
        return {}
