"""For scripts that `qgis --code` runs."""

from __future__ import annotations

import os
import time
import traceback
from typing import Any, Callable

import qgis.utils
from qgis.PyQt.QtCore import QEventLoop, QTimer

from himec_qgis import classFactory
from himec_qgis.gui.panel import Panel

TIMEOUT_SECONDS = 600


def wait_until(condition: Callable[[], Any]) -> None:
    """Run the event loop until `condition()` is true, or raise after `TIMEOUT_SECONDS`."""
    loop, timer, deadline = QEventLoop(), QTimer(), time.monotonic() + TIMEOUT_SECONDS
    timer.timeout.connect(
        lambda: loop.quit() if condition() or time.monotonic() > deadline else None
    )
    timer.start(5)
    loop.exec()
    timer.stop()
    if not condition():
        raise TimeoutError


def drive_panel(script: Callable[[Panel], None]) -> None:
    """Once QGIS is up, open the checkout's panel, hand it to `script`, and end QGIS."""

    def run() -> None:
        status = 1
        try:
            qgis.utils.iface.mainWindow().resize(1400, 860)
            plugin = classFactory(qgis.utils.iface)
            plugin.initGui()
            script(plugin.show_panel())
            status = 0
        finally:
            os.write(2, traceback.format_exc().encode() * status)
            os._exit(status)

    QTimer.singleShot(0, run)
