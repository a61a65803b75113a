"""The algorithm `himec:checkpermits`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsFeature,
    QgsGeometry,
    QgsProcessingOutputNumber,
    QgsProcessingParameterVectorLayer,
    QgsWkbTypes,
)

from himec_qgis.bundle import load_pattern
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.memory import create_fields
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
from himec_qgis.processing.vector_output import FeatureTable
from himec_qgis.runtime.messages import PermitsJob

FIELD_TYPES = {"building": "long", "area_m2": "double(14,1)"}
"""The types of the fields that are not text."""

OUTPUT_SCHEMA = OutputSchema("permit_check", load_pattern("permit_check_fields"))


def add_permit_outputs(algorithm: BaseAlgorithm) -> None:
    """Add an output for the number of buildings of each permit status."""
    for name, label in (
        ("PERMITTED", tr("Permitted buildings")),
        ("UNPERMITTED", tr("Unpermitted buildings")),
        ("UNCERTAIN", tr("Buildings with an uncertain permit")),
    ):
        algorithm.addOutput(QgsProcessingOutputNumber(name, label))


class CheckPermits(BaseAlgorithm):
    """Writes the changed buildings, each with its permit status."""

    def name(self) -> str:
        return "checkpermits"

    def displayName(self) -> str:
        return tr("Check permits")

    def tags(self) -> list[str]:
        return tr("permit,unpermitted,planning,parcel,buildings").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Marks each new or removed building as permitted, unpermitted or uncertain, with "
                "a note that gives the permit or the reason. Rejected buildings are left out."
            ),
            tr(
                "Permits are points, polygons, or a table with parcel ids, such as an XLSX or CSV "
                "file. A table needs the parcels. With parcels, a point need not lie on the roof."
            ),
            tr(
                "A dated permit counts if it was issued before the later image, and at most a few "
                "years before the earlier one. Obvious id and date fields are found automatically."
            ),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_parameters(
            QgsProcessingParameterVectorLayer("RESULT", tr("Result"), [POLYGONS]),
            PolygonsParameter("ZONES", tr("Parcels"), [POLYGONS], optional=True),
        )
        add_permit_parameters(self, optional=False)
        self.add_parameters(TableSinkParameter("OUTPUT", tr("Checked buildings"), POLYGONS))
        add_permit_outputs(self)

    def read_layers(self, call: AlgorithmCall) -> None:
        result = get_building_result(self, call)
        self._result = get_source_path(result.source())
        self._crs = result.dataProvider().crs()
        self._zones = SourceInput(self, call, "ZONES") if call.has_value("ZONES") else None
        self._permits = PermitInputs(self, call)

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        zones = self._zones
        job = PermitsJob(
            task="permits",
            result=self._result,
            zones=zones.stage(scratch_directory / "zones.gpkg") if zones else None,
            zones_name=zones.name if zones else None,
            permit_options=self._permits.stage_options(scratch_directory),
        )
        reply = submit_job(job, call, scratch_directory)
        call.feedback.pushInfo(reply["text"])
        columns = reply["columns"]
        fields = create_fields({name: FIELD_TYPES.get(name, "string(0)") for name in columns})
        features = []
        for wkb, *values in zip(reply["geometries"], *columns.values()):
            geometry = QgsGeometry()
            geometry.fromWkb(bytes.fromhex(wkb))
            feature = QgsFeature(fields)
            feature.setGeometry(geometry)
            feature.setAttributes(values)
            features.append(feature)
        table = FeatureTable(features, fields, QgsWkbTypes.Type.MultiPolygon, self._crs)
        counts = {status.upper(): count for status, count in reply["counts"].items()}
        return self.write_output(call, table, OUTPUT_SCHEMA) | counts
