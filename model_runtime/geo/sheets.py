"""Lists the raster files of a directory, and reads their headers."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.env import get_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from model_runtime.core.errors import (
    AmbiguousBandsError,
    GeoreferencingError,
    HimecError,
    RasterNotFoundError,
    UnreadableRasterError,
)
from model_runtime.geo import frames
from model_runtime.geo.bands import select_bands
from model_runtime.geo.fingerprint import compute_patch_means, hash_file_sample
from model_runtime.geo.raster import PIXEL_SPACE, RasterInput

RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".png", ".jpg", ".jpeg", ".vrt", ".img", ".gpkg")


@dataclass(frozen=True)
class Skipped:
    """A file or a pair that a run omits, with the reason."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason.rstrip('.')}."


class SheetMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """What a result stores about one sheet of a mosaic. See `RasterMetadata` for the fingerprint.

    Attributes:
        name: The file name in the mosaic's directory.
        bounds: The sheet's xmin, ymin, xmax and ymax in the mosaic's CRS.
    """

    name: str
    bytes: int
    bands: tuple[int, ...]
    bounds: tuple[float, ...]
    file_sha256: str
    patch_means: list[float] | None = None


@dataclass(frozen=True, eq=False)
class Sheet:
    """The header of one raster file. Unlike a `Raster`, it is created without reading pixels.

    Attributes:
        crs: The file's CRS, which may be a local one.
        pixel_size: The ground pixel size in metres, or None if it is unknown.
        bands: The 1-based indexes of red, green and blue, or of one greyscale or paletted band.
        sources: The files that a VRT refers to.
    """

    path: Path
    crs: CRS | None
    transform: Affine
    width: int
    height: int
    has_transform: bool
    is_on_earth: bool
    pixel_size: float | None
    bands: tuple[int, ...]
    dtype: str
    nodata: float | None
    has_palette: bool
    sources: tuple[Path, ...]

    @property
    def label(self) -> str:
        """The directory and file name, for messages."""
        return format_label(self.path)

    @property
    def is_color(self) -> bool:
        """Whether the sheet has red, green and blue bands."""
        return len(self.bands) == 3

    def open(self) -> DatasetReader:
        """Return a new dataset handle, which the caller must close."""
        with skip_directory_listing():
            return _open_file(self.path)

    def create_input(self, template: RasterInput) -> RasterInput:
        """Return the input that reads this sheet alone, with the overrides of `template`."""
        return replace(template, path=self.path)

    def create_metadata(self, bounds: Sequence[float], *, samples_pixels: bool) -> SheetMetadata:
        """Compute the sheet's fingerprint, with `patch_means` only if `samples_pixels`."""
        patch_means = None
        if samples_pixels:
            with suppress(RasterioError), self.open() as dataset:
                patch_means = compute_patch_means(dataset)
        return SheetMetadata(
            name=self.path.name,
            bytes=self.path.stat().st_size,
            bands=self.bands,
            bounds=tuple(bounds),
            file_sha256=hash_file_sample(self.path),
            patch_means=patch_means,
        )


def format_label(path: Path) -> str:
    """Return the directory and file name of `path`."""
    return f"{path.parent.name}/{path.name}"


def list_raster_paths(directory: Path) -> list[Path]:
    """Return the visible files in `directory` that have a raster suffix, sorted.

    Raises:
        RasterNotFoundError: `directory` is missing or has no such file.
    """
    if not directory.is_dir():
        raise RasterNotFoundError(f"The directory {directory} does not exist.")
    # macOS leaves a hidden ._NAME beside each file on other systems' disks.
    visible = (path for path in directory.absolute().iterdir() if not path.name.startswith("."))
    paths = sorted(path for path in visible if path.suffix.lower() in RASTER_SUFFIXES)
    if not paths:
        raise RasterNotFoundError(
            f"The directory {directory} holds no raster ({', '.join(RASTER_SUFFIXES)})."
        )
    return paths


def scan_sheets(paths: Iterable[Path], template: RasterInput) -> tuple[list[Sheet], list[Skipped]]:
    """Read the headers of `paths`, one open file at a time.

    Args:
        paths: The raster files.
        template: Supplies the `bands` and `default_bands` of all files.

    Returns:
        The usable sheets, and the other files with the reasons.
    """
    sheets, skipped = [], []
    scanner = _HeaderScanner(template)
    # This halves the time to open a GeoTIFF, by not comparing its CRS with the EPSG registry.
    with skip_directory_listing(), rasterio.Env(GTIFF_SRS_SOURCE="GEOKEYS"):
        for path in paths:
            try:
                sheets.append(scanner.read_header(path))
            except AmbiguousBandsError as error:
                reason = f"{error}; give the bands of its directory."
                skipped.append(Skipped(format_label(path), reason))
            except HimecError as error:
                skipped.append(Skipped(format_label(path), str(error)))
    return sheets, skipped


class _HeaderScanner:
    """Shares the CRS objects and ground pixel sizes among sheets, since both are slow to create."""

    def __init__(self, template: RasterInput) -> None:
        self._template = template
        self._srs_source = get_gdal_config("GTIFF_SRS_SOURCE") or ""
        self._crs_by_wkt: dict[str, CRS] = {}
        self._pixel_sizes: dict[tuple[object, ...], float | None] = {}

    def read_header(self, path: Path) -> Sheet:
        try:
            with _open_file(path) as dataset:
                sheet = self._create_sheet(path, dataset)
        except RasterioError:
            raise UnreadableRasterError(f"{path} cannot be read as a raster.") from None
        # Sheets within about 100,000 pixels of each other have the same scale.
        region = np.round(np.array(~sheet.transform)[[2, 5]] / 100_000).tolist()
        key = id(sheet.crs), sheet.transform.column_vectors[:2], *region
        if key not in self._pixel_sizes:
            self._pixel_sizes[key] = _measure_pixel_size(sheet)
        return replace(sheet, pixel_size=self._pixel_sizes[key])

    def _get_shared_crs(self, path: Path, scanned_crs: CRS) -> CRS:
        """Return the CRS as GDAL reads it outside the scan, which may keep an EPSG code."""
        wkt = scanned_crs.to_wkt()
        if wkt not in self._crs_by_wkt:
            with rasterio.Env(GTIFF_SRS_SOURCE=self._srs_source), _open_file(path) as dataset:
                self._crs_by_wkt[wkt] = dataset.crs
        return self._crs_by_wkt[wkt]

    def _create_sheet(self, path: Path, dataset: DatasetReader) -> Sheet:
        has_transform = not dataset.transform.is_identity
        if not has_transform and (dataset.gcps[0] or dataset.rpcs):
            raise GeoreferencingError(f"{path} has only control points; warp it to a map grid.")
        if dataset.transform.is_degenerate:
            raise GeoreferencingError(f"The geotransform of {path} has a pixel size of 0.")
        bands = select_bands(dataset, self._template.bands, self._template.default_bands, str(path))
        crs = dataset.crs if has_transform else None
        return Sheet(
            path=path,
            crs=self._get_shared_crs(path, crs) if crs else None,
            transform=dataset.transform if has_transform else PIXEL_SPACE,
            width=dataset.width,
            height=dataset.height,
            has_transform=has_transform,
            is_on_earth=frames.is_on_earth(crs),
            pixel_size=None,
            bands=tuple(bands),
            dtype=dataset.dtypes[bands[0] - 1],
            nodata=dataset.nodata,
            has_palette=len(bands) == 1
            and dataset.colorinterp[bands[0] - 1] == ColorInterp.palette,
            sources=tuple(map(Path, dataset.files[1:])) if dataset.driver == "VRT" else (),
        )


def _measure_pixel_size(sheet: Sheet) -> float | None:
    if not sheet.is_on_earth:
        meters_per_unit = frames.find_meters_per_unit(sheet.crs, sheet.transform)
        return meters_per_unit and meters_per_unit * max(frames.get_pixel_size(sheet.transform))
    try:
        return max(frames.compute_ground_pixel_size(sheet, (sheet.width / 2, sheet.height / 2)))
    except frames.ProjectionError as error:
        raise GeoreferencingError(f"The coordinates of {sheet.path} do not fit its CRS.") from error


def _open_file(path: Path) -> DatasetReader:
    """Open `path` within the caller's `rasterio.Env`. `rasterio.open` would create another."""
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=__name__)
    return DatasetReader(str(path))


def skip_directory_listing() -> rasterio.Env:
    """Return a context in which GDAL does not list a directory for each file that it opens."""
    return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE")
