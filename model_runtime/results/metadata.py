"""The typed metadata that a result stores about its run."""

from pathlib import Path
from typing import Any

import msgspec

from model_runtime.core.class_schema import MaskClass
from model_runtime.core.manifest import PixelSizes
from model_runtime.core.records import Footprint, Record, TileRecord
from model_runtime.core.series_dates import SeriesDate
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.sheets import SheetMetadata, Skipped
from model_runtime.geo.stretch import Stretch
from model_runtime.results.schema import (
    RESULT_FORMAT_VERSION,
    TILE_FORMATS,
    FieldTypes,
    get_record_fields,
)

Json = dict[str, Any]

INFORMATIVE_OPTIONS = ("resolution", "align")
"""The options that `RunMetadata.settings` repeats. Releases before 0.4 stored them only there."""


class RasterMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """What identifies an input raster, and what is needed to read it again.

    Attributes:
        source: The absolute path, or an address without credentials.
        address_digest: A hash of the whole address. None for a file.
        bytes: The file's size. None for an address.
        modified: The file's modification time, in seconds since the epoch.
        date: The acquisition date, if the raster states one.
        nodata: The nodata ranges, each as "LOW to HIGH".
        file_sha256: A hash of samples of the file.
        patch_means: The means of a grid of patches of band 1.
        stretch: The conversion to 8 bits with which the run read the raster.
        sheets: The files of a mosaic, in descending priority. `source` is then their directory.
    """

    source: str
    address_digest: str | None = None
    bytes: int | None
    modified: int | None
    date: str | None
    crs: str | None
    bands: tuple[int, ...]
    nodata: list[str]
    file_sha256: str | None = None
    patch_means: list[float] | None = None
    stretch: Stretch | None = None
    sheets: list[SheetMetadata] | None = None

    @classmethod
    def from_raster(cls, raster: Raster) -> "RasterMetadata":
        """Compute the metadata of `raster`, including its fingerprint."""
        path = Path(raster.name)
        status = path.stat() if path.is_file() else None
        return cls(
            source=str(path.resolve()) if status else raster.name,
            address_digest=None if status else raster.address_digest,
            bytes=status.st_size if status else None,
            modified=int(status.st_mtime) if status else None,
            date=raster.date,
            crs=raster.crs.to_string() if raster.crs else None,
            bands=tuple(raster.bands),
            nodata=[f"{low} to {high}" for low, high in raster.radiometry.nodata],
            stretch=raster.radiometry.stretch,
            **raster.compute_fingerprint(),
        )

    @property
    def has_fingerprint(self) -> bool:
        """Whether the raster can be identified by its content."""
        return bool(self.file_sha256 or self.patch_means)

    def create_input(self, path: str | Path) -> RasterInput:
        """Return the input that reads `path` with the stored bands, CRS, nodata and stretch."""
        ranges = (text.split(" to ") for text in self.nodata)
        nodata = tuple((float(low), float(high)) for low, high in ranges)
        return RasterInput(path, self.bands, crs=self.crs, nodata=nodata, stretch=self.stretch)


class StackMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The rasters that share one grid.

    Attributes:
        name: The files' names, in a run over directories.
        first_tile_id: The id, within the run, of the grid's first tile.
        rasters: The inputs by their role, such as "before" or an ISO date, earliest first.
        grid: The six coefficients of the grid's affine transform.
        offset: The one offset, in pixels right and down, that a release before 0.4 measured.
            Later results store each tile's offset in the tile.
        shift: The correction that such a release applied to the last raster.
    """

    name: str | None = None
    first_tile_id: int = 0
    rasters: dict[str, RasterMetadata]
    grid: list[float]
    offset: tuple[int, int] | None = None
    shift: tuple[int, int] = (0, 0)


class ModelMetadata(msgspec.Struct, frozen=True):
    """A model's name, its licence, and the checksum of its weights."""

    name: str
    licence: str
    sha256: str

    def __str__(self) -> str:
        """Return the name and the start of the checksum."""
        return f"'{self.name}' (sha256 {self.sha256[:12]})"


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that determines a run's results. Resume requires an equal job.

    Attributes:
        tiles: The number of tiles in the region.
        region_sha256: A hash of their ids.
        options: The fingerprint of the settings.
        distinct_pairs: True if stacks that overlap show unrelated ground, and so share no building.
    """

    stacks: list[StackMetadata]
    tiles: int
    region_sha256: str
    model: ModelMetadata
    scene_model: ModelMetadata | None = None
    distinct_pairs: bool | None = None
    options: Json

    @property
    def first_tile_ids(self) -> list[int]:
        """The id of each stack's first tile."""
        return [stack.first_tile_id for stack in self.stacks]

    @property
    def has_crs(self) -> bool:
        """Whether the rasters are georeferenced. If not, all stacks lie at the origin."""
        return any(raster.crs for raster in self.stacks[0].rasters.values())


class FootprintProgress(msgspec.Struct, frozen=True):
    """Where the footprints of a resumed run continue.

    Attributes:
        saved: The number of footprints that tiles up to `through_tile` complete.
        through_tile: The id of the last tile whose completed footprints are stored.
        open_from: The id of the first tile that has a part of any other footprint.
    """

    saved: int = 0
    through_tile: int = -1
    open_from: int = 0


class GridSize(msgspec.Struct, frozen=True):
    """The fields of a `Grid` that neither the layer's CRS nor `StackMetadata.grid` gives."""

    width: int
    height: int
    pixel_area: float | None


class RunMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The metadata item of a result layer.

    Attributes:
        format_version: That with which the item was read. It is always written as the current one.
        written: The time at which the run began.
        settings: Requested values that `job` reflects, for information.
        mask_classes: The model's footprint classes, with their colours.
        pixel_sizes: Those of the model, at which the plugin fetches a web layer again. Releases
            before 0.4 did not store them.
        segments_dates: Whether the model segments each date, and so detects cloud.
        dates: The date of each raster of a series, earliest first. Empty for any other run.
        grid_size: That of a series, whose grid stays fixed when a date is added.
        local_unit_area: Without a CRS, the square metres in a square map unit, if that is known.
        skipped: The files that a run over directories left out.
        overwrite: Whether the run, once resumed, may replace earlier results.
        complete: Whether every tile of the region is stored.
    """

    format_version: int = RESULT_FORMAT_VERSION
    software: str
    written: str
    device: str
    job: Job
    settings: Json = {}
    mask_classes: tuple[MaskClass, ...]
    pixel_sizes: PixelSizes | None = None
    segments_dates: bool = False
    dates: tuple[SeriesDate, ...] = ()
    grid_size: GridSize | None = None
    local_unit_area: float | None = None
    skipped: list[Skipped] = []
    overwrite: bool = False
    complete: bool = False
    progress: FootprintProgress | None = None

    @property
    def record_type(self) -> type[Record]:
        """The class of the tiles' records, which follows from the inputs' roles."""
        if self.dates:
            return TileRecord
        roles = tuple(self.job.stacks[0].rasters)
        return {tile_format.roles: key for key, tile_format in TILE_FORMATS.items()}[roles]

    @property
    def date_texts(self) -> dict[str, str]:
        """The text of each date of a series, by its raster's role."""
        return {entry.role: entry.text for entry in self.dates}

    @property
    def has_areas(self) -> bool:
        """Whether the ground size of the pixels is known, so that `area_m2` is not null."""
        return self.job.has_crs or self.local_unit_area is not None

    @property
    def footprint_fields(self) -> FieldTypes:
        """The fields that the run writes to its footprints."""
        return get_record_fields(Footprint, include_optional=bool(self.dates))


def encode_metadata(metadata: RunMetadata) -> Json:
    """Return `metadata` in the documented stored layout, which `upgrade_metadata` reads.

    That layout has rasters and options directly in their parent object. It has the stacks of a
    run over directories under "pairs", and the only stack of any other run directly in "job".
    """
    # An option that a Python caller passes may be a NumPy scalar.
    content = _drop_nulls(msgspec.to_builtins(metadata, enc_hook=lambda scalar: scalar.item()))
    job = _drop_nulls(content["job"])
    stacks = [stack.pop("rasters") | stack for stack in job.pop("stacks")]
    if stacks[0]["name"] is None:
        inputs = stacks[0]
        del inputs["name"], inputs["first_tile_id"]
    else:
        inputs = {"pairs": stacks}
    options = job.pop("options")
    content["job"] = inputs | job | options
    return content | {"format_version": RESULT_FORMAT_VERSION}


def _drop_nulls(content: Json) -> Json:
    return {key: value for key, value in content.items() if value is not None}
