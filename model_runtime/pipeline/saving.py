"""Runs a job into an output file, saving tiles as they are predicted."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np

from model_runtime.core.errors import InvalidOutputError, UnreadableRasterError
from model_runtime.core.io_options import OverwritePolicy
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.core.records import Record, Status
from model_runtime.core.steps import StepBlock
from model_runtime.geo.vector_files import check_output, is_geopackage
from model_runtime.pipeline.planning import FolderRun, StackRun
from model_runtime.pipeline.resuming import restore_read_settings
from model_runtime.pipeline.run import RecordType, Run
from model_runtime.pipeline.run_metadata import build_run_metadata
from model_runtime.results.output import Output
from model_runtime.results.step_writer import StepWriter
from model_runtime.results.summary import Summary, create_summary

SAVE_INTERVAL_SECONDS = 2.0
RETRY_BATCH_SIZE = 1000

logger = logging.getLogger(__name__)


def save_run(
    run: Run[RecordType],
    path: str | Path,
    *,
    overwrite: bool = False,
    resume: bool = False,
    discard_review: bool = False,
    on_progress: Callable[[int], object] = lambda finished_count: None,
    on_tile: Callable[[RecordType], object] | None = None,
) -> Summary:
    """Describe the run's tiles into a file.

    If a callback raises, the finished tiles are saved, and `resume` completes the run later.

    Args:
        run: The planned run.
        path: A .gpkg, .geojson, .fgb or .shp file.
        overwrite: Whether to replace an earlier result.
        resume: Whether to continue an earlier run, and retry its unreadable tiles.
        discard_review: Whether `overwrite` also replaces a result with a review or added fields.
        on_progress: Called with the number of finished tiles.
        on_tile: Called with each new record.

    Returns:
        The totals of the whole result.

    Raises:
        HimecError: The output cannot be written or resumed, or no tile can be read.
    """
    with open_output(run, path, OverwritePolicy(overwrite, resume, discard_review)) as output:
        try:
            if isinstance(run, FolderRun) and output.resumed_metadata:
                run.adopt_stored_pairs(output.resumed_metadata)
            run = restore_read_settings(run, output)
            metadata = build_run_metadata(run)
            crs = run.crs.to_wkt() if run.crs else None
            writer = StepWriter(output, metadata, run.settings, crs)
            is_resumed = output.resumed_metadata is not None
            _write_pending_tiles(run, writer, on_tile, on_progress, is_resumed=is_resumed)
            _retry_unreadable_tiles(run, writer, on_tile, on_progress)
        finally:
            output.disable_wal()
        summary = create_summary(output, metadata, run.stacks)
        output.commit()
    logger.info("Saved %d tiles to %s", summary.tiles, output.path)
    return summary


@contextmanager
def open_output(run: Run[Record], path: str | Path, policy: OverwritePolicy) -> Iterator[Output]:
    """Lock and yield the output of `run`. No result is written yet.

    Raises:
        HimecError: `path` is locked or unwritable, or `policy` does not allow replacing it.
    """
    path = Path(path).absolute()
    check_output(path)
    with lock_output_directory(path) as directory:
        output = Output(path, directory, policy, has_footprints=run.settings.footprints)
        _check_output_is_not_mask(run, output)
        yield output


def _check_output_is_not_mask(run: Run[Record], output: Output) -> None:
    if not isinstance(run, StackRun) or not run.mask or is_geopackage(output.path):
        return
    output_paths = [output.path.resolve()]
    if output.writes_footprints:
        output_paths.append(output.footprints_path.resolve())
    if Path(run.mask).resolve() in output_paths:
        raise InvalidOutputError(
            f"The output {run.mask} is the mask itself; choose another output."
        )


def _write_pending_tiles(
    run: Run[RecordType],
    writer: StepWriter,
    on_tile: Callable[[RecordType], object] | None,
    on_progress: Callable[[int], object],
    *,
    is_resumed: bool,
) -> None:
    tile_ids = writer.select_pending_tiles(run.tile_ids)
    finished_count = len(run) - len(tile_ids)
    # Until a tile has been read, the rasters may be invalid, so the output is left as it is.
    may_write = is_resumed
    is_complete = False
    last_save_time = time.monotonic()
    try:
        with closing(run.describe_blocks(tile_ids)) as blocks:
            for block in blocks:
                writer.check_block(block)
                is_read = block.tiles.columns["status"] != Status.UNREADABLE
                may_write = may_write or bool(is_read.any())
                finished_count = _report_and_add_block(
                    block, writer, on_tile, on_progress, finished_count
                )
                if may_write and time.monotonic() - last_save_time > SAVE_INTERVAL_SECONDS:
                    writer.flush(complete=False)
                    last_save_time = time.monotonic()
        is_complete = True
    finally:
        if may_write:
            writer.flush(complete=is_complete)
    if not may_write:
        raise UnreadableRasterError(
            f"No tile can be read: {run.stacks[0].file_names} is missing or damaged."
        )


def _report_and_add_block(
    block: StepBlock,
    writer: StepWriter,
    on_tile: Callable[[RecordType], object] | None,
    on_progress: Callable[[int], object],
    finished_count: int,
) -> int:
    """Call the callbacks for each tile. If one raises, add only the tiles reported so far.

    Returns:
        `finished_count` after the block, in which a tile of a series may have several rows.
    """
    steps = block.iter_steps()
    reported_count = 0
    try:
        for row_count in np.unique(block.tiles.tile_ids, return_counts=True)[1].tolist():
            reported_count += row_count
            finished_count += 1
            if on_tile:
                for step in islice(steps, row_count):
                    on_tile(cast(RecordType, step.record))
            on_progress(finished_count)
    finally:
        is_whole = reported_count == len(block)
        writer.add_block(block if is_whole else block.select_steps(slice(reported_count)))
    return finished_count


def _retry_unreadable_tiles(
    run: Run[RecordType],
    writer: StepWriter,
    on_tile: Callable[[RecordType], object] | None,
    on_progress: Callable[[int], object],
) -> None:
    tile_ids = sorted(writer.retry_tile_ids)
    for start in range(0, len(tile_ids), RETRY_BATCH_SIZE):
        # An earlier batch may have recovered some of these, as its neighbours.
        batch = writer.retry_tile_ids.intersection(tile_ids[start : start + RETRY_BATCH_SIZE])
        if not batch:
            continue
        logger.info("Retrying %d unreadable tiles", len(batch))
        block = run.describe_connected_tiles(sorted(batch), lambda: on_progress(len(run)))
        recovered_ids = writer.replace_unreadable_tiles(block)
        for step in block.iter_steps():
            if on_tile and step.record.tile_id in recovered_ids:
                on_tile(cast(RecordType, step.record))
