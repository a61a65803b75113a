"""Sends events to the plugin, and detects cancellation."""

import json
import logging
import os
import sys
import threading
import time

from msgspec.structs import asdict

from model_runtime.worker.messages import Event, LogEvent, ProgressEvent

REPORT_INTERVAL_SECONDS = 0.2
_output_lock = threading.Lock()


class CancelledError(Exception):
    """The plugin closed the worker's standard input."""


def send_event(event: Event) -> None:
    """Write `event` to standard output as one JSON line. Any thread may call this."""
    # Unlike msgspec's encoder, `json` accepts NumPy floats and surrogates in paths.
    line = json.dumps({"event": event.__struct_config__.tag} | asdict(event))
    with _output_lock:
        print(line, flush=True)


class EventLogHandler(logging.Handler):
    """Sends log records to the plugin."""

    def emit(self, record: logging.LogRecord) -> None:
        """Send `record` as a `LogEvent`."""
        try:
            send_event(LogEvent(record.levelno, self.format(record)))
        except OSError:
            # QGIS has exited, and the run must still save its finished tiles.
            self.handleError(record)


class ProgressReporter:
    """Throttles progress events. Standard input closes on Cancel, and when QGIS exits."""

    def __init__(self) -> None:
        self._watcher = threading.Thread(target=os.read, args=(sys.stdin.fileno(), 1), daemon=True)
        self._last_report_time = 0.0

    def is_due(self) -> bool:
        """Return whether the report interval has elapsed.

        Raises:
            CancelledError: The job was cancelled.
        """
        if self._watcher.ident is None:
            # Started late: on Windows, a blocked read of standard input hangs later imports.
            self._watcher.start()
        if not self._watcher.is_alive():
            raise CancelledError
        if time.monotonic() - self._last_report_time < REPORT_INTERVAL_SECONDS:
            return False
        self._last_report_time = time.monotonic()
        return True

    def report_fraction(self, fraction: float) -> None:
        """Send a `ProgressEvent` if one is due."""
        if self.is_due():
            send_event(ProgressEvent(fraction))
