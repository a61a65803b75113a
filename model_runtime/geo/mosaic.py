"""Presents georeferenced sheets as one raster."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from model_runtime.core.errors import GeoreferencingError
from model_runtime.geo import frames
from model_runtime.geo.acquisition_dates import read_acquisition_date
from model_runtime.geo.grid import Grid
from model_runtime.geo.mosaic_dataset import MosaicDataset, MosaicLayout, find_fill
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.sheet_reading import read_thumbnail
from model_runtime.geo.sheets import Sheet, Skipped
from model_runtime.geo.stretch import STRETCH_RANGE

MAX_SIDE_PIXELS = 2**31 - 1
SAMPLE_SHEET_COUNT = 16
SAMPLE_SIZE = 64
MATCHED_PERCENTILES = (2, 98)
MAX_SHEETS_WITH_PATCH_MEANS = 200
"""The sheets of a larger mosaic are identified by file hashes alone, which need no decoding."""
MAX_FRAME_PIXEL_METERS = 0.7
"""The mosaic's pixels are those of its coarsest sheets up to this size, or else of its finest."""


class Mosaic(Raster):
    """The sheets of one directory as a single `Raster`, whose `name` is the directory.

    Args:
        sheets: One or more sheets with a geotransform. All have a CRS on Earth, or none has.
        template: The overrides that apply to all sheets.
        skipped: The directory's other files, with the reasons.

    Attributes:
        layout: The mosaic's frame and sheets.
        outline: The area that the sheets cover, in the mosaic's pixels.

    Raises:
        GeoreferencingError: The sheets do not fit into one frame.
    """

    def __init__(
        self, sheets: Sequence[Sheet], template: RasterInput, skipped: Sequence[Skipped] = ()
    ) -> None:
        self.skipped = list(skipped)
        directory = sheets[0].path.parent.resolve()
        try:
            self.layout, footprints = _plan_layout(sheets)
        except frames.ProjectionError as error:
            raise GeoreferencingError(
                f"The sheets in {directory} are too far apart for one mosaic; check their CRSs."
            ) from error
        self.outline = shapely.union_all(footprints).simplify(0)
        bands = tuple(range(1, self.layout.band_count + 1))
        super().__init__(replace(template, path=directory, bands=bands, name=None))
        # A mosaic is identified by its sheets, so its directory may move.
        self.address_digest = ""

    def open(self) -> DatasetReader:
        """Return a new dataset handle, which the caller must close."""
        with rasterio.Env():
            return MosaicDataset(self.layout)

    def list_stale_overviews(self, dataset: DatasetReader) -> list[str]:
        """Return the sheets whose overviews the reads from `dataset` have found stale."""
        return sorted(dataset.stale_overview_files)

    def compute_fingerprint(self) -> dict[str, Any]:
        """Return `sheets` with each one's fingerprint, and a hash of them as `file_sha256`."""
        samples_pixels = len(self.layout.sheets) <= MAX_SHEETS_WITH_PATCH_MEANS
        corners = self.layout.boxes[:, [0, 3, 2, 1]].reshape(-1, 2)
        bounds = frames.apply_affine(self.transform, corners).reshape(-1, 4).tolist()
        sheets = [
            sheet.create_metadata(sheet_bounds, samples_pixels=samples_pixels)
            for sheet, sheet_bounds in zip(self.layout.sheets, bounds, strict=True)
        ]
        digest = hashlib.sha256(str([(s.file_sha256, s.bounds, s.bands) for s in sheets]).encode())
        return {"file_sha256": digest.hexdigest(), "patch_means": None, "sheets": sheets}


def format_tile_files(rasters: Sequence[Raster], grid: Grid, tile_id: int) -> str:
    """Return the names of the files under a tile, such as "a.tif, b.tif + x.tif"."""
    names = []
    for raster in rasters:
        paths = [Path(raster.name)]
        if isinstance(raster, Mosaic):
            corners = frames.transform_pixel_points(grid.get_tile_corners(tile_id), grid, raster)
            indexes = raster.layout.find_sheets(corners.min(axis=0) + 0.5, corners.max(0) - 0.5)
            paths = sorted(raster.layout.sheets[index].path for index in indexes) or paths
        names.append(", ".join(path.name for path in paths))
    return " + ".join(dict.fromkeys(names))


def _plan_layout(sheets: Sequence[Sheet]) -> tuple[MosaicLayout, NDArray[Any]]:
    """Return the layout, and the sheets' outlines (N,) in its pixels."""
    ordered = sorted(
        sheets, key=lambda sheet: (not sheet.is_color, _get_scale_level(sheet), sheet.path.name)
    )
    reference = _select_reference(ordered)
    x_step, x_shear, x, y_shear, y_step, y = reference.transform[:6]
    if x_shear or y_shear or y_step > 0:
        x_step = min(frames.get_pixel_size(reference.transform))
        y_step = -x_step
    lattice = Grid(reference.crs, Affine(x_step, 0, x, 0, y_step, y), 0, 0, None)
    footprints = shapely.transform(
        frames.compute_outlines(ordered, lattice.crs),
        lambda xy: frames.transform_to_pixels(xy, lattice.crs, lattice).round(3),
    )
    left, top, right, bottom = shapely.total_bounds(footprints)
    left, top = math.floor(left), math.floor(top)
    if max(right - left, bottom - top) > MAX_SIDE_PIXELS:
        raise frames.ProjectionError
    footprints = shapely.transform(footprints, lambda xy: xy - (left, top))
    dtypes = {sheet.dtype for sheet in ordered}
    is_uniform = len(dtypes) == 1 and not any(sheet.has_palette for sheet in ordered)
    layout = MosaicLayout(
        crs=lattice.crs,
        transform=Affine(x_step, 0, x + left * x_step, 0, y_step, y + top * y_step),
        width=math.ceil(right - left),
        height=math.ceil(bottom - top),
        sheets=ordered,
        boxes=shapely.bounds(footprints),
        band_count=3 if any(sheet.is_color or sheet.has_palette for sheet in ordered) else 1,
        dtype=reference.dtype if is_uniform else "uint8",
        nodata=reference.nodata if is_uniform else None,
        stretches={} if is_uniform else _fit_stretches(ordered),
        tags=_read_date_tags(ordered),
    )
    return layout, footprints


def _get_scale_level(sheet: Sheet) -> int:
    """Return the logarithm of the ground pixel size, in steps that ignore projection scale."""
    return round(4 * math.log2(sheet.pixel_size or frames.get_pixel_size(sheet.transform)[0]))


def _select_reference(sheets: Sequence[Sheet]) -> Sheet:
    """Return the sheet whose pixel lattice the mosaic extends, so that the fewest are resampled."""
    fine_sheets = [sheet for sheet in sheets if (sheet.pixel_size or 1) <= MAX_FRAME_PIXEL_METERS]
    level = max(map(_get_scale_level, fine_sheets), default=min(map(_get_scale_level, sheets)))
    candidates = [sheet for sheet in sheets if _get_scale_level(sheet) == level]
    pixel_counts: Counter[int] = Counter()
    for sheet in candidates:
        pixel_counts[id(sheet.crs)] += sheet.width * sheet.height
    return max(candidates, key=lambda sheet: pixel_counts[id(sheet.crs)])


def _sample_sheets(sheets: Sequence[Sheet]) -> Sequence[Sheet]:
    return sheets[:: len(sheets) // SAMPLE_SHEET_COUNT + 1]


def _fit_stretches(sheets: Sequence[Sheet]) -> dict[str, tuple[float, float]]:
    """Return, for each other type, the gain and offset that match it to the 8-bit sheets."""
    ranges = {
        dtype: _measure_value_range([sheet for sheet in sheets if sheet.dtype == dtype])
        for dtype in {sheet.dtype for sheet in sheets}
    }
    target_low, target_high = ranges.pop("uint8", STRETCH_RANGE)
    stretches = {}
    for dtype, (low, high) in ranges.items():
        gain = (target_high - target_low) / ((high - low) or 1)
        stretches[dtype] = gain, target_low - low * gain
    return stretches


def _measure_value_range(sheets: Sequence[Sheet]) -> tuple[float, float]:
    thumbnails = (read_thumbnail(sheet, sheet, SAMPLE_SIZE) for sheet in _sample_sheets(sheets))
    sample = np.concatenate(
        [values[:, valid & ~find_fill(values)].ravel() for values, valid in thumbnails]
    )
    low, high = np.percentile(sample, MATCHED_PERCENTILES) if sample.size else STRETCH_RANGE
    return float(low), float(high)


def _read_date_tags(sheets: Sequence[Sheet]) -> dict[str, str]:
    """Return the median acquisition date of a sample of the sheets, as a metadata item."""
    dates = []
    for sheet in _sample_sheets(sheets):
        with suppress(RasterioError), sheet.open() as dataset:
            # A sheet's number can look like a year, so its name is not consulted.
            if date := read_acquisition_date(dataset, name=""):
                dates.append(date.text)
    return {"ACQUISITIONDATETIME": sorted(dates)[len(dates) // 2]} if dates else {}
