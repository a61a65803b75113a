"""Reads one job from the first line of standard input, and writes events to standard output."""

import gc
import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from model_runtime.core.error_translation import translate_errors
from model_runtime.core.errors import HimecError, InternalError, NeedsOptionError
from model_runtime.core.logs import redact_credentials, route_logs
from model_runtime.worker.channel import CancelledError, EventLogHandler, send_event
from model_runtime.worker.messages import ErrorEvent, LoadedEvent, ResultEvent
from model_runtime.worker.tasks import decode_job, run_job

# `__name__` is "__main__", which `route_logs` does not route.
logger = logging.getLogger("model_runtime.worker")


@contextmanager
def _wrap_unexpected_errors() -> Iterator[None]:
    """Log an exception that has no code, with its traceback, and raise it as `InternalError`."""
    try:
        with translate_errors():
            yield
    except (CancelledError, HimecError):
        raise
    except Exception as error:
        logger.exception("The job raised an unexpected exception")
        cause = redact_credentials(f"{type(error).__name__}: {error}").splitlines()[0]
        raise InternalError(
            f"The runtime failed unexpectedly ({cause}); the HIMEC log has the traceback."
        ) from error


def main() -> int:
    """Run the job, and return the exit status."""
    # Otherwise each full collection, and the exit, would traverse all imported modules.
    gc.freeze()
    send_event(LoadedEvent())
    job = None
    try:
        with route_logs(EventLogHandler(), logging.INFO), _wrap_unexpected_errors():
            job = decode_job(sys.stdin.buffer.readline())
            send_event(ResultEvent(run_job(job)))
    except CancelledError:
        pass
    except HimecError as error:
        remedy = error.remedy if isinstance(error, NeedsOptionError) else None
        send_event(ErrorEvent(error.code, str(error), remedy))
    else:
        return 0
    finally:
        # The plugin removes its staged files too, unless QGIS has crashed.
        if job and job.scratch_directory:
            shutil.rmtree(job.scratch_directory, ignore_errors=True)
    return 1


sys.exit(main())
