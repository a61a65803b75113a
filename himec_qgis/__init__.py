"""HIMEC for QGIS: the plugin's entry point."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qgis.gui import QgisInterface

    from himec_qgis.plugin import HimecPlugin


def classFactory(iface: QgisInterface | None) -> HimecPlugin:
    """Return the plugin. QGIS calls this, with `iface=None` under qgis_process."""
    from himec_qgis.plugin import HimecPlugin

    return HimecPlugin(iface)
