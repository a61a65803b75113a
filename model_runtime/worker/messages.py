"""The jobs that the plugin sends and the events that the worker returns, one JSON line each.

`himec_qgis.runtime.messages` declares the same messages for the plugin.
"""

from typing import Any

from msgspec import Struct, field

from model_runtime.core.io_options import OverwritePolicy

JsonObject = dict[str, Any]


class RasterMessage(Struct, forbid_unknown_fields=True):
    """The fields of a `RasterInput`."""

    path: str
    bands: tuple[int, ...] | None = None
    default_bands: tuple[int, ...] | None = None
    crs: str | None = None
    nodata: tuple[tuple[float, float], ...] = ()
    name: str | None = None
    may_be_enlarged: bool = False


class Job(Struct, tag_field="task", kw_only=True, forbid_unknown_fields=True):
    """The fields of every job.

    Attributes:
        scratch_directory: A directory that the worker removes when the job ends.
        streams_tiles: Whether progress events carry the new tiles.
    """

    scratch_directory: str | None = None
    streams_tiles: bool = False


class RegionJob(Job, kw_only=True):
    """A job on a run over one raster or two, earliest first, with the run's keywords.

    With `dates`, which has an ISO date or null for each raster, the run is a series.
    """

    rasters: list[RasterMessage]
    options: JsonObject
    dates: list[str | None] | None = None


class PreviewJob(RegionJob, tag="preview"):
    """Plan the run, and return its grid."""


class CheckJob(RegionJob, tag="check"):
    """Plan the run, and check that it may write to `output`."""

    output: str
    policy: OverwritePolicy


class DescribeJob(RegionJob, tag="describe"):
    """Save the run to `output`."""

    output: str
    policy: OverwritePolicy


class CompareJob(RegionJob, tag="compare"):
    """Compare one raster with the staged `register`, or with `is_dry_run` only validate the job."""

    register: str
    register_name: str
    output: str
    policy: OverwritePolicy
    is_dry_run: bool


class AddDateJob(Job, tag="add_date"):
    """Add `raster` to a series. `moved` overrides stored rasters, by their ISO date."""

    result: str
    raster: RasterMessage
    date: str | None
    moved: dict[str, RasterMessage]
    options: JsonObject


class DatesJob(Job, tag="dates"):
    """Read the date of each of `paths`, or else the one in its entry of `labels`."""

    paths: list[str | None]
    labels: list[str]


class DescribeFoldersJob(Job, tag="describe_folders"):
    """Save a `FolderRun` to `output`."""

    before: str
    after: str
    options: JsonObject
    output: str
    policy: OverwritePolicy


class ZonesJob(Job, tag="zones"):
    """Write the summary rows of the staged `zones`, and return the ids of their GeoJSON source."""

    result: str
    zones: str
    zones_name: str
    geojson_path: str | None
    permit_options: JsonObject
    output: str


class PermitsJob(Job, tag="permits"):
    """Give each changed building a permit status. `zones` are the staged parcels, if any."""

    result: str
    zones: str | None
    zones_name: str | None
    permit_options: JsonObject


class ImageryJob(Job):
    """A job that reads a result's rasters again. `rasters` overrides stored ones, by role."""

    result: str
    rasters: dict[str, RasterMessage]
    output: str
    options: JsonObject


class ReportJob(ImageryJob, tag="report"):
    """Write the HTML report."""


class HandOverJob(ImageryJob, tag="handover"):
    """Write the files of a hand-over that need no QGIS."""


class TrainingDataJob(ImageryJob, tag="training_data"):
    """Export the reviewed tiles as a data set."""


class SimilarJob(Job, tag="similar"):
    """Rank a result's tiles by their similarity to `tile_id`."""

    result: str
    tile_id: int


class ReviewJob(Job, tag="review"):
    """Store a verdict on buildings."""

    result: str
    verdict: str
    feature_ids: list[int]


class TuningArguments(Struct, forbid_unknown_fields=True):
    """The arguments of `TuningPlan`."""

    dataset: str
    output: str
    name: str
    model: str | None
    steps: int | None
    device: str
    overwrite: bool


class CheckTuningJob(Job, tag="check_tuning"):
    """Validate a fine-tuning plan, without PyTorch."""

    plan: TuningArguments


class FineTuneJob(Job, tag="fine_tune"):
    """Fine-tune a model."""

    plan: TuningArguments


class DoctorJob(Job, tag="doctor"):
    """Report versions, and run the self-test on `device`."""

    device: str


class SampleJob(Job, tag="sample"):
    """Write the synthetic pair into `directory`."""

    directory: str


class Event(Struct, tag_field="event"):
    """The base of the worker's events."""


class LoadedEvent(Event, tag="loaded"):
    """The runtime's libraries were imported."""


class StartedEvent(Event, tag="started"):
    """A run is about to write. `crs` is WKT."""

    tile_count: int
    device: str
    licence: str
    crs: str | None


class ProgressEvent(Event, tag="progress"):
    """The finished fraction of a job. A run adds its finished tile count and its new tiles."""

    fraction: float
    done_count: int = 0
    new_tiles: list[JsonObject] = field(default_factory=list)


class LineEvent(Event, tag="line"):
    """A line for the Processing log."""

    text: str


class LogEvent(Event, tag="log"):
    """A log record, with its `logging` level."""

    level: int
    text: str


class ErrorEvent(Event, tag="error"):
    """The job failed. `code` and `remedy` are those of the `HimecError`."""

    code: str
    text: str
    remedy: str | None = None


class ResultEvent(Event, tag="result"):
    """The job succeeded."""

    values: JsonObject
