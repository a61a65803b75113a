"""An input raster's georeferencing, bands and radiometry."""

import copy
import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from model_runtime.core.errors import (
    GeoreferencingError,
    RasterNotFoundError,
    UnreadableRasterError,
)
from model_runtime.geo.acquisition_dates import DateSource, read_acquisition_date
from model_runtime.geo.bands import has_ambiguous_bands, select_bands
from model_runtime.geo.fingerprint import compute_patch_means, hash_file_sample
from model_runtime.geo.frames import is_on_earth
from model_runtime.geo.paths import compute_url_digest, redact_source
from model_runtime.geo.radiometry import Radiometry
from model_runtime.geo.source_files import find_missing_warp_source, get_source_file
from model_runtime.geo.stretch import Stretch

# GIS programs draw an image without georeferencing downwards from the origin.
PIXEL_SPACE = Affine.scale(1, -1)
# GDAL retries transient HTTP errors with exponential backoff: these allow about ten seconds.
HTTP_RETRY_DEFAULTS = {"GDAL_HTTP_MAX_RETRY": "4", "GDAL_HTTP_RETRY_DELAY": "0.5"}


@dataclass(frozen=True)
class RasterInput:
    """A raster source, with overrides of its metadata.

    Attributes:
        path: A path, URL or connection string that GDAL opens.
        bands: The 1-based indexes of red, green and blue, or of one greyscale band.
        default_bands: The bands to use if the file does not label its colours.
        crs: The CRS to use instead of the file's.
        nodata: Values or (minimum, maximum) ranges that are invalid, besides the file's own.
        name: If `path` is a temporary copy, the original's name for messages and metadata.
        may_be_enlarged: Whether the imagery is a web map's, which is often upsampled in parts.
        stretch: A stored run's conversion to 8 bits, with which to read its tiles again.
    """

    path: str | Path
    bands: tuple[int, ...] | None = None
    default_bands: tuple[int, ...] | None = None
    crs: str | None = None
    nodata: tuple[float | tuple[float, float], ...] = ()
    name: str | None = None
    may_be_enlarged: bool = False
    stretch: Stretch | None = None


class Raster:
    """A validated raster. It holds no open file, so threads may share it and each call `open`.

    Attributes:
        name: The source without credentials, for messages, logs and metadata.
        crs: A projected or geographic CRS, or else None.
        local_crs: A local or engineering CRS, which gives only the map unit, or else None.
        acquisition_date: The date that the file's tags or its name state, if any.
        date: The text of that date if it is from the tags, or else None.
        is_staged_copy: Whether the file is a temporary copy of a region of another source.
        stale_overview_files: The files whose overviews planning found stale.
        has_assumed_bands: Whether `bands` came from `RasterInput.default_bands`.
        strip_row_bytes: The decoded size of a pixel row if the file is in strips, or else 0.

    Raises:
        RasterNotFoundError: A local file does not exist.
        UnreadableRasterError: GDAL cannot open the source.
        GeoreferencingError: The CRS is unknown, or the raster has only control points.
    """

    def __init__(self, source: RasterInput) -> None:
        # It may be opened again from another directory, or on another machine.
        is_file = os.path.isfile(source.path)  # noqa: PTH113
        self._path = Path(source.path).absolute() if is_file else source.path
        self._is_file = is_file
        self.stale_overview_files: list[str] = []
        self.is_staged_copy = is_file and bool(source.name)
        self.may_be_enlarged = source.may_be_enlarged
        self.name = redact_source(source.name or source.path)
        self.address_digest = compute_url_digest(source.name or source.path)
        try:
            with self.open() as dataset:
                self._read_metadata(dataset, source)
        except RasterioError:
            # GDAL's own message may hold the credentials of a URL.
            is_local = not re.search(r"^/vsi|^\w\w+:", str(source.path))
            if is_local and not Path(source.path).exists():
                raise RasterNotFoundError(f"The raster {self.name} does not exist.") from None
            missing = find_missing_warp_source(Path(source.path)) if is_local else None
            cause = f": its source {missing} is missing" if missing else ""
            raise UnreadableRasterError(f"{self.name} cannot be read as a raster{cause}.") from None

    def _read_metadata(self, dataset: DatasetReader, source: RasterInput) -> None:
        self.width: int = dataset.width
        self.height: int = dataset.height
        self.has_transform: bool = not dataset.transform.is_identity
        if not self.has_transform and (dataset.gcps[0] or dataset.rpcs):
            raise GeoreferencingError(
                f"{self.name} has only control points; warp it to a map grid first."
            )
        self.transform: Affine = dataset.transform if self.has_transform else PIXEL_SPACE
        try:
            crs = CRS.from_user_input(source.crs) if source.crs else dataset.crs
        except CRSError as error:
            raise GeoreferencingError(
                f"The CRS {source.crs!r} given for {self.name} is not known."
            ) from error
        # A local engineering CRS says nothing about where on Earth the raster lies.
        is_georeferenced = self.has_transform and is_on_earth(crs)
        self.crs: CRS | None = crs if is_georeferenced else None
        self.local_crs: CRS | None = crs if self.has_transform and not is_georeferenced else None
        # The plugin appends a hash to the name of a layer that it copies.
        date = self.acquisition_date = read_acquisition_date(
            dataset, self.name.split(" (layer ")[0]
        )
        self.date = date.text if date and date.source is DateSource.METADATA else None
        self.bands = select_bands(dataset, source.bands, source.default_bands, self.name)
        self.has_assumed_bands = not source.bands and has_ambiguous_bands(dataset)
        is_stripped = dataset.block_shapes[0][1] >= dataset.width
        row_bytes = dataset.width * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        self.strip_row_bytes: int = row_bytes if is_stripped else 0
        self.radiometry = Radiometry(dataset, self.bands, source.nodata)
        self.radiometry.stretch = source.stretch

    def copy_with_stretch(self, stretch: Stretch) -> Self:
        """Return a copy that converts its values to 8 bits with `stretch`."""
        raster = copy.copy(self)
        raster.radiometry = copy.copy(self.radiometry)
        raster.radiometry.stretch = stretch
        return raster

    def compute_fingerprint(self) -> dict[str, Any]:
        """Return `file_sha256` and `patch_means`, each None where it cannot identify the raster."""
        file_sha256 = patch_means = None
        # A staged copy's extent depends on the job, and a VRT file holds no pixels.
        if not self.is_staged_copy:
            with suppress(RasterioError), rasterio.Env(), self.open() as dataset:
                patch_means = compute_patch_means(dataset)
                if self._is_file and dataset.driver != "VRT":
                    file_sha256 = hash_file_sample(Path(self._path))
        return {"file_sha256": file_sha256, "patch_means": patch_means}

    def list_stale_overviews(self, dataset: DatasetReader) -> list[str]:
        """Return the files whose overviews the reads from `dataset` have found stale."""
        return get_source_file(dataset).list_stale_names()

    def open(self) -> DatasetReader:
        """Return a new dataset handle, which the caller must close."""
        # Not scoped to this call, since restoring the warning filters is not thread-safe.
        warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")
        # Not scoped to this call, since a VRT opens its sources only when they are read.
        for name, value in HTTP_RETRY_DEFAULTS.items():
            if get_gdal_config(name) is None:
                set_gdal_config(name, value)
        return rasterio.open(self._path)
