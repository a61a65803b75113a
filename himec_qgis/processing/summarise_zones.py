"""The algorithm `himec:summarisezones`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsFeature,
    QgsProcessingException,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingParameterVectorLayer,
)

from himec_qgis.bundle import load_pattern
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.memory import create_fields
from himec_qgis.layers.result_metadata import is_series
from himec_qgis.layers.sources import get_source_path
from himec_qgis.processing.algorithm import AlgorithmCall, BaseAlgorithm, submit_job
from himec_qgis.processing.inference import POLYGONS
from himec_qgis.processing.parcel_inputs import (
    PermitInputs,
    SourceInput,
    add_permit_parameters,
    get_building_result,
)
from himec_qgis.processing.redacted_parameters import PolygonsParameter
from himec_qgis.processing.table_sink import TableSinkParameter
from himec_qgis.processing.vector_destination import OutputSchema
from himec_qgis.processing.vector_output import FeatureTable, append_attributes, combine_fields
from himec_qgis.runtime.messages import ZonesJob

FIELD_TYPES = {"described": "double(4,2)", "captions": "string(0)", "permits": "string(0)"}
"""The types of the fields that are neither counts nor areas."""

OUTPUT_SCHEMA = OutputSchema("zone_summary", load_pattern("zone_summary_fields"))


class SummariseZones(BaseAlgorithm):
    """Adds change totals to a copy of a polygon layer."""

    def name(self) -> str:
        return "summarisezones"

    def displayName(self) -> str:
        return tr("Summarise changes by zone")

    def tags(self) -> list[str]:
        return tr("parcel,district,summarize,count,buildings,statistics").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Copies parcels or districts, and adds to each the buildings built and removed, "
                "their area in square metres, and the three leading captions."
            ),
            tr(
                "A building counts in the zone that holds its middle. Tiles rejected in the "
                "review count for nothing, and corrected captions replace the model's."
            ),
            tr(
                "The field 'described' is the share of the zone that the run saw. A zone that it "
                "did not reach has empty counts, not zeros. So has a zone that cloud or smoke may "
                "cover, unless a changed building is visible in it."
            ),
            tr(
                "With permits, each zone also counts its permitted, unpermitted and uncertain "
                "buildings; see Check permits. The output may be an XLSX or CSV file."
            ),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_parameters(
            QgsProcessingParameterVectorLayer("RESULT", tr("Result"), [POLYGONS]),
            PolygonsParameter("ZONES", tr("Zones"), [POLYGONS]),
        )
        add_permit_parameters(self, optional=True)
        self.add_parameters(TableSinkParameter("OUTPUT", tr("Changes by zone"), POLYGONS))

    def read_layers(self, call: AlgorithmCall) -> None:
        result = get_building_result(self, call)
        output = call.parameters.get("OUTPUT")
        if isinstance(output, QgsProcessingOutputLayerDefinition):
            output = output.sink.staticValue()
        if is_series(result) and str(output).lower().endswith(".shp"):
            message = tr(
                "A shapefile's field names are too short for the dates of a series; choose .gpkg."
            )
            raise QgsProcessingException(message)
        self._result = get_source_path(result.source())
        self._zones = SourceInput(self, call, "ZONES")
        self._permits = PermitInputs(self, call)

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        zones = self._zones
        rows_path = scratch_directory / "summary.jsonl"
        # The worker removes this directory, and so the rows must lie outside it.
        inputs_directory = scratch_directory / "inputs"
        job = ZonesJob(
            task="zones",
            result=self._result,
            zones=zones.stage(inputs_directory / "zones.gpkg"),
            zones_name=zones.name,
            geojson_path=zones.geojson_path,
            permit_options=self._permits.stage_options(inputs_directory),
            output=str(rows_path),
        )
        reply = submit_job(job, call, inputs_directory)
        if reply["text"]:
            call.feedback.pushInfo(reply["text"])
        field_types = {name: _get_field_type(name) for name in reply["fields"]}
        # QGIS shows no field for the integer `id` members of GeoJSON features.
        if ids := dict(reply["ids_by_fid"]):
            id_type = "long" if int in map(type, ids.values()) else "string(0)"
            field_types = {"id": id_type} | field_types
        source = zones.source
        fields = combine_fields(source.fields(), create_fields(field_types))
        features = _SummaryFeatures(zones, rows_path, ids)
        table = FeatureTable(features, fields, source.wkbType(), source.sourceCrs())
        return self.write_output(call, table, OUTPUT_SCHEMA)


def _get_field_type(name: str) -> str:
    return FIELD_TYPES.get(name, "double(14,1)" if name.endswith("_m2") else "integer")


@dataclass(frozen=True)
class _SummaryFeatures:
    """The zones with the worker's rows appended, read anew for each iteration."""

    zones: SourceInput
    rows_path: Path
    ids_by_fid: dict[int, int | str | None]

    def __iter__(self) -> Iterator[QgsFeature]:
        with self.rows_path.open(encoding="utf-8") as file:
            for feature, line in zip(self.zones, file):
                ids = [self.ids_by_fid.get(feature.id())] if self.ids_by_fid else []
                append_attributes(feature, [*ids, *json.loads(line)])
                yield feature
