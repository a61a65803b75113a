"""Adds a date to a stored series.

Two ordinary, resumable runs write beside the result. The first compares the new raster with the
adjacent date. The second describes, on all dates, the tiles that the new date may affect. One
transaction then merges them into the result.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import shapely

from model_runtime.core.errors import ResumeMismatchError, UnreadableRasterError
from model_runtime.core.formatting import format_count
from model_runtime.core.io_options import Region
from model_runtime.core.options import Settings
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.core.records import Revision, Status
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo import frames, geopackage
from model_runtime.geo.grid import Grid
from model_runtime.geo.proj_database import require_proj_database
from model_runtime.geo.shapes import Shapes
from model_runtime.geo.stack import RasterStack
from model_runtime.pipeline.layout import TileIds
from model_runtime.pipeline.planning import Source
from model_runtime.pipeline.run_metadata import hash_tile_ids
from model_runtime.pipeline.saving import save_run
from model_runtime.pipeline.series.dates import GivenDate
from model_runtime.pipeline.series.run import DatedRun
from model_runtime.pipeline.series.stored import SeriesExtension
from model_runtime.results.edit_log import read_edit_log
from model_runtime.results.layer import ResultLayer
from model_runtime.results.metadata import RunMetadata
from model_runtime.results.schema import (
    DATE_FIELDS,
    FOOTPRINTS,
    OFFSET_FIELDS,
    REVIEW_FIELD,
    REVISION_FIELD,
    TILES,
)
from model_runtime.results.series_matching import Row
from model_runtime.results.series_merge import RevisedEvent, merge_series
from model_runtime.results.verdicts import UNDECIDED, review_buildings

MIN_SCREENED_COVERAGE = 0.95
"""A comparison that sees less of a tile does not show that the tile is unchanged."""
BORDER_MARGIN_PIXELS = 2
SCREENING_FRACTION = 0.6
"""The part of the reported progress that the first run takes."""
MAX_LISTED_EVENTS = 50


@dataclass(frozen=True)
class SeriesUpdate:
    """What an added date changed.

    Attributes:
        output: The series.
        date: The added date, as ISO text.
        tiles: The number of tiles that the new raster reaches.
        described: How many of those were described on all dates.
        revised_rows: The number of rows of `tiles` that are new, revised or withdrawn.
        new: The number of new footprints.
        revised: The number of footprints with another interval.
        withdrawn: The number of footprints that are no longer found.
        events: All those footprints.
    """

    output: str
    date: str
    tiles: int
    described: int
    revised_rows: int
    new: int
    revised: int
    withdrawn: int
    events: list[RevisedEvent]

    def __str__(self) -> str:
        """Return the update as the command prints it."""
        lines = [
            f"Added {self.date} to {format_count(self.tiles, 'tile')} ({self.described} described "
            f"again, {format_count(self.revised_rows, 'row')} new or revised): {self.output}",
            f"Buildings: {self.new} new, {self.revised} revised, {self.withdrawn} withdrawn",
            *map(str, self.events[:MAX_LISTED_EVENTS]),
        ]
        if len(self.events) > MAX_LISTED_EVENTS:
            lines.append("The field 'revision' marks the others.")
        return "\n".join(lines)


def add_date(
    result: str | Path,
    raster: Source,
    date: GivenDate = None,
    *,
    moved: Mapping[str, Source] | None = None,
    on_progress: Callable[[float], object] = lambda fraction: None,
    **keywords: object,
) -> SeriesUpdate:
    """Extend a stored series by a date that is later than, earlier than or between its own.

    The result changes only at the end. The same call continues an interrupted one.

    Args:
        result: A GeoPackage of a finished series. Its grid, region, settings and review stay.
        raster: A source that GDAL opens, or a directory of sheets.
        date: A date or "YYYY-MM-DD". By default, the one in the raster's metadata or file name.
        moved: The stored rasters that have moved or are addresses, by their ISO date.
        on_progress: Called with the finished fraction. It may raise to cancel.
        **keywords: `device`, `model`, `scene_model`, `threads`, `scheduler` and `max_tiles`.

    Raises:
        SeriesDateError: The date is missing, invalid, or one of the series.
        UnreadableRasterError: A tile that the series has cannot be read now.
        HimecError: The result is no finished series, or an input does not fit it.
    """
    require_proj_database()
    path = Path(result).absolute()
    ResultLayer(path, TILES).require_metadata()
    with lock_output_directory(path):
        plan = SeriesExtension(path, raster, date, moved or {}, keywords)
        directory = path.with_name(f"{path.name}.add-date")
        directory.mkdir(exist_ok=True)
        screening_path, described_path = directory / "screening.gpkg", directory / "described.gpkg"

        settings = replace(plan.settings, footprints=True, was_now=False, scene_model=None)
        stack = plan.create_screening_stack()
        _save_stack(
            stack, settings, plan, screening_path, lambda x: on_progress(SCREENING_FRACTION * x)
        )
        tile_ids, unchanged_rows = _select_affected_tiles(plan, screening_path)

        def report_progress(fraction: float) -> None:
            on_progress(SCREENING_FRACTION + (1 - SCREENING_FRACTION) * fraction)

        stack = replace(plan.stack, tile_ids=tile_ids)
        _save_stack(stack, plan.settings, plan, described_path, report_progress)
        _check_readable(plan, described_path)
        metadata = _extend_metadata(plan, ResultLayer(described_path, TILES).require_metadata())
        events, revised_rows = merge_series(path, described_path, unchanged_rows, metadata)
        shutil.rmtree(directory, ignore_errors=True)
    if plan.settings.footprints and _needs_recount(path):
        review_buildings(path, UNDECIDED, [])
    counts = Counter(event.revision for event in events)
    return SeriesUpdate(
        output=str(path),
        date=plan.stack.dates[plan.new_index].role,
        tiles=len(plan.covered_ids),
        described=len(tile_ids),
        revised_rows=revised_rows,
        new=counts[Revision.NEW],
        revised=counts[Revision.REVISED],
        withdrawn=counts[Revision.WITHDRAWN],
        events=events,
    )


def _needs_recount(path: Path) -> bool:
    """Return whether the series has verdicts, edits or withdrawn rows, which alter its counts."""
    layers = (ResultLayer(path, name) for name in (TILES, FOOTPRINTS))
    has_verdicts = any(REVIEW_FIELD in layer.read_field_names() for layer in layers)
    withdrawn_ids = ResultLayer(path, TILES).read_feature_ids(
        f"{REVISION_FIELD} = '{Revision.WITHDRAWN}'"
    )
    return has_verdicts or bool(len(withdrawn_ids) or read_edit_log(path, FOOTPRINTS))


def _save_stack(
    stack: RasterStack,
    settings: Settings,
    plan: SeriesExtension,
    path: Path,
    on_progress: Callable[[float], object],
) -> None:
    """Run `stack` into `path`, continuing what an earlier attempt of the same job left there."""
    run = DatedRun(stack, Region(), settings, plan.model)

    def report_progress(finished_count: int) -> None:
        on_progress(finished_count / len(run))

    try:
        save_run(run, path, resume=True, on_progress=report_progress)
    except ResumeMismatchError:
        geopackage.remove_database(path)
        save_run(run, path, on_progress=report_progress)


def _select_affected_tiles(
    plan: SeriesExtension, screening_path: Path
) -> tuple[TileIds, list[Row]]:
    """Return the tiles to describe on all dates, and the screening's rows of the others."""
    layer = ResultLayer(screening_path, TILES)
    names = sorted(layer.read_field_names() & {"tile_id", *DATE_FIELDS, *OFFSET_FIELDS})
    columns = layer.read(columns=[*names, "changed", "coverage"], read_geometry=False).columns
    tile_ids = columns["tile_id"].data
    is_affected = columns["changed"].filled(True) | (columns["coverage"] < MIN_SCREENED_COVERAGE)
    outlines = shapely.from_wkb(ResultLayer(screening_path, FOOTPRINTS).read().geometries)
    is_affected |= np.isin(tile_ids, _find_touched_tiles(outlines, plan.stack.grid))
    is_affected |= np.isin(tile_ids, plan.find_open_tiles())
    # A run needs a tile, and it yields the metadata of all dates.
    is_affected[0] |= not is_affected.any()
    for name in DATE_FIELDS:
        columns[name] = np.ma.array(columns[name].data.astype(str))
    values = zip(*(columns[name][~is_affected].tolist() for name in names), strict=True)
    return np.sort(tile_ids[is_affected]), [dict(zip(names, row, strict=True)) for row in values]


def _find_touched_tiles(outlines: Shapes, grid: Grid) -> list[int]:
    """Return the tiles that the bounds of `outlines`, in the grid's CRS, reach or adjoin."""
    tile_ids = []
    for outline in outlines:
        points = frames.apply_affine(~grid.transform, shapely.get_coordinates(outline))
        bounds = (
            points.min(axis=0) - BORDER_MARGIN_PIXELS,
            points.max(axis=0) + BORDER_MARGIN_PIXELS,
        )
        last_tile = (grid.column_count - 1, grid.row_count - 1)
        (left, top), (right, bottom) = (
            np.floor_divide(bounds, TILE_SIZE).clip(0, last_tile).astype(int)
        )
        for row in range(top, bottom + 1):
            tile_ids += [row * grid.column_count + col for col in range(left, right + 1)]
    return tile_ids


def _check_readable(plan: SeriesExtension, described_path: Path) -> None:
    layer = ResultLayer(described_path, TILES)
    is_unreadable = layer.read_column("status").data == Status.UNREADABLE
    unreadable_ids = layer.read_column("tile_id").data[is_unreadable]
    if len(lost_ids := np.intersect1d(unreadable_ids, plan.find_readable_tiles())):
        raise UnreadableRasterError(
            f"{format_count(len(lost_ids), 'tile')} of the series cannot be read, first tile "
            f"{lost_ids[0]}: {plan.stack.file_names} is damaged. The series is unchanged; check "
            "the rasters, and add the date again."
        )


def _extend_metadata(plan: SeriesExtension, described: RunMetadata) -> RunMetadata:
    tile_ids = plan.stack.tile_ids
    job = msgspec.structs.replace(
        described.job, tiles=len(tile_ids), region_sha256=hash_tile_ids(tile_ids)
    )
    return msgspec.structs.replace(described, job=job, settings=plan.metadata.settings)
