"""Installs Wine and its prefix, with nothing but the standard library."""

from __future__ import annotations

import os
import shutil
import subprocess

from tools import with_qgis

CACHE_DIRECTORY = with_qgis.TOOLS / "windows"
WINE_PREFIX = CACHE_DIRECTORY / "prefix"
WINE_VARIABLES = {
    "WINEPREFIX": str(WINE_PREFIX),
    "WINEDEBUG": "-all",
    # No Mono, Gecko or desktop menu entries. Microsoft's C and C++ runtimes replace Wine's, whose
    # ucrtbase is incomplete and whose msvcp140 crashes with Microsoft's ucrtbase.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=;"
    "ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b",
    # Wine decodes file names with the locale's encoding.
    "LC_ALL": "C.UTF-8",
}


def can_test_windows() -> bool:
    """Return whether Wine and conda-forge's Windows Python are present or can be installed."""
    has_wine = shutil.which("wine") or shutil.which("apt-get")
    return bool(has_wine and with_qgis.find_conda_manager())


def install_wine() -> None:
    """Install Wine with apt-get unless it is on `PATH`, and create a Windows 10 prefix."""
    if not shutil.which("wine"):
        for command in with_qgis.build_apt_commands("wine", "wine64"):
            subprocess.run(command, check=True)
    stamp_path = WINE_PREFIX / "configured"
    if not stamp_path.exists():
        WINE_PREFIX.mkdir(parents=True, exist_ok=True)
        command = ["wine", "winecfg", "-v", "win10"]
        subprocess.run(command, env=os.environ | WINE_VARIABLES, check=True)
        stamp_path.touch()
