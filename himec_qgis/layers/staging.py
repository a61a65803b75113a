"""Copies the region of a layer that only QGIS can read into a GeoTIFF, as QGIS draws it."""

from __future__ import annotations

import math
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, cast

from osgeo import gdal
from qgis.core import (
    Qgis,
    QgsCoordinateTransformContext,
    QgsDistanceArea,
    QgsPointXY,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsRasterBlockFeedback,
    QgsRasterLayer,
    QgsRectangle,
    QgsReferencedRectangle,
)
from qgis.PyQt.QtCore import QRect, Qt
from qgis.PyQt.QtGui import QImage

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.region import Region, find_covering_cells
from himec_qgis.layers.sources import get_redacted_name
from himec_qgis.models import PixelSizes

# In pixels: a web tile or model tile, and one render request.
BLOCK_SIZE, CELL_SIZE = 256, 512
# A region selects whole tiles, which may be rotated.
MARGIN_IN_TILES = 1.6
# Registration also reads two rings of neighbours, and searches over one tile beyond them.
REGISTRATION_MARGIN_IN_TILES = 4.8
CREATION_OPTIONS = [
    *("TILED=YES", "SPARSE_OK=YES", "BIGTIFF=YES", "COMPRESS=DEFLATE", "ZLEVEL=1"),
    *("PHOTOMETRIC=RGB", "ALPHA=YES"),
]


class RasterStager:
    """Renders a raster layer to an RGBA GeoTIFF that the runtime can read."""

    def __init__(
        self,
        layer: QgsRasterLayer,
        transform_context: QgsCoordinateTransformContext,
        pixel_sizes: PixelSizes,
    ) -> None:
        """Clone the layer's provider. Call this on its thread; `stage` may run on another.

        Args:
            layer: The raster to stage.
            transform_context: The project's datum transformations.
            pixel_sizes: Those of the selected model, which set the staged pixel size.

        Raises:
            QgsProcessingException: The layer is not imagery, or has no CRS.
        """
        self.name, self._crs = get_redacted_name(layer), layer.crs()
        self.extent = QgsReferencedRectangle(layer.extent(), layer.crs())
        self._transform_context = transform_context
        self._pixel_sizes = pixel_sizes
        self._provider, self._renderer = layer.dataProvider().clone(), layer.renderer().clone()
        self._renderer.setInput(self._provider)
        self._renderer.setOpacity(1)
        self._renderer.setAlphaBand(-1)
        self.is_web_layer = not self._provider.xSize()
        image_types = (Qgis.DataType.Byte, Qgis.DataType.UInt16, Qgis.DataType.ARGB32)
        is_image = self._provider.dataType(1) in (
            *image_types,
            Qgis.DataType.ARGB32_Premultiplied,
        )
        if layer.bandCount() == 1 and not is_image:
            message = tr("{} seems to hold measurements; choose a photograph instead.")
            raise QgsProcessingException(message.format(self.name))
        if not self._crs.isValid():
            raise QgsProcessingException(tr("{} has no CRS; assign one to it.").format(self.name))

    def stage(
        self,
        region: Region,
        path: Path,
        options: Json,
        feedback: QgsProcessingFeedback | None,
    ) -> Json:
        """Write the layer's pixels in `region` to `path`, and return the file as a job input.

        Args:
            region: The area to fetch, which gets a margin.
            path: The GeoTIFF to create.
            options: The job's options, of which `align`, `resolution` and `max_tiles` are used.
            feedback: None creates an empty file, which suffices to plan the grid.

        Raises:
            QgsProcessingException: The region is empty or too large, the layer has no imagery
                in it, the file cannot be written, or the job is cancelled.
        """
        if not (parts := region.clip_to_extent(self.extent, self._transform_context)):
            message = tr("The region is empty, or lies outside {} or the other raster.")
            raise QgsProcessingException(message.format(self.name))
        metres_per_unit = self._compute_metres_per_unit(parts[0].boundingBox().center())
        width, height = self._select_pixel_size(metres_per_unit)
        tile_metres = BLOCK_SIZE * (options.get("resolution") or self._pixel_sizes.largest)
        tile_count = (
            max(part.area() for part in parts)
            * metres_per_unit[0]
            * metres_per_unit[1]
            / tile_metres**2
        )
        if tile_count > (limit := options.get("max_tiles", math.inf)):
            message = tr("The region has over {:,} tiles; choose less, or raise the limit.")
            raise QgsProcessingException(message.format(limit))
        margin_in_tiles = REGISTRATION_MARGIN_IN_TILES if options.get("align") else MARGIN_IN_TILES
        margin = margin_in_tiles * tile_metres / min(metres_per_unit)
        cells = find_covering_cells(
            parts, self.extent, (CELL_SIZE * width, CELL_SIZE * height), margin
        )
        ys, xs = ([CELL_SIZE * index for index in side] for side in zip(*cells))
        left, top = (
            self.extent.xMinimum() + min(xs) * width,
            self.extent.yMaximum() - min(ys) * height,
        )
        size = (
            min(max(xs) + CELL_SIZE, round(self.extent.width() / width)) - min(xs) or 1,
            min(max(ys) + CELL_SIZE, round(self.extent.height() / height)) - min(ys) or 1,
        )
        dataset = gdal.GetDriverByName("GTiff").Create(
            str(path), *size, 4, options=CREATION_OPTIONS
        )
        error_template = _get_write_error() if dataset is None else None
        if dataset is not None:
            dataset.SetGeoTransform([left, width, 0, top, 0, -height])
            if feedback:
                x, y = min(xs), min(ys)
                error_template = self._render_cells(
                    dataset, [(a - x, b - y) for a, b in zip(xs, ys)], feedback
                )
        # A traceback would keep the file open, and Windows would then refuse to remove it.
        del dataset
        if error_template:
            raise QgsProcessingException(error_template.format(self.name))
        return {
            "path": str(path),
            "name": self.name,
            "crs": self._crs.toWkt(),
            "may_be_enlarged": self.is_web_layer,
        }

    def _compute_metres_per_unit(self, point: QgsPointXY) -> tuple[float, float]:
        distance_area, step = QgsDistanceArea(), 1e-4 if self._crs.isGeographic() else 10
        distance_area.setSourceCrs(self._crs, self._transform_context)
        distance_area.setEllipsoid("EPSG:7030")
        ends = QgsPointXY(point.x() + step, point.y()), QgsPointXY(point.x(), point.y() + step)
        x_scale, y_scale = (distance_area.measureLine(point, end) / step for end in ends)
        return x_scale, y_scale

    def _select_pixel_size(self, metres_per_unit: tuple[float, float]) -> tuple[float, float]:
        """Return (width, height) in CRS units. Coarse pixels are kept for the runtime to check."""
        if not self.is_web_layer:
            width = self.extent.width() / self._provider.xSize()
            height = self.extent.height() / self._provider.ySize()
            factor = max(1, self._pixel_sizes.native // (width * metres_per_unit[0]))
            return width * factor, height * factor
        if levels := self._provider.nativeResolutions():
            usable_levels = [
                level
                for level in levels
                if level * max(metres_per_unit) <= self._pixel_sizes.largest
            ]
            size = max(usable_levels, default=min(levels))
            return size, size
        return self._pixel_sizes.native / metres_per_unit[
            0
        ], self._pixel_sizes.native / metres_per_unit[1]

    def _render_cells(
        self, dataset: gdal.Dataset, corners: list[tuple[int, int]], feedback: QgsProcessingFeedback
    ) -> str | None:
        """Return None on success, or an error message with `{}` for the layer name."""
        feedback.setProgressText(tr("Fetching {}…").format(self.name))
        block_feedback, geotransform = QgsRasterBlockFeedback(), dataset.GetGeoTransform()
        feedback.canceled.connect(block_feedback.cancel, Qt.ConnectionType.DirectConnection)
        has_pixels = False
        for index, (x, y) in enumerate(corners):
            feedback.setProgress(100 * index / len(corners))
            top_left, bottom_right = (
                gdal.ApplyGeoTransform(geotransform, x + step, y + step) for step in (0, CELL_SIZE)
            )
            block = self._renderer.block(
                1, QgsRectangle(*top_left, *bottom_right), CELL_SIZE, CELL_SIZE, block_feedback
            )
            if feedback.isCanceled():
                return tr("Cancelled.")
            gdal.ErrorReset()
            # GDAL raises too, if any plugin has asked it to.
            with suppress(RuntimeError):
                has_pixels |= _write_cell(dataset, block.image(), x, y)
                dataset.FlushCache()
            if gdal.GetLastErrorType() >= gdal.CE_Failure:
                return _get_write_error()
        if not has_pixels:
            return tr("{} gave no imagery for the region; check that it shows on the map there.")
        return None


def _get_write_error() -> str:
    return tr("The copy of {} cannot be written; is the disk of the temporary folder full?")


def _write_cell(dataset: gdal.Dataset, image: QImage, x: int, y: int) -> bool:
    """Return whether the cell had any imagery."""
    image = image.convertToFormat(QImage.Format.Format_RGBA8888)
    inside = image.rect() & QRect(0, 0, dataset.RasterXSize - x, dataset.RasterYSize - y)
    has_pixels = False
    for dx, dy in product(
        range(0, inside.width(), BLOCK_SIZE), range(0, inside.height(), BLOCK_SIZE)
    ):
        part = image.copy(QRect(dx, dy, BLOCK_SIZE, BLOCK_SIZE) & inside)
        pixels = bytes(cast(Any, part.constBits()).asstring(part.sizeInBytes()))
        # A blank or failed web tile has a single colour, and is left as nodata.
        if pixels != pixels[:4] * (len(pixels) // 4):
            has_pixels = True
            spacing = {
                "buf_pixel_space": 4,
                "buf_line_space": part.bytesPerLine(),
                "buf_band_space": 1,
            }
            dataset.WriteRaster(x + dx, y + dy, part.width(), part.height(), pixels, **spacing)
    return has_pixels
