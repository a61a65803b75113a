"""The handler of the job that compares an image with a register."""

from dataclasses import asdict

from model_runtime.pipeline.register.run import RegisterRun
from model_runtime.pipeline.register.source import RegisterInput
from model_runtime.worker.channel import ProgressReporter
from model_runtime.worker.messages import CompareJob, JsonObject
from model_runtime.worker.run_tasks import create_raster_input


def compare_register(job: CompareJob) -> JsonObject:
    """Save a comparison and return its summary, or with `job.is_dry_run` only validate it."""
    (raster,) = map(create_raster_input, job.rasters)
    register = RegisterInput(job.register, name=job.register_name)
    run = RegisterRun(raster, register, **job.options)
    report_fraction = ProgressReporter().report_fraction
    if job.is_dry_run:
        with run.prepare_output(job.output, job.policy, report_fraction):
            return {}
    summary = run.save(job.output, job.policy, report_fraction)
    return asdict(summary) | {"text": str(summary)}
