"""The handlers of the jobs that plan or save a run."""

from dataclasses import asdict

import msgspec
import numpy as np
import shapely

from model_runtime.core.records import Record
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.raster import RasterInput
from model_runtime.geo.stack import RasterStack
from model_runtime.pipeline.planning import ChangeRun, FolderRun, SceneRun
from model_runtime.pipeline.run import Run
from model_runtime.pipeline.saving import open_output, save_run
from model_runtime.pipeline.series.run import SeriesRun
from model_runtime.pipeline.series.update import add_date
from model_runtime.results.alignment import describe_sampled_alignment
from model_runtime.results.summary import describe_assumptions
from model_runtime.worker import messages
from model_runtime.worker.channel import ProgressReporter, send_event
from model_runtime.worker.messages import JsonObject

# A larger run is previewed by its outline.
MAX_PREVIEW_TILES = 2500
STREAMED_FIELDS = ("status", "caption", "kind", "p_change", "scene")


def create_raster_input(message: messages.RasterMessage) -> RasterInput:
    """Convert a job's raster."""
    return RasterInput(**msgspec.structs.asdict(message))


def create_raster_keywords(job: messages.ImageryJob) -> JsonObject:
    """Return the keywords `before` and `after` of a job's rasters, or `moved` for a series."""
    rasters = {role: create_raster_input(raster) for role, raster in job.rasters.items()}
    return rasters if rasters.keys() <= {"before", "after"} else {"moved": rasters}


def describe_region(job: messages.DescribeJob) -> JsonObject:
    """Save a run over a region, and return its summary."""
    return _save_with_events(_plan_run(job), job)


def describe_directories(job: messages.DescribeFoldersJob) -> JsonObject:
    """Save a run over two directories, and return its summary."""
    return _save_with_events(FolderRun(job.before, job.after, **job.options), job)


def extend_series(job: messages.AddDateJob) -> JsonObject:
    """Add a date to a series, and return what that changed."""
    update = add_date(
        job.result,
        create_raster_input(job.raster),
        job.date,
        moved={date: create_raster_input(raster) for date, raster in job.moved.items()},
        on_progress=ProgressReporter().report_fraction,
        **job.options,
    )
    return asdict(update) | {"text": str(update)}


def check_run(job: messages.CheckJob) -> JsonObject:
    """Raise the error, if any, that the run would raise before its first tile."""
    with open_output(_plan_run(job), job.output, job.policy):
        return {}


def preview_run(job: messages.PreviewJob) -> JsonObject:
    """Return the run's size, its grid lines as WKT, and its notes on the inputs."""
    # The CPU engine loads much faster than PyTorch.
    run = _plan_run(job, device="cpu")
    (stack,) = run.stacks
    pixel_area = stack.grid.pixel_area
    return {
        "tile_count": len(run),
        "square_km": pixel_area and len(run) * pixel_area * TILE_SIZE**2 / 1e6,
        "crs": _get_crs_wkt(run),
        "outline": frames.transform_to_map(_build_grid_lines(stack), stack.grid).wkt,
        "alignment": describe_sampled_alignment(stack) if stack.align else "",
        "assumptions": describe_assumptions(run.stacks),
        "dates": msgspec.to_builtins(run.dates) if isinstance(run, SeriesRun) else [],
    }


def _plan_run(job: messages.RegionJob, **overrides: object) -> Run[Record]:
    inputs = list(map(create_raster_input, job.rasters))
    options: JsonObject = job.options | overrides
    if job.dates is not None:
        return SeriesRun(inputs, job.dates, **options)
    return SceneRun(*inputs, **options) if len(inputs) == 1 else ChangeRun(*inputs, **options)


def _get_crs_wkt(run: Run[Record]) -> str | None:
    return run.crs.to_wkt() if run.crs else None


def _save_with_events(
    run: Run[Record], job: messages.DescribeJob | messages.DescribeFoldersJob
) -> JsonObject:
    licence = run.model.manifest.licence
    send_event(messages.StartedEvent(len(run), run.device, licence, _get_crs_wkt(run)))
    reporter = ProgressReporter()
    new_tiles: list[JsonObject] = []

    def queue_tile(tile: Record) -> None:
        if job.streams_tiles:
            values = {name: value for name, value in vars(tile).items() if name in STREAMED_FIELDS}
            new_tiles.append(values | {"wkt": tile.geometry.wkt})

    def report_progress(done_count: int) -> None:
        if reporter.is_due():
            send_event(messages.ProgressEvent(done_count / len(run), done_count, new_tiles))
            new_tiles.clear()

    summary = save_run(
        run, job.output, on_tile=queue_tile, on_progress=report_progress, **asdict(job.policy)
    )
    return asdict(summary) | {"text": str(summary), "skipped": list(map(str, summary.skipped))}


def _build_grid_lines(stack: RasterStack) -> shapely.Geometry:
    """Return the tiles' edges in grid pixels. A large run gets its outline or convex hull."""
    rows, cols = np.divmod(stack.tile_ids, stack.grid.column_count)
    # A span is one tile or, in a large run, the consecutive tiles of a row.
    starts_span = np.ones(len(rows), bool)
    if len(rows) > MAX_PREVIEW_TILES:
        starts_span[1:] = (np.diff(cols) != 1) | (np.diff(rows) != 0)
    ends_span = np.roll(starts_span, -1)
    corners = np.array(
        [cols[starts_span], rows[starts_span], cols[ends_span] + 1, rows[ends_span] + 1]
    )
    shape = shapely.multipolygons(shapely.box(*corners * TILE_SIZE))
    if starts_span.sum() > MAX_PREVIEW_TILES:
        shape = shape.convex_hull
    elif len(rows) > MAX_PREVIEW_TILES:
        shape = shapely.union_all(shape.geoms)
    return shape.boundary
