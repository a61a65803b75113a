"""Environment variables of the child processes. This module does not import QGIS."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

# With QGIS's values of these, the child would load QGIS's libraries and data instead of its own,
# and pip would install elsewhere.
QGIS_VARIABLE_PREFIXES = (
    *("PYTHON", "__PYVENV", "PROJ_", "GDAL_DATA", "GDAL_DRIVER_PATH", "GEOTIFF_CSV"),
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_", "PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT"),
)


def build_child_variables(inherited: Mapping[str, str], source_directory: Path) -> dict[str, str]:
    """Return the environment of a Python that imports `model_runtime` from `source_directory`."""
    variables = {
        name: value
        for name, value in inherited.items()
        if not name.startswith(QGIS_VARIABLE_PREFIXES)
    }
    if sys.platform == "win32" and "PATH" in variables:
        variables["PATH"] = _remove_gdal_directories(variables["PATH"])
    return variables | {
        "PYTHONPATH": str(source_directory),
        "PYTHONUTF8": "1",
        "PYTHONSAFEPATH": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }


def build_uv_variables(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which uv verifies TLS against the system's certificate store.

    `SSL_CERT_FILE` and `SSL_CERT_DIR` override that store. They are dropped if they point into
    `OSGEO4W_ROOT`, as OSGeo4W sets them, and kept if the user set them.
    """
    variables = dict(inherited, UV_SYSTEM_CERTS="1")
    if root := variables.get("OSGEO4W_ROOT"):
        for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
            if PureWindowsPath(variables.get(name, "")).is_relative_to(root):
                variables.pop(name, None)
    return variables


def _remove_gdal_directories(search_path: str) -> str:
    """Return `search_path` without the directories that contain a GDAL DLL.

    rasterio and pyogrio add such directories to the DLL search path on import. With OSGeo4W's
    `bin` there, ONNX Runtime would load its outdated msvcp140.dll and crash.
    """
    return os.pathsep.join(
        directory
        for directory in search_path.split(os.pathsep)
        # Unlike Path.glob, glob.glob does not raise for an unreachable network drive.
        if not glob.glob(f"{glob.escape(directory)}/gdal*.dll")  # noqa: PTH207
    )
