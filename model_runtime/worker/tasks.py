"""Decodes a job, and dispatches it to its handler."""

import json
import logging
import shutil
from collections.abc import Callable
from dataclasses import asdict
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import msgspec

from model_runtime.analysis.data_export import export_training_data
from model_runtime.analysis.report import write_report
from model_runtime.analysis.similarity import find_similar
from model_runtime.core.errors import InvalidJobError
from model_runtime.core.extras import require_training_modules
from model_runtime.datasets.synthetic.scene import FILE_NAMES, write_pair
from model_runtime.pipeline.diagnostics import run_diagnostics
from model_runtime.results.verdicts import review_buildings
from model_runtime.training.tasks.fine_tuning.plan import TuningPlan
from model_runtime.worker import dates_task, messages, parcel_tasks, register_task, run_tasks
from model_runtime.worker.channel import ProgressReporter, send_event
from model_runtime.worker.messages import JsonObject

logger = logging.getLogger(__name__)


def decode_job(line: bytes) -> messages.Job:
    """Parse and validate one JSON line.

    Raises:
        InvalidJobError: The line is not one of the jobs in `HANDLERS`.
    """
    try:
        # Unlike msgspec's decoder, `json` accepts the infinite bounds of nodata ranges.
        job: messages.Job = msgspec.convert(json.loads(line), reduce(or_, HANDLERS))
    except (ValueError, msgspec.ValidationError) as error:
        raise InvalidJobError(f"The job message is invalid: {error}.") from error
    return job


def run_job(job: messages.Job) -> JsonObject:
    """Run `job`, and return its result values."""
    logger.info("Running %s", type(job).__name__)
    return HANDLERS[type(job)](job)


def _write_report(job: messages.ReportJob) -> JsonObject:
    write_report(job.result, job.output, **_build_imagery_keywords(job))
    return {}


def _export_training_data(job: messages.TrainingDataJob) -> JsonObject:
    summary = export_training_data(job.result, job.output, **_build_imagery_keywords(job))
    return asdict(summary) | {"text": str(summary)}


def _build_imagery_keywords(job: messages.ImageryJob) -> JsonObject:
    keywords = job.options | {"on_progress": ProgressReporter().report_fraction}
    return keywords | run_tasks.create_raster_keywords(job)


def _check_tuning(job: messages.CheckTuningJob) -> JsonObject:
    TuningPlan(**msgspec.structs.asdict(job.plan))
    return {}


def _fine_tune_model(job: messages.FineTuneJob) -> JsonObject:
    require_training_modules()
    from model_runtime.training.tasks.fine_tuning.fine_tune import fine_tune

    plan = TuningPlan(**msgspec.structs.asdict(job.plan))
    comparison = fine_tune(plan, ProgressReporter().report_fraction)
    return asdict(comparison) | {"text": str(comparison)}


def _rank_tiles(job: messages.SimilarJob) -> JsonObject:
    matches = find_similar(job.result, job.tile_id)
    return {"ranking": [(match.tile_id, match.likeness) for match in matches]}


def _review_buildings(job: messages.ReviewJob) -> JsonObject:
    return {"count": review_buildings(job.result, job.verdict, job.feature_ids)}


def _send_diagnostics(job: messages.DoctorJob) -> JsonObject:
    for line in run_diagnostics(job.device):
        send_event(messages.LineEvent(line))
    return {}


def _write_sample(job: messages.SampleJob) -> JsonObject:
    """Write only the missing files, because the others may be open as layers."""
    directory = Path(job.directory)
    paths = [directory / name for name in FILE_NAMES]
    if not all(map(Path.exists, paths)):
        directory.mkdir(parents=True, exist_ok=True)
        staging_directory = directory.with_suffix(".partial")
        for staged_path, path in zip(write_pair(staging_directory), paths, strict=True):
            if not path.exists():
                staged_path.replace(path)
        shutil.rmtree(staging_directory)
    return {"paths": list(map(str, paths))}


HANDLERS: dict[Any, Callable[[Any], JsonObject]] = {
    messages.DescribeJob: run_tasks.describe_region,
    messages.DescribeFoldersJob: run_tasks.describe_directories,
    messages.AddDateJob: run_tasks.extend_series,
    messages.DatesJob: dates_task.read_dates,
    messages.CompareJob: register_task.compare_register,
    messages.CheckJob: run_tasks.check_run,
    messages.PreviewJob: run_tasks.preview_run,
    messages.ZonesJob: parcel_tasks.summarise_zones,
    messages.PermitsJob: parcel_tasks.check_permits,
    messages.HandOverJob: parcel_tasks.write_hand_over,
    messages.ReportJob: _write_report,
    messages.TrainingDataJob: _export_training_data,
    messages.SimilarJob: _rank_tiles,
    messages.ReviewJob: _review_buildings,
    messages.CheckTuningJob: _check_tuning,
    messages.FineTuneJob: _fine_tune_model,
    messages.DoctorJob: _send_diagnostics,
    messages.SampleJob: _write_sample,
}
"""The handler of each job class."""
