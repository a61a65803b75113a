"""A child process whose output is read line by line."""

from __future__ import annotations

import queue
import subprocess  # nosec B404
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from qgis.core import QgsFeedback, QgsProcessingException

from himec_qgis.i18n import tr

EXIT_TIMEOUT_SECONDS = 5


def raise_if_cancelled(feedback: QgsFeedback) -> None:
    """Raise QgsProcessingException if `feedback` is cancelled."""
    if feedback.isCanceled():
        raise QgsProcessingException(tr("Cancelled."))


class ChildProcess:
    """A context manager that starts `command`, and ensures that it has exited on leaving."""

    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self.exits_on_eof = False
        """Whether `__exit__` closes stdin and waits, rather than killing it at once."""
        try:
            # There is no shell, and the program is a Python that the user chose or installed.
            self._process: Any = subprocess.Popen(  # nosec B603
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                encoding="utf-8",
                errors="replace",
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            message = tr("The program {} cannot be started: {}.")
            raise QgsProcessingException(message.format(command[0], error.strerror)) from error

    def __enter__(self) -> ChildProcess:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(EXIT_TIMEOUT_SECONDS if self.exits_on_eof else 0)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def write_line(self, line: str) -> None:
        """Write `line` to the process's stdin."""
        # If the process has already exited, its output gives the cause.
        with suppress(OSError):
            print(line, file=self._process.stdin, flush=True)

    def iter_lines(self, feedback: QgsFeedback) -> Iterator[str]:
        """Yield lines of stdout and stderr, and raise on cancellation even without output."""
        lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

        def read_output() -> None:
            with self._process.stdout as stream:
                for line in stream:
                    lines.put(line.rstrip())
            lines.put(None)

        threading.Thread(target=read_output, daemon=True).start()
        while True:
            raise_if_cancelled(feedback)
            with suppress(queue.Empty):
                if (line := lines.get(timeout=0.05)) is None:
                    return
                yield line

    def succeeded(self) -> bool:
        """Wait for the process, and return whether its exit status is 0."""
        return bool(self._process.wait() == 0)
