"""The version of the Microsoft Visual C++ runtime. This module does not import QGIS."""

from __future__ import annotations

import os
import struct
from pathlib import Path

# ONNX Runtime crashes on import with an older msvcp140.dll.
MIN_VERSION = (14, 40)
REDISTRIBUTABLE_URL = "https://aka.ms/vs/17/release/vc_redist.x64.exe"
# The first two fields of a DLL's VS_FIXEDFILEINFO, which its file version follows.
VERSION_INFO_HEADER = struct.pack("<II", 0xFEEF04BD, 0x10000)


def read_msvcp_version(python_directory: Path) -> tuple[int, int] | None:
    """Return (major, minor) of the msvcp140.dll that the Python in `python_directory` would load.

    Returns None if there is no such DLL, or if it has no version resource.
    """
    for directory in (python_directory, Path(os.environ["SYSTEMROOT"], "System32")):
        if (path := directory / "msvcp140.dll").is_file():
            if version_info := path.read_bytes().partition(VERSION_INFO_HEADER)[2]:
                minor, major = struct.unpack_from("<HH", version_info)
                return major, minor
            break
    return None
