"""Unpacks the plugin's zip into a QGIS profile."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import zipfile
from pathlib import Path

from tools.package import PLUGIN, ROOT, build_zip


def get_profiles_directory() -> Path:
    """Return the directory in which QGIS keeps its user profiles on this system."""
    if config_path := os.environ.get("QGIS_CUSTOM_CONFIG_PATH"):
        return Path(config_path, "profiles")
    data_directory = {
        "win32": os.environ.get("APPDATA"),
        "darwin": Path.home() / "Library" / "Application Support",
    }.get(sys.platform, os.environ.get("XDG_DATA_HOME"))
    return Path(data_directory or Path.home() / ".local" / "share", "QGIS", "QGIS3", "profiles")


def install_plugin(archive: Path, profile: Path, python: str | None = None) -> Path:
    """Replace the plugin in `profile` with the zip `archive`, and return the plugin's directory.

    `python`, if given, becomes the runtime's interpreter.
    """
    target = profile / "python" / "plugins" / PLUGIN
    if target.is_symlink():
        target.unlink()
    elif target.exists():
        shutil.rmtree(target)
    with zipfile.ZipFile(archive) as content:
        content.extractall(target.parent)
    if python:
        (target / "python_path.txt").write_text(python, encoding="utf-8")
    return target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", help="the QGIS profile's name")
    profile = get_profiles_directory() / parser.parse_args().profile
    plugin_directory = install_plugin(build_zip(ROOT / "dist"), profile, sys.executable)
    print(f"Installed {plugin_directory}")
    print("Restart QGIS, and tick HIMEC under Plugins > Manage and Install Plugins > Installed.")
