"""Opens one date's imagery, which is a raster or a directory of sheets."""

import os
from collections.abc import Sequence
from pathlib import Path

from model_runtime.core.errors import UnsupportedRasterError
from model_runtime.core.manifest import PixelSizes
from model_runtime.geo.grid import describe_coarse_pixels
from model_runtime.geo.mosaic import Mosaic
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.sheet_overlaps import group_by_space
from model_runtime.geo.sheets import Sheet, Skipped, list_raster_paths, scan_sheets
from model_runtime.geo.sidecars import remove_sidecars

# GDAL opens a directory that has one of these files as a single dataset.
_DATASET_MARKERS = ("hdr.adf", ".zarray", ".zgroup", "zarr.json")


def open_imagery(source: RasterInput, pixel_sizes: PixelSizes) -> Raster:
    """Return the raster at `source.path`, or one `Mosaic` of all sheets if that is a directory.

    Args:
        source: A raster or a directory, with overrides that apply to all its files.
        pixel_sizes: The ground pixel sizes that the model accepts. Coarser sheets are left out.

    Raises:
        HimecError: The raster is unusable, or the directory has no usable georeferenced sheet.
    """
    directory = Path(source.path)
    # Unlike `Path.is_dir`, this accepts a connection string that is too long for a path.
    is_directory = os.path.isdir(source.path)  # noqa: PTH112
    if not is_directory or any((directory / name).exists() for name in _DATASET_MARKERS):
        return Raster(source)
    sheets, skipped = list_images(source, pixel_sizes)
    mosaic_sheets = next((group for group, _ in group_by_space(sheets)), [])
    unplaced = set(sheets).difference(mosaic_sheets)
    reason = "It has no CRS or no geotransform, so it has no position in the mosaic."
    skipped += [Skipped(sheet.label, reason) for sheet in sheets if sheet in unplaced]
    if not mosaic_sheets:
        raise UnsupportedRasterError(f"No file in {directory} is a usable sheet. {skipped[0]}")
    return Mosaic(mosaic_sheets, source, skipped)


def list_images(source: RasterInput, pixel_sizes: PixelSizes) -> tuple[list[Sheet], list[Skipped]]:
    """Return the usable images in the directory `source.path`, and its other raster files.

    Raises:
        RasterNotFoundError: The directory is missing or has no raster.
    """
    sheets, unreadable = scan_sheets(list_raster_paths(Path(source.path)), source)
    sheets, skipped = remove_sidecars(sheets)
    images = []
    for sheet in sheets:
        if reason := describe_coarse_pixels("It", sheet.pixel_size or 0, pixel_sizes):
            skipped.append(Skipped(sheet.label, reason))
        else:
            images.append(sheet)
    return images, unreadable + skipped


def combine_sheets(sheets: Sequence[Sheet], template: RasterInput) -> Raster:
    """Return a single sheet as a `Raster`, or several as a `Mosaic`."""
    return Mosaic(sheets, template) if sheets[1:] else Raster(sheets[0].create_input(template))
