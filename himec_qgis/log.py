"""Writes to the HIMEC tab of QGIS's Log Messages panel, from any thread."""

import html

from qgis.core import Qgis, QgsMessageLog

LOG_TAG = "HIMEC"


def log_info(message: str) -> None:
    """Log `message` at the info level."""
    _log_message(message, Qgis.MessageLevel.Info)


def log_warning(message: str) -> None:
    """Log `message` at the warning level, without a notification."""
    _log_message(message, Qgis.MessageLevel.Warning)


def _log_message(message: str, level: Qgis.MessageLevel) -> None:
    # The log viewer renders HTML, and messages contain paths and layer names.
    QgsMessageLog.logMessage(html.escape(message, quote=False), LOG_TAG, level, notifyUser=False)
