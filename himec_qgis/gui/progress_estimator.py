"""Estimates a run's throughput and remaining time."""

from __future__ import annotations

import time
from collections import deque

from qgis.PyQt.QtCore import QLocale

from himec_qgis.i18n import tr

# Reports come five times a second, so the rate is that of the last twenty seconds.
MAX_SAMPLE_COUNT = 100


class ProgressEstimator:
    """Computes the rate over a sliding window of progress events."""

    def __init__(self, tile_count: int, device: str) -> None:
        self._tile_count, self._device = tile_count, device.upper()
        self._samples: deque[tuple[float, int]] = deque(maxlen=MAX_SAMPLE_COUNT)

    def update(self, done_count: int) -> str:
        """Record that `done_count` tiles are complete, and return the status text."""
        self._samples.append((time.monotonic(), done_count))
        (start_time, start_count), (now, _) = self._samples[0], self._samples[-1]
        counts = (QLocale().toString(count) for count in (done_count, self._tile_count))
        text = tr("{} of {} tiles, on {}").format(*counts, self._device)
        if now - start_time < 1 or done_count == start_count:
            return text
        rate = (done_count - start_count) / (now - start_time)
        estimate = tr("{:.0f} a second, {} left").format(
            rate, _format_duration((self._tile_count - done_count) / rate)
        )
        return f"{text}\n{estimate}"


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return tr("{:.0f} s").format(seconds)
    hours, minutes = divmod(round(seconds / 60), 60)
    return tr("{} h {} min").format(hours, minutes) if hours else tr("{} min").format(minutes)
