"""The base class of the algorithms that read a result's tiles from its rasters again."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from qgis.core import (
    QgsFeatureRequest,
    QgsProcessingParameterVectorLayer,
    QgsRasterLayer,
    QgsVectorLayerFeatureSource,
)

from himec_qgis import models
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.inputs import build_file_input
from himec_qgis.layers.region import Region
from himec_qgis.layers.result_metadata import find_project_raster, list_rasters, read_run_metadata
from himec_qgis.layers.sources import get_source_path, needs_staging
from himec_qgis.layers.staging import RasterStager
from himec_qgis.processing.algorithm import AlgorithmCall, BaseAlgorithm, submit_job
from himec_qgis.processing.inference import POLYGONS
from himec_qgis.processing.redacted_parameters import RasterParameter
from himec_qgis.runtime.messages import ImageryJob

# Up to this many tiles of a web layer are all fetched, which fills a report's overview.
MAX_FULLY_STAGED_TILES = 400


class ResultImageryAlgorithm(BaseAlgorithm):
    """An algorithm that needs a result and the rasters that it was made from."""

    def add_result_and_rasters(self, *, optional: bool = False) -> None:
        """Add RESULT, and the rasters that override its stored ones."""
        label = tr("Changes (the tiles layer)")
        self.add_parameters(
            QgsProcessingParameterVectorLayer("RESULT", label, [POLYGONS], optional=optional)
        )
        self.add_parameters(
            RasterParameter("BEFORE", tr("Before, if it has moved"), optional=True),
            RasterParameter("AFTER", tr("After, if it has moved"), optional=True),
            advanced=True,
        )

    def read_layers(self, call: AlgorithmCall) -> None:
        result, project = self.get_result_layer(call), call.context.project()
        self._result, self._crs = get_source_path(result.source()), result.crs()
        self._tiles = QgsVectorLayerFeatureSource(result)
        self._is_small = result.featureCount() <= MAX_FULLY_STAGED_TILES
        run = read_run_metadata(self._result) or read_run_metadata(self._result, "buildings") or {}
        self._run, stored_rasters = run, list_rasters(run.get("job", {}))
        if "image" in stored_rasters:
            # A comparison's only raster takes the place of the later one.
            stored_rasters = {"after": stored_rasters["image"]}
        self._files: dict[str, Json] = {}
        self._stagers: dict[str, RasterStager] = {}
        for role, stored in stored_rasters.items():
            if not project or Path(stored["source"]).is_file() or call.has_value(role.upper()):
                continue
            if (layer := find_project_raster(stored, project)) is not None:
                self.add_raster(role, layer, call)
        for name in filter(call.has_value, ("BEFORE", "AFTER")):
            self.add_raster(name.lower(), self.get_raster_layer(call, name), call)

    def add_raster(self, role: str, layer: QgsRasterLayer, call: AlgorithmCall) -> None:
        """Pass `layer` to the job as its raster `role`."""
        if needs_staging(layer):
            pixel_sizes = models.get_run_pixel_sizes(self._run)
            self._stagers[role] = RasterStager(layer, call.context.transformContext(), pixel_sizes)
        else:
            self._files[role] = build_file_input(layer)

    def stage_rasters(self, call: AlgorithmCall, directory: Path, options: Json) -> dict[str, Json]:
        """Return the job's rasters by role, with copies of those that only QGIS can read."""
        return self._files | {
            role: stager.stage(
                self.get_imagery_region(), directory / f"{role}.tif", options, call.feedback
            )
            for role, stager in self._stagers.items()
        }

    def run_imagery_job(
        self,
        task: Literal["report", "training_data", "handover"],
        output: str,
        options: Json,
        call: AlgorithmCall,
        scratch_directory: Path,
    ) -> Json:
        """Stage the rasters that only QGIS can read, run `task`, and return its result values.

        Args:
            task: The worker's task.
            output: The file or directory that the task writes.
            options: The keywords of the task's function.
            call: The algorithm's execution.
            scratch_directory: Receives the staged rasters.
        """
        # Training data is registered again, which needs the same margin as the run.
        rasters = self.stage_rasters(call, scratch_directory, {"align": task == "training_data"})
        job = ImageryJob(
            task=task, result=self._result, rasters=rasters, output=output, options=options
        )
        return submit_job(job, call, scratch_directory)

    def get_imagery_region(self) -> Region:
        """Return the tiles whose imagery the job reads."""
        request = QgsFeatureRequest()
        if not self._is_small:
            request.setFilterExpression(
                "attribute($currentfeature, 'changed') OR attribute($currentfeature, 'review') "
                "IS NOT NULL OR attribute($currentfeature, 'finding') NOT IN "
                "('confirmed', 'not_visible') "
                "OR attribute($currentfeature, 'reviewed_kind') IS NOT NULL"
            )
        # Even a report without changes opens the rasters.
        tiles = list(self._tiles.getFeatures(request)) or self._tiles.getFeatures(
            QgsFeatureRequest().setLimit(1)
        )
        return Region([tile.geometry() for tile in tiles], self._crs)
