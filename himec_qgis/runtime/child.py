"""Runs one job in a child process, and relays its events to Processing and the message log."""

from __future__ import annotations

import json
import logging
import os
from pathlib import Path

from qgis.core import QgsProcessingException, QgsProcessingFeedback
from qgis.PyQt.QtCore import pyqtSignal

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.log import log_info, log_warning
from himec_qgis.runtime.interpreter import build_child_environment
from himec_qgis.runtime.messages import Event, Job
from himec_qgis.runtime.network import get_gdal_proxy_variables
from himec_qgis.runtime.process import ChildProcess

EVENT_PREFIX = '{"event":'


class EventFeedback(QgsProcessingFeedback):
    """A feedback that receives every `Event` of the worker, with the tiles as they finish."""

    event_received = pyqtSignal(object)


def run_job(
    python: str, job: Job, feedback: QgsProcessingFeedback, scratch_directory: Path | None = None
) -> Json:
    """Run `job` in a worker process, and return its result values.

    Args:
        python: The runtime's interpreter.
        job: The job message.
        feedback: Receives progress, and cancels the job.
        scratch_directory: A directory that the worker removes at its end, even if QGIS crashes.

    Raises:
        QgsProcessingException: The job failed or was cancelled. The process has then exited.
    """
    wants_events = isinstance(feedback, EventFeedback)
    scratch_path = str(scratch_directory) if scratch_directory else None
    message = {**job, "streams_tiles": wants_events, "scratch_directory": scratch_path}
    last_line = tr("it gave no reason")
    failure = tr("The Python {0} cannot run HIMEC ({1}); install or repair the runtime.")
    variables = build_child_environment(os.environ) | get_gdal_proxy_variables()
    with ChildProcess([python, "-m", "model_runtime.worker"], variables) as child:
        child.write_line(json.dumps(message))
        for line in child.iter_lines(feedback):
            if not line.startswith(EVENT_PREFIX):
                feedback.pushConsoleInfo(line)
                last_line = line.strip() or last_line
                continue
            event: Event = json.loads(line)
            failure = tr("The runtime stopped unexpectedly ({1}).")
            # A worker that has begun to write needs time to save its finished tiles.
            child.exits_on_eof |= event["event"] in ("started", "progress", "result", "error")
            if wants_events:
                feedback.event_received.emit(event)
            if event["event"] == "result":
                return event["values"]
            _relay_event(event, feedback)
    raise QgsProcessingException(failure.format(python, last_line))


def _relay_event(event: Event, feedback: QgsProcessingFeedback) -> None:
    if event["event"] == "started":
        feedback.pushInfo(tr("Model licence: {licence}").format_map(event))
        feedback.setProgressText(
            tr("Tiles to describe on {device}: {tile_count}").format_map(event)
        )
    elif event["event"] == "progress":
        feedback.setProgress(100 * event["fraction"])
    elif event["event"] == "line":
        feedback.pushInfo(event["text"])
    elif event["event"] == "log":
        log_message = log_warning if event["level"] >= logging.WARNING else log_info
        log_message(event["text"])
    elif event["event"] == "error":
        log_info(f"The job failed with the error code {event['code']}.")
        if event["remedy"]:
            raise QgsProcessingException(f"{event['text']}; {_get_remedy_text(event['remedy'])}.")
        raise QgsProcessingException(event["text"])


def _get_remedy_text(remedy: str) -> str:
    return {
        "overwrite": tr("choose another output, or tick Overwrite"),
        "resume": tr("finish it with Resume, or tick Overwrite"),
        "discard_review": tr("choose another output, or tick Discard the review"),
        "max_tiles": tr("describe a smaller region, or raise the limit under Advanced"),
        "bands": tr("choose them in the layer's Symbology, or in the toolbox's dialog"),
        "rasters": tr("add it to the project, or choose it under Advanced in the toolbox"),
        "allow_reversed_dates": tr("swap them, or tick Allow reversed dates under Advanced"),
    }[remedy]
