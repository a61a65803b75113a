"""Run by `qgis --code`: times the panel, and the longest stall of the window."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qgis.core import QgsProject, QgsRasterLayer
from qgis.PyQt.QtCore import Qt, QTimer

from himec_qgis.gui.panel import REVIEW, Panel
from himec_qgis.gui.review_list import COLUMNS
from himec_qgis.layers.results import add_to_project
from tools.in_desktop import drive_panel, wait_until

JOB = json.loads(os.environ["HIMEC_BENCHMARK"])
DIRECTORY = Path(JOB["directory"])


def run_event_loop(seconds: float) -> None:
    """Process events for `seconds`."""
    end = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > end)


@contextmanager
def measure_stalls(label: str) -> Iterator[None]:
    """Print the longest gap between the ticks of a 1 ms timer during the block."""
    timestamps, timer = [time.perf_counter()], QTimer()
    timer.timeout.connect(lambda: timestamps.append(time.perf_counter()))
    timer.start(1)
    yield
    run_event_loop(0.5)
    timer.stop()
    longest = max(later - earlier for earlier, later in zip(timestamps, timestamps[1:]))
    print(f"Longest stall {label}: {1000 * longest:.0f} ms", flush=True)


def time_describing(panel: Panel) -> None:
    """Print the latency and the duration of a run from the panel."""
    page, project = panel.describe, QgsProject.instance()
    for picker, path in zip((page.form.before, page.form.after), JOB["pair"]):
        picker.setLayer(project.addMapLayer(QgsRasterLayer(path, Path(path).stem)))
    page.form.output.setFilePath(str(DIRECTORY / "panel.gpkg"))
    wait_until(lambda: page.preview.text.text().startswith("Tiles"))
    run_event_loop(3)
    with measure_stalls("during a run"):
        start = time.perf_counter()
        page.run_button.click()
        wait_until(
            lambda: any(layer.featureCount() for layer in project.mapLayersByName("Describing…"))
        )
        print(f"First tiles after the click: {time.perf_counter() - start:.2f} s")
        wait_until(page.run_button.isEnabled)
        ratio = (time.perf_counter() - start) / JOB["command_seconds"]
        print(f"The panel: {ratio:.2f} times as long as the command")


def time_reviewing(panel: Panel) -> None:
    """Print the stalls in loading, filtering and reviewing a large result."""
    page = panel.review
    page.results.setLayer(
        add_to_project(
            str(DIRECTORY / "county.gpkg"), f"{DIRECTORY / 'county.gpkg'}|layername=footprints"
        )
    )
    run_event_loop(3)
    with measure_stalls("while the review opens"):
        start = time.perf_counter()
        panel.tabs.setCurrentIndex(REVIEW)
        wait_until(lambda: page.model.visible_items)
        print(f"The list is ready after {time.perf_counter() - start:.1f} s")
    with measure_stalls("in sorting and searching"):
        for column in range(len(COLUMNS)):
            page.list.sortByColumn(column, Qt.SortOrder.AscendingOrder)
            run_event_loop(0.1)
        for text in ("h", "houses", "houses road", ""):
            page.search.setText(text)
            run_event_loop(0.1)
    page.list.selectRow(0)
    run_event_loop(1)
    with measure_stalls("in deciding"):
        for _ in range(20):
            page.accept_button.click()
            run_event_loop(0.3)


MEASUREMENTS = {"time_describing": time_describing, "time_reviewing": time_reviewing}
drive_panel(MEASUREMENTS[JOB["measurement"]])
