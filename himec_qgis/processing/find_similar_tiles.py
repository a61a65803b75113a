"""The algorithm `himec:findsimilartiles`, and the ranking behind it that the panel shows."""

from __future__ import annotations

import re
from pathlib import Path

from qgis.core import (
    QgsFeatureRequest,
    QgsProcessingException,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterNumber,
    QgsProcessingParameterVectorLayer,
    QgsVectorLayerFeatureSource,
)

from himec_qgis.i18n import tr
from himec_qgis.layers.memory import fields_of
from himec_qgis.layers.sources import file_of
from himec_qgis.processing.algorithm import Algorithm, Call, ask_runtime
from himec_qgis.processing.describing import POLYGONS
from himec_qgis.processing.vector_destination import OutputSchema
from himec_qgis.processing.vector_output import FeatureTable, append_attributes, combine_fields
from himec_qgis.runtime.child import Json

OUTPUT_SCHEMA = OutputSchema(
    "similar_tiles", re.compile(r"(?s).*\btile_id\n.*\nrank(_\d+)?\nlikeness(_\d+)?")
)


class RankTiles(Algorithm):
    def name(self) -> str:
        return "findsimilartiles"

    def displayName(self) -> str:
        return tr("Find similar tiles")

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        label = tr("The chosen tile's tile_id (default: the selected tile)")
        self.add_parameters(
            QgsProcessingParameterVectorLayer("RESULT", tr("Changes or scenes"), [POLYGONS]),
            QgsProcessingParameterNumber("TILE_ID", label, optional=True, minValue=0),
        )

    def read_layers(self, call: Call) -> None:
        layer = self.result_layer(call)
        self._result, self._tiles = file_of(layer.source()), QgsVectorLayerFeatureSource(layer)
        self._fields, self._geometry = layer.fields(), (layer.wkbType(), layer.crs())
        if call.has("TILE_ID"):
            self._tile_id = self.parameterAsInt(call.parameters, "TILE_ID", call.context)
        elif layer.selectedFeatureCount() == 1:
            self._tile_id = layer.selectedFeatures()[0]["tile_id"]
        else:
            raise QgsProcessingException(tr("Select one tile, or give its tile_id."))

    def work(self, call: Call, scratch: Path) -> Json:
        return {"TILE_ID": self._tile_id, "RANKING": self.rank(call)}

    def rank(self, call: Call) -> list[tuple[int, float]]:
        job = {"task": "similar", "result": self._result, "tile_id": self._tile_id}
        return list(ask_runtime(job, call, None)["ranking"])


class FindSimilarTiles(RankTiles):
    def tags(self) -> list[str]:
        return tr("search,retrieval,like,rank,nearest").split(",")

    def help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Copies the tiles of a result that look most like a chosen one, with their rank "
                "and their likeness, which is 1 for the same look."
            )
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        super().initAlgorithm()
        self.add_parameters(
            QgsProcessingParameterNumber("COUNT", tr("Tiles to find"), defaultValue=20, minValue=1),
            QgsProcessingParameterFeatureSink("OUTPUT", tr("Similar tiles"), POLYGONS),
        )

    def work(self, call: Call, scratch: Path) -> Json:
        request = QgsFeatureRequest().setFlags(QgsFeatureRequest.Flag.NoGeometry)
        request.setSubsetOfAttributes(["tile_id"], self._fields)
        # The layer's filter may hide some of the file's tiles.
        shown = {each["tile_id"] for each in self._tiles.getFeatures(request)}
        count = self.parameterAsInt(call.parameters, "COUNT", call.context)
        ranking = [match for match in self.rank(call) if match[0] in shown][:count]
        scores = {tile_id: [rank, likeness] for rank, (tile_id, likeness) in enumerate(ranking, 1)}
        wanted = f"tile_id IN ({', '.join(map(str, scores or [-1]))})"
        found = self._tiles.getFeatures(QgsFeatureRequest().setFilterExpression(wanted))
        features = sorted(found, key=lambda each: scores[each["tile_id"]])
        for feature in features:
            append_attributes(feature, scores[feature["tile_id"]])
        added = fields_of({"rank": "integer", "likeness": "double(6,4)"})
        table = FeatureTable(features, combine_fields(self._fields, added), *self._geometry)
        return self.write_output(call, table, OUTPUT_SCHEMA)
