"""Resamples a sheet's pixels into any frame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from model_runtime.geo import frames
from model_runtime.geo.sheets import Sheet
from model_runtime.geo.source_files import guard_read

MaskedValues = tuple[NDArray[Any], NDArray[np.bool_]]
"""Band values (B, H, W), with their validity mask (H, W)."""


def read_sheet(
    sheet: Sheet,
    dataset: DatasetReader,
    corners: frames.Points,
    shape: tuple[int, int],
    resampling: Resampling = Resampling.average,
    *,
    masks_nodata: bool = True,
) -> MaskedValues:
    """Resample a parallelogram of a sheet. A palette is expanded to three bands.

    Args:
        sheet: The sheet to read.
        dataset: A result of `sheet.open()`.
        corners: The sheet's columns and rows (3, 2) at the top-left, top-right and bottom-left
            corners of the output.
        shape: The height and width of the output.
        resampling: The method by which GDAL decimates.
        masks_nodata: Whether pixels with the sheet's nodata value are invalid.

    Raises:
        RasterioIOError: GDAL cannot read the window.
    """
    sheet_size = np.array([sheet.width, sheet.height])
    steps = (corners[1:] - corners[0]) / np.array(shape[::-1])[:, None]
    vertices = np.vstack([corners, corners[1] + corners[2] - corners[0]])
    start, stop = vertices.min(axis=0), vertices.max(axis=0)
    is_axis_aligned = np.allclose(corners[[0, 2], 0], start[0], atol=0.02, rtol=0) and (
        np.allclose(corners[:2, 1], start[1], atol=0.02, rtol=0)
    )
    # Rounding to output pixels may put an edge up to half of one outside the sheet.
    tolerance = 0.51 * np.abs(steps).max()
    is_inside = (start >= -tolerance).all() and (stop <= sheet_size + tolerance).all()
    if is_axis_aligned and is_inside and steps.diagonal().min() > 0.999:
        start = start.round().clip(0, sheet_size - 1)
        size = np.maximum(stop.round().clip(0, sheet_size) - start, 1)
        return _read_window(sheet, dataset, Window(*start, *size), shape, resampling, masks_nodata)

    decimation = max(1.0, np.linalg.norm(steps, axis=1).min())
    start = np.floor(start - decimation).clip(0, sheet_size - 1)
    size = np.maximum(np.ceil(stop + decimation).clip(0, sheet_size) - start, 1)
    read_size = np.ceil(size / np.floor(decimation)).astype(int)
    read_shape = int(read_size[1]), int(read_size[0])
    # Interpolation would blend the nodata value into its neighbours, so it is always masked.
    values, valid = _read_window(sheet, dataset, Window(*start, *size), read_shape, resampling)
    coefficients = (np.vstack([steps, corners[0] - start]) * read_size / size).T.ravel().tolist()

    def warp_band(band: NDArray[Any]) -> NDArray[np.float32]:
        image = Image.fromarray(band.astype(np.float32)).transform(
            shape[::-1], Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
        )
        return np.asarray(image)

    warped = np.stack([warp_band(band) for band in np.where(valid, values, 0)])
    # Dividing by the interpolated mask leaves no seam of invalid pixels beside nodata.
    weights = warp_band(valid)
    warped /= np.maximum(weights, 1e-6)
    if values.dtype.kind != "f":
        warped = warped.round()
    return warped.astype(values.dtype), weights >= 0.25


def _read_window(
    sheet: Sheet,
    dataset: DatasetReader,
    window: Window,
    shape: tuple[int, int],
    resampling: Resampling,
    masks_nodata: bool = True,
) -> MaskedValues:
    if sheet.has_palette:
        resampling = Resampling.nearest
    with guard_read(dataset, window, shape):
        values = dataset.read(sheet.bands, window=window, out_shape=shape, resampling=resampling)
    valid: NDArray[np.bool_] = np.isfinite(values).all(axis=0)
    if masks_nodata and sheet.nodata is not None:
        valid &= (values != sheet.nodata).any(axis=0)
    if dataset.mask_flag_enums[sheet.bands[0] - 1] == [MaskFlags.per_dataset]:
        valid &= dataset.read_masks(sheet.bands[0], window=window, out_shape=shape) > 0
    if ColorInterp.alpha in dataset.colorinterp:
        alpha_band = dataset.colorinterp.index(ColorInterp.alpha) + 1
        alpha = dataset.read(alpha_band, window=window, out_shape=shape)
        # An infrared band that is tagged as alpha, as in much of NAIP, is not binary.
        if alpha_band not in sheet.bands and np.isin(alpha, (0, alpha.max())).mean() > 0.5:
            valid &= alpha > 0
    if sheet.has_palette:
        colormap = dataset.colormap(sheet.bands[0])
        palette = np.array([colormap[index] for index in sorted(colormap)], np.uint8)
        colors = palette.T.take(values[0], axis=1, mode="clip")
        return colors[:3], valid & (colors[3] > 0)
    return values, valid


def read_thumbnail(
    sheet: Sheet, extent: Sheet, size: int, resampling: Resampling = Resampling.nearest
) -> MaskedValues:
    """Return `sheet` over the extent of the sheet `extent`, at `size` pixels a side.

    An unreadable sheet has no valid pixel.
    """
    extent_corners = [(0, 0), (extent.width, 0), (0, extent.height)]
    corners = frames.transform_pixel_points(extent_corners, extent, sheet)
    try:
        with sheet.open() as dataset:
            return read_sheet(sheet, dataset, corners, (size, size), resampling)
    except RasterioError:
        return np.zeros((1, size, size), np.uint8), np.zeros((size, size), bool)
