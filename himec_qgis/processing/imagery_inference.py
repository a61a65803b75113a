"""The base of the algorithms whose images may be directories of sheets."""

from __future__ import annotations

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsGeometry,
    QgsRasterLayer,
    QgsReferencedRectangle,
)

from himec_qgis.layers.region import DENSIFY_POINT_COUNT
from himec_qgis.processing.algorithm import AlgorithmCall
from himec_qgis.processing.imagery_parameters import Imagery
from himec_qgis.processing.region_inference import RegionInferenceAlgorithm, Shapes


class ImageryInferenceAlgorithm(RegionInferenceAlgorithm):
    """An algorithm that passes EXTENT as a mask where QGIS cannot know the grid's CRS."""

    raster_parameters = ()

    def read_extent(self, call: AlgorithmCall, rasters: list[Imagery]) -> None:
        """Read EXTENT. Unlike a pair's, the region is not limited to every raster's extent."""
        self._extent: QgsReferencedRectangle | None = None
        if not (rasters and call.has_value("EXTENT")):
            return
        arguments = call.parameters, "EXTENT", call.context
        crs = self.parameterAsExtentCrs(*arguments)
        layers = [raster for raster in rasters if isinstance(raster, QgsRasterLayer)]
        if len(layers) == len(rasters) and all(layer.crs() == layers[0].crs() for layer in layers):
            self.set_extent_option(call, layers[0].crs())
        elif not crs.isValid():
            self.set_extent_option(call, QgsCoordinateReferenceSystem())
        else:
            # The option `extent` is in the CRS of the grid, which only the runtime knows.
            self._extent = QgsReferencedRectangle(self.parameterAsExtent(*arguments, crs), crs)
            self._transform_context = call.context.transformContext()

    def read_mask(self) -> Shapes | None:
        mask = super().read_mask()
        if self._extent is None:
            return mask
        box = QgsGeometry.fromRect(self._extent).densifyByCount(DENSIFY_POINT_COUNT)
        if mask is None:
            return [box], self._extent.crs()
        shapes, crs = mask
        box.transform(QgsCoordinateTransform(self._extent.crs(), crs, self._transform_context))
        return [shape.makeValid().intersection(box) for shape in shapes], crs
