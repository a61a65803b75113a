"""A rasterio dataset that composites the sheets of a mosaic on demand."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring  # nosec B405: only writes XML

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from PIL import Image
from rasterio.crs import CRS
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import Resampling
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window
from scipy import ndimage

from model_runtime.geo import frames
from model_runtime.geo.sheet_exposure import SheetBalancer
from model_runtime.geo.sheet_reading import MaskedValues, read_sheet
from model_runtime.geo.sheets import Sheet
from model_runtime.geo.source_files import get_source_file

MAX_OPEN_SHEETS = 8
MAX_UNDECIMATED_PIXELS = 2048**2
"""A window up to this size is composited before it is averaged, as a pixel may span two sheets."""
FILL_TOLERANCE = 12
"""An integer pixel this close to black or white in all bands may be undeclared nodata."""
DARK_FILL_TOLERANCE = 2
"""The same for a sheet that may be so dark that its imagery is within `FILL_TOLERANCE`."""
FRINGE_PIXELS = 8
"""Lossy compression disturbs the pixels up to this far from an area of fill."""

# Where sheets overlap, the pixel of the highest quality wins, and among equals the first sheet's.
_INVALID, _FILL, _FRINGE, _CLEAN = range(4)


@dataclass(frozen=True, eq=False)
class MosaicLayout:
    """The pixel frame of a mosaic, and the positions of its sheets.

    Attributes:
        sheets: The sheets, in descending priority.
        boxes: Each sheet's left, top, right and bottom in the mosaic's pixels (N, 4).
        band_count: 3, or 1 if all sheets are greyscale.
        dtype: The type of the mosaic's values.
        nodata: The nodata value that the mosaic declares.
        stretches: The gain and offset that convert each other type of sheet to `dtype`.
        tags: The mosaic's metadata items.
    """

    crs: CRS | None
    transform: Affine
    width: int
    height: int
    sheets: Sequence[Sheet]
    boxes: NDArray[np.float64]
    band_count: int
    dtype: str
    nodata: float | None
    stretches: Mapping[str, tuple[float, float]]
    tags: Mapping[str, str]

    def find_sheets(self, start: frames.Points, stop: frames.Points) -> NDArray[np.intp]:
        """Return the indexes of the sheets whose boxes intersect that from `start` to `stop`."""
        return np.flatnonzero(((self.boxes[:, :2] < stop) & (self.boxes[:, 2:] > start)).all(1))


class MosaicDataset(DatasetReader):
    """A VRT without sources, whose `read` and `read_masks` composite the sheets of `layout`.

    A VRT's own sources cannot differ in CRS, and would paint undeclared nodata over valid pixels.
    At most `MAX_OPEN_SHEETS` files are open. For one thread at a time.

    Attributes:
        stale_overview_files: The sheets whose overviews the reads so far have found stale.
    """

    def __init__(self, layout: MosaicLayout) -> None:
        self._layout = layout
        self._open_sheets: OrderedDict[Sheet, DatasetReader] = OrderedDict()
        self._last_read: tuple[object, MaskedValues] | None = None
        self._balancer = SheetBalancer(layout.boxes, layout.find_sheets, self._sample_sheet)
        self.stale_overview_files: set[str] = set()
        super().__init__(_build_vrt(layout), driver="VRT")

    def read(
        self,
        indexes: int | Sequence[int] | None = None,
        *,
        window: Window | None = None,
        out_shape: Sequence[int] | None = None,
        resampling: Resampling = Resampling.nearest,
    ) -> NDArray[Any]:
        """Read as `DatasetReader.read` does. A pixel outside every sheet is 0."""
        values, _ = self._composite(window, out_shape, resampling)
        return values.take(np.subtract(indexes or self.indexes, 1), axis=0)

    def read_masks(
        self,
        indexes: int | Sequence[int] | None = None,
        *,
        window: Window | None = None,
        out_shape: Sequence[int] | None = None,
        resampling: Resampling | None = None,
    ) -> NDArray[np.uint8]:
        """Read as `DatasetReader.read_masks` does: 255 where a sheet has a pixel, or else 0."""
        _, valid = self._composite(window, out_shape, resampling)
        shape = (*np.shape(indexes or self.indexes), *valid.shape)
        return np.broadcast_to(valid * np.uint8(255), shape).copy()

    def close(self) -> None:
        """Close the dataset and its sheets."""
        while self._open_sheets:
            self._open_sheets.popitem()[1].close()
        super().close()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.close()

    def _composite(
        self, window: Window | None, out_shape: Sequence[int] | None, resampling: Resampling | None
    ) -> MaskedValues:
        """Return the window's values and mask. Without `resampling`, the last read may serve."""
        window = window or Window(0, 0, self.width, self.height)
        height, width = (out_shape or (round(window.height), round(window.width)))[-2:]
        key = window, height, width
        if resampling is None and self._last_read and self._last_read[0] == key:
            return self._last_read[1]
        start = np.array([window.col_off, window.row_off], float)
        size = np.array([window.width, window.height], float)
        is_averaged = resampling == Resampling.average and width * height < size.prod()
        is_seam = len(self._layout.find_sheets(start, start + size)) > 1
        if is_averaged and is_seam and size.prod() <= MAX_UNDECIMATED_PIXELS:
            full = self._paint_sheets(start, size, round(size[1]), round(size[0]), resampling)
            self._last_read = key, _average_pixels(*full, self._layout.nodata, (width, height))
        else:
            self._last_read = key, self._paint_sheets(start, size, height, width, resampling)
        return self._last_read[1]

    def _paint_sheets(
        self,
        start: frames.Points,
        size: frames.Points,
        height: int,
        width: int,
        resampling: Resampling | None,
    ) -> MaskedValues:
        """Return the window at `start` (2,) of `size` (2,), resampled to `height` and `width`."""
        scale = size / (width, height)
        indexes = self._layout.find_sheets(start, start + size)
        # Abutting sheets round their common edge alike, so there is no gap between them.
        edges = np.floor((self._layout.boxes[indexes].reshape(-1, 2, 2) - start) / scale + 0.501)
        parts = [
            (index, np.s_[top:bottom, left:right])
            for index, ((left, top), (right, bottom)) in zip(
                indexes.tolist(), edges.clip(0, (width, height)).astype(int).tolist(), strict=True
            )
            if left < right and top < bottom
        ]
        sheet_counts = np.zeros((height, width), np.int32)
        for _, part in parts:
            sheet_counts[part] += 1
        values = np.zeros((self.count, height, width), self._layout.dtype)
        quality = np.full((height, width), _INVALID, np.uint8)
        failures = []
        for index, part in parts:
            if quality[part].min() == _CLEAN:
                continue
            rows, cols = part
            corners = [(cols.start, rows.start), (cols.stop, rows.start), (cols.start, rows.stop)]
            try:
                sheet_values, valid = self._read_sheet(
                    self._layout.sheets[index],
                    start + corners * scale,
                    quality[part].shape,
                    resampling,
                )
            except RasterioIOError as error:
                failures.append((part, error))
                continue
            sheet_quality = valid * np.uint8(_CLEAN)
            if sheet_counts[part].max() > 1:
                sheet_quality = _grade_pixels(sheet_values, valid, self._layout.nodata)
            if self._layout.dtype == "uint8" and (stretch := self._balancer.get_stretch(index)):
                sheet_values = _stretch_values(sheet_values, valid, stretch)
            np.copyto(values[:, rows, cols], sheet_values, where=sheet_quality > quality[part])
            quality[part] = np.maximum(quality[part], sheet_quality)
        for part, failure in failures:
            if quality[part].min() == _INVALID:
                raise failure
        return values, quality > _INVALID

    def _sample_sheet(self, index: int, start: frames.Points, stop: frames.Points) -> NDArray[Any]:
        """Return the values (M,) of the sheet `index` from `start` to `stop`, without gaps."""
        corners = np.array([start, (stop[0], start[1]), (start[0], stop[1])])
        shape = tuple((stop - start)[::-1].astype(int).tolist())
        values, valid = self._read_sheet(self._layout.sheets[index], corners, shape, None)
        return values[:, valid & ~find_fill(values, DARK_FILL_TOLERANCE)].ravel()

    def _read_sheet(
        self,
        sheet: Sheet,
        corners: frames.Points,
        shape: tuple[int, ...],
        resampling: Resampling | None,
    ) -> MaskedValues:
        """Read the part of `sheet` within `corners` (3, 2) of the mosaic, in the mosaic's type."""
        if sheet not in self._open_sheets:
            if len(self._open_sheets) == MAX_OPEN_SHEETS:
                self._open_sheets.popitem(last=False)[1].close()
            self._open_sheets[sheet] = sheet.open()
        self._open_sheets.move_to_end(sheet)
        values, valid = read_sheet(
            sheet,
            self._open_sheets[sheet],
            frames.transform_pixel_points(corners, self._layout, sheet),
            (shape[0], shape[1]),
            resampling or Resampling.nearest,
            # The mosaic's own nodata value is left to its reader, as in a single file.
            masks_nodata=sheet.nodata != self._layout.nodata or sheet.has_palette,
        )
        self.stale_overview_files.update(
            get_source_file(self._open_sheets[sheet]).list_stale_names()
        )
        if stretch := self._layout.stretches.get(sheet.dtype):
            values = _stretch_values(values, valid, stretch)
        return values, valid


def _stretch_values(
    values: NDArray[Any], valid: NDArray[np.bool_], stretch: tuple[float, float]
) -> NDArray[np.uint8]:
    """Apply a gain and offset to `values` (B, H, W). Pure black and white become 0, as fills."""
    stretched = (np.where(valid, values, 0) * stretch[0] + stretch[1]).clip(1, 254).round()
    return np.where(find_fill(values, tolerance=0), 0, stretched).astype(np.uint8)


def find_fill(values: NDArray[Any], tolerance: int = FILL_TOLERANCE) -> NDArray[np.bool_]:
    """Return the mask (H, W) of the pixels (B, H, W) that are nearly black or nearly white."""
    if values.dtype.kind == "f":
        return np.asarray((values <= 0).all(axis=0))
    white = np.iinfo(values.dtype).max
    return np.asarray((values.max(axis=0) <= tolerance) | (values.min(axis=0) >= white - tolerance))


def _average_pixels(
    values: NDArray[Any], valid: NDArray[np.bool_], nodata: float | None, size: tuple[int, int]
) -> MaskedValues:
    """Decimate `values` (B, H, W) to a width and height, averaging valid pixels that are data."""

    def resize_band(band: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(
            Image.fromarray(band.astype(np.float32)).resize(size, Image.Resampling.BOX)
        )

    is_data = valid & (values != nodata).any(axis=0) if nodata is not None else valid
    weights = resize_band(is_data)
    sums = np.stack([resize_band(band) for band in np.where(is_data, values, 0)])
    means = np.where(weights > 0, sums / np.maximum(weights, 1e-6), nodata or 0)
    if values.dtype.kind != "f":
        means = means.round()
    return means.astype(values.dtype), resize_band(valid) >= 0.5


def _grade_pixels(
    values: NDArray[Any], valid: NDArray[np.bool_], nodata: float | None
) -> NDArray[np.uint8]:
    """Return the quality (H, W) of a sheet's pixels (B, H, W)."""
    is_fill = find_fill(values) | (values == nodata).all(axis=0)
    quality = np.full(valid.shape, _CLEAN, np.uint8)
    if is_fill.any():
        # The erosion keeps small shadows and highlights from getting a fringe.
        cores = ndimage.minimum_filter(is_fill & valid, FRINGE_PIXELS + 1)
        quality[ndimage.maximum_filter(cores, 3 * FRINGE_PIXELS + 1)] = _FRINGE
        quality[is_fill] = _FILL
    quality[~valid] = _INVALID
    return quality


def _build_vrt(layout: MosaicLayout) -> str:
    root = Element("VRTDataset", rasterXSize=str(layout.width), rasterYSize=str(layout.height))
    if layout.crs:
        SubElement(root, "SRS").text = layout.crs.to_wkt()
    SubElement(root, "GeoTransform").text = ",".join(map(str, layout.transform.to_gdal()))
    metadata = SubElement(root, "Metadata")
    for key, value in layout.tags.items():
        SubElement(metadata, "MDI", key=key).text = value
    for color in ("Red", "Green", "Blue") if layout.band_count == 3 else ("Gray",):
        band = SubElement(root, "VRTRasterBand", dataType=typename_fwd[dtype_rev[layout.dtype]])
        SubElement(band, "ColorInterp").text = color
        if layout.nodata is not None:
            SubElement(band, "NoDataValue").text = str(layout.nodata)
    SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte")
    return tostring(root, "unicode")
