"""The job that reads the dates that rasters state, for the panel's list of images."""

from contextlib import suppress

from model_runtime.core.errors import HimecError
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.geo.acquisition_dates import parse_file_name_date
from model_runtime.pipeline.planning import open_source
from model_runtime.pipeline.series.dates import resolve_date
from model_runtime.worker import messages
from model_runtime.worker.messages import JsonObject


def read_dates(job: messages.DatesJob) -> JsonObject:
    """Return the text and the source of each raster's date, or None if it has none."""
    model = ModelDirectory(None)
    pairs = zip(job.paths, job.labels, strict=True)
    return {"dates": [_read_date(path, label, model) for path, label in pairs]}


def _read_date(path: str | None, label: str, model: ModelDirectory) -> tuple[str, str] | None:
    if path:
        # The run's preview reports why a raster is unusable.
        with suppress(HimecError):
            date = resolve_date(open_source(path, model), None)
            return date.text, date.source
    # The suffix keeps a dot in the label from being read as the start of one.
    stated = parse_file_name_date(f"{label}.layer")
    return (stated.text, "layer name") if stated else None
