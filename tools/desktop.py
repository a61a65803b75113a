"""Starts the QGIS desktop in a new profile, and has it run a script."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from tools import with_qgis

# A new profile would otherwise fetch fonts, news and version numbers. The news feed's key has the
# prefix NewsFeed only in older releases.
OFFLINE_SETTINGS = r"""
[fonts]
downloadMissingFonts=false
[qgis]
checkVersion=false
[core]
NewsFeed\httpsfeedqgisorg\disabled=true
httpsfeedqgisorg\disabled=true
[plugin-manager]
automatically-check-for-updates=false
"""
EXEC_SCRIPT = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"


def create_profile(directory: Path) -> Path:
    """Create an offline default profile in a `QGIS_CUSTOM_CONFIG_PATH`, and return it."""
    profile = directory / "profiles" / "default"
    (profile / "QGIS").mkdir(parents=True)
    (profile / "QGIS" / "QGIS3.ini").write_text(OFFLINE_SETTINGS)
    return profile


def run_in_desktop(script: Path, **variables: str) -> int:
    """Run `script` with the extra environment `variables`, and return QGIS's exit status."""
    with tempfile.TemporaryDirectory() as directory:
        create_profile(Path(directory))
        # The desktop requires DISPLAY even offscreen.
        desktop_variables = {
            "QGIS_CUSTOM_CONFIG_PATH": directory,
            "DISPLAY": os.environ.get("DISPLAY", "none"),
        }
        return with_qgis.run_python(
            with_qgis.require_qgis(),
            ["-c", EXEC_SCRIPT, "qgis", "--nologo", "--noversioncheck", "--code", script],
            **desktop_variables,
            **variables,
        )
