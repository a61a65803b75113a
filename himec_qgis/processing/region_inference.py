"""The base classes of the algorithms that run a model over a region of raster layers."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsFeatureRequest,
    QgsGeometry,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterExtent,
    QgsRasterLayer,
    QgsReferencedRectangle,
)

from himec_qgis import models
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.inputs import build_file_input, read_features, stage_geometries
from himec_qgis.layers.region import Region
from himec_qgis.layers.sources import needs_staging
from himec_qgis.layers.staging import RasterStager
from himec_qgis.processing.algorithm import AlgorithmCall, submit_job
from himec_qgis.processing.imagery_parameters import Imagery
from himec_qgis.processing.inference import POLYGONS, BaseInferenceAlgorithm
from himec_qgis.processing.redacted_parameters import PolygonsParameter, RasterParameter
from himec_qgis.runtime.interpreter import find_python
from himec_qgis.runtime.messages import DescribeJob, PreviewJob

Shapes = tuple[list[QgsGeometry], QgsCoordinateReferenceSystem]


class RegionInferenceAlgorithm(BaseInferenceAlgorithm):
    """An algorithm that runs a model over a region of raster layers.

    Attributes:
        raster_parameters: The names of the raster parameters. The first defines the grid.
        band_group: The schema's group that has one band option for each of them, in order.
        dates: For a series, each raster's date, or None for the one that it states.
    """

    raster_parameters: tuple[str, ...]
    band_group: str
    dates: list[str | None] | None = None

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr("An extent or polygons pick the whole tiles that they touch. Web layers need one."),
            *super().get_help_paragraphs(),
        ]

    def add_rasters_and_region(self, *labels: str) -> None:
        """Add the raster parameters, with `labels`, and EXTENT and MASK."""
        self.add_parameters(
            *map(RasterParameter, self.raster_parameters, labels),
            QgsProcessingParameterExtent("EXTENT", tr("Extent"), optional=True),
            PolygonsParameter("MASK", tr("Region polygons"), [POLYGONS], optional=True),
        )

    def read_rasters(self, call: AlgorithmCall) -> dict[str, Imagery]:
        """Return the input rasters in the job's order, by names that can be those of files."""
        return {name: self.get_raster_layer(call, name) for name in self.raster_parameters}

    def read_layers(self, call: AlgorithmCall) -> None:
        parameters, context = call.parameters, call.context
        rasters = self.read_rasters(call)
        find_python()
        self._mask = self.parameterAsSource(parameters, "MASK", context)
        if self._mask is None and call.has_value("MASK"):
            raise QgsProcessingException(self.invalidSourceError(parameters, "MASK"))
        self._options = call.read_options(*self.option_groups)
        self._bounds: list[QgsReferencedRectangle] = []
        self.read_extent(call, list(rasters.values()))
        self._raster_names = list(rasters)
        self._files: dict[str, Json] = {}
        self._stagers = {}
        band_lists = dict(zip(rasters, call.read_options(self.band_group).values()))
        for name, raster in rasters.items():
            if isinstance(raster, Path):
                self._files[name] = {"path": str(raster)}
            elif needs_staging(raster):
                self._stagers[name] = self._create_stager(raster, call)
            else:
                self._files[name] = build_file_input(raster)
            if name in self._files and (bands := band_lists.get(name)):
                self._files[name]["bands"] = bands

    def read_extent(self, call: AlgorithmCall, rasters: list[Imagery]) -> None:
        """Read EXTENT. A web layer is fetched only where it and the other raster need it."""
        layers = [raster for raster in rasters if isinstance(raster, QgsRasterLayer)]
        self._bounds += [
            QgsReferencedRectangle(layer.extent(), layer.crs()) for layer in layers if layer.width()
        ]
        if call.has_value("EXTENT"):
            self.set_extent_option(call, layers[0].crs())

    def set_extent_option(self, call: AlgorithmCall, crs: QgsCoordinateReferenceSystem) -> None:
        """Limit the run to EXTENT, in the `crs` of the raster that defines the grid."""
        box = self.parameterAsExtent(call.parameters, "EXTENT", call.context, crs)
        self._bounds.append(QgsReferencedRectangle(box, crs))
        self._options["extent"] = [box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()]

    def read_mask(self) -> Shapes | None:
        """Return the region's polygons, if it has any."""
        if self._mask is None:
            return None
        features = read_features(self._mask, QgsFeatureRequest().setNoAttributes())
        return [feature.geometry() for feature in features], self._mask.sourceCrs()

    def _create_stager(self, layer: QgsRasterLayer, call: AlgorithmCall) -> RasterStager:
        pixel_sizes = models.read_pixel_sizes(self._options["model"], self.kind)
        stager = RasterStager(layer, call.context.transformContext(), pixel_sizes)
        if stager.is_web_layer and not (call.has_value("EXTENT") or call.has_value("MASK")):
            message = tr("The web layer {} needs a region; choose an extent or polygons.")
            raise QgsProcessingException(message.format(stager.name))
        return stager

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        output = self.get_output_path(call)
        policy = call.read_options("overwrite")

        def build_job(
            task: Literal["check", "describe"],
            directory: Path,
            feedback: QgsProcessingFeedback | None,
        ) -> DescribeJob:
            rasters, options = self.stage_inputs(directory, feedback)
            return DescribeJob(
                task=task,
                rasters=rasters,
                options=options,
                dates=self.dates,
                output=output,
                policy=policy,
            )

        if self._stagers:
            # Downloads are slow, so the job is validated first on empty copies.
            check_directory = scratch_directory / "check"
            check_directory.mkdir()
            submit_job(build_job("check", check_directory, None), call, check_directory)
        job = build_job("describe", scratch_directory, call.feedback)
        return self.run_inference(job, call, scratch_directory)

    def stage_inputs(
        self, directory: Path, feedback: QgsProcessingFeedback | None
    ) -> tuple[list[Json], Json]:
        """Copy the mask, and the layers that only QGIS can read, into `directory`.

        Args:
            directory: The directory for the copies.
            feedback: Receives progress. With None, the raster copies have no pixels.

        Returns:
            The job's rasters and options.
        """
        options = dict(self._options)
        if mask := self.read_mask():
            options["mask"] = stage_geometries(*mask, directory / "region.gpkg")
        rasters = dict(self._files)
        for name, stager in self._stagers.items():
            box = self._bounds[0] if self._bounds else stager.extent
            shapes, crs = mask or ([QgsGeometry.fromRect(box)], box.crs())
            path = directory / f"{name.lower()}.tif"
            rasters[name] = stager.stage(Region(shapes, crs, self._bounds), path, options, feedback)
        if self._stagers and not feedback and "align" in options:
            options["align"] = False
        return [rasters[name] for name in self._raster_names], options


class PreviewAlgorithm(RegionInferenceAlgorithm):
    """Validates the inputs and plans the grid, without downloads or inference."""

    def run_in_background(self, call: AlgorithmCall, scratch_directory: Path) -> Json:
        rasters, options = self.stage_inputs(scratch_directory, None)
        job = PreviewJob(task="preview", rasters=rasters, options=options, dates=self.dates)
        return submit_job(job, call, scratch_directory)
