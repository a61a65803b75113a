"""The jobs and events of `model_runtime.worker.messages`, which documents their fields."""

from __future__ import annotations

from typing import Literal, TypedDict, Union

from himec_qgis.json_types import Json


class _SeriesKeys(TypedDict, total=False):
    dates: list[str | None] | None


class _RegionJob(_SeriesKeys):
    rasters: list[Json]
    options: Json


class PreviewJob(_RegionJob):
    """Plan a run, and return its grid."""

    task: Literal["preview"]


class DescribeJob(_RegionJob):
    """Check or save a run over a region."""

    task: Literal["check", "describe"]
    output: str
    policy: Json


class CompareJob(_RegionJob):
    """Check or save a comparison with a register."""

    task: Literal["compare"]
    register: str
    register_name: str
    output: str
    policy: Json
    is_dry_run: bool


class AddDateJob(TypedDict):
    """Add a raster to a stored series."""

    task: Literal["add_date"]
    result: str
    raster: Json
    date: str | None
    moved: Json
    options: Json


class DatesJob(TypedDict):
    """Read the dates that rasters state."""

    task: Literal["dates"]
    paths: list[str | None]
    labels: list[str]


class DescribeFoldersJob(TypedDict):
    """Save a run over two directories."""

    task: Literal["describe_folders"]
    before: str
    after: str
    options: Json
    output: str
    policy: Json


class ZonesJob(TypedDict):
    """Compute the summary columns of zones."""

    task: Literal["zones"]
    result: str
    zones: str
    zones_name: str
    geojson_path: str | None
    permit_options: Json
    output: str


class PermitsJob(TypedDict):
    """Give each changed building a permit status."""

    task: Literal["permits"]
    result: str
    zones: str | None
    zones_name: str | None
    permit_options: Json


class ImageryJob(TypedDict):
    """Write a report, a data set or a hand-over from a result and its rasters."""

    task: Literal["report", "training_data", "handover"]
    result: str
    rasters: dict[str, Json]
    output: str
    options: Json


class SimilarJob(TypedDict):
    """Rank a result's tiles by similarity."""

    task: Literal["similar"]
    result: str
    tile_id: int


class ReviewJob(TypedDict):
    """Store a verdict on buildings."""

    task: Literal["review"]
    result: str
    verdict: str
    feature_ids: list[int]


class TuningJob(TypedDict):
    """Validate or run a fine-tuning plan."""

    task: Literal["check_tuning", "fine_tune"]
    plan: Json


class DoctorJob(TypedDict):
    """Report versions, and run the self-test."""

    task: Literal["doctor"]
    device: str


class SampleJob(TypedDict):
    """Write the synthetic pair."""

    task: Literal["sample"]
    directory: str


class LoadedEvent(TypedDict):
    """The runtime's libraries were imported."""

    event: Literal["loaded"]


class StartedEvent(TypedDict):
    """A run is about to write."""

    event: Literal["started"]
    tile_count: int
    device: str
    licence: str
    crs: str | None


class ProgressEvent(TypedDict):
    """The finished fraction of a job, and a run's new tiles."""

    event: Literal["progress"]
    fraction: float
    done_count: int
    new_tiles: list[Json]


class LineEvent(TypedDict):
    """A line for the Processing log."""

    event: Literal["line"]
    text: str


class LogEvent(TypedDict):
    """A log record."""

    event: Literal["log"]
    level: int
    text: str


class ErrorEvent(TypedDict):
    """The job failed. `code` is one of `schema.ERROR_CODES`."""

    event: Literal["error"]
    code: str
    text: str
    remedy: str | None


class ResultEvent(TypedDict):
    """The job succeeded."""

    event: Literal["result"]
    values: Json


Job = Union[
    PreviewJob,
    DescribeJob,
    CompareJob,
    AddDateJob,
    DatesJob,
    DescribeFoldersJob,
    ZonesJob,
    PermitsJob,
    ImageryJob,
    SimilarJob,
    ReviewJob,
    TuningJob,
    DoctorJob,
    SampleJob,
]
Event = Union[
    LoadedEvent, StartedEvent, ProgressEvent, LineEvent, LogEvent, ErrorEvent, ResultEvent
]
