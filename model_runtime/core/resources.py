"""Locates the bundled models, styles and patterns."""

import re
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the resources inside the package; a checkout and the plugin, beside it.
RESOURCES = (_PACKAGE if (_PACKAGE / "resources").is_dir() else _PACKAGE.parent) / "resources"


def load_pattern(name: str) -> re.Pattern[str]:
    """Compile `resources/patterns/NAME.txt`, which the plugin and the runtime share."""
    text = (RESOURCES / "patterns" / f"{name}.txt").read_text(encoding="utf-8")
    return re.compile(text, re.IGNORECASE | re.VERBOSE | re.DOTALL)
