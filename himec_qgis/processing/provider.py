"""The `himec` Processing provider."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsProcessingContext, QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from himec_qgis import bundle
from himec_qgis.processing.add_date import AddDate
from himec_qgis.processing.change_report import ChangeReport
from himec_qgis.processing.check_permits import CheckPermits
from himec_qgis.processing.compare_with_register import CompareWithRegister
from himec_qgis.processing.describe_changes import DescribeChanges
from himec_qgis.processing.describe_folders import DescribeFolders
from himec_qgis.processing.describe_scenes import DescribeScenes
from himec_qgis.processing.describe_series import DescribeSeries
from himec_qgis.processing.export_training_data import ExportTrainingData
from himec_qgis.processing.find_similar_tiles import FindSimilarTiles
from himec_qgis.processing.fine_tune_model import FineTuneModel
from himec_qgis.processing.hand_over import HandOver
from himec_qgis.processing.review_buildings import ReviewBuildings
from himec_qgis.processing.runtime_setup import RunDiagnostics, SetUpRuntime
from himec_qgis.processing.summarise_zones import SummariseZones
from himec_qgis.processing.table_sink import TableSinkParameter, is_table_destination

ALGORITHMS = (
    DescribeChanges,
    DescribeSeries,
    AddDate,
    DescribeFolders,
    DescribeScenes,
    CompareWithRegister,
    ReviewBuildings,
    FindSimilarTiles,
    SummariseZones,
    CheckPermits,
    HandOver,
    ChangeReport,
    ExportTrainingData,
    FineTuneModel,
    SetUpRuntime,
    RunDiagnostics,
)


class HimecProvider(QgsProcessingProvider):
    """The provider of `ALGORITHMS`."""

    def id(self) -> str:
        return "himec"

    def name(self) -> str:
        return "HIMEC"

    def icon(self) -> QIcon:
        return bundle.load_icon()

    def loadAlgorithms(self) -> None:
        for algorithm in ALGORITHMS:
            self.addAlgorithm(algorithm())

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg", "geojson", "fgb", "shp"]

    def isSupportedOutputValue(
        self, value: Any, parameter: Any, context: QgsProcessingContext
    ) -> Any:
        if isinstance(parameter, TableSinkParameter) and is_table_destination(value, context):
            return True, ""
        return super().isSupportedOutputValue(value, parameter, context)

    def supportsNonFileBasedOutput(self) -> bool:
        return False
