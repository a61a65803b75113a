"""The files that ship with the plugin."""

import re
from pathlib import Path

from qgis.PyQt.QtGui import QIcon

PLUGIN_DIRECTORY = Path(__file__).resolve().parent
# In the zip, `model_runtime` and `resources` are inside the plugin; in a checkout, beside it.
SOURCE_DIRECTORY = (
    PLUGIN_DIRECTORY if (PLUGIN_DIRECTORY / "resources").is_dir() else PLUGIN_DIRECTORY.parent
)
RESOURCES = SOURCE_DIRECTORY / "resources"


def load_icon(name: str = "himec") -> QIcon:
    """Return the icon `resources/icons/{name}.svg`."""
    return QIcon(str(RESOURCES / "icons" / f"{name}.svg"))


def load_pattern(name: str) -> re.Pattern[str]:
    """Compile `resources/patterns/{name}.txt`, a regular expression shared with the runtime."""
    text = (RESOURCES / "patterns" / f"{name}.txt").read_text(encoding="utf-8")
    return re.compile(text, re.IGNORECASE | re.VERBOSE | re.DOTALL)
