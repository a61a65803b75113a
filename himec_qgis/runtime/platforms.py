"""Where each system keeps a Python. `sys.executable` is QGIS itself on Windows and macOS."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from himec_qgis.runtime.venv_setup import PythonInfo

VERSIONS = ("3.13", "3.12", "3.11", "3.14")
STANDALONE_VERSION = "3.12"
# The oldest macOS for which ONNX Runtime has wheels.
MIN_MACOS_VERSION = 13


class Mac(NamedTuple):
    macos_version: int
    is_apple_silicon: bool

    @property
    def has_current_wheels(self) -> bool:
        """Whether PyTorch 2.13, and ONNX Runtime for Python 3.14, have wheels for this Mac."""
        return self.is_apple_silicon and self.macos_version >= 14


def detect_mac() -> Mac | None:
    """Return this Mac's properties, or None on another system."""
    if sys.platform == "darwin":
        return parse_darwin_kernel(os.uname().release, os.uname().version)
    return None


def parse_darwin_kernel(release: str, version: str) -> Mac:
    """Return the Mac that `uname` describes.

    The kernel is used because an older Intel build of QGIS is told that macOS is 10.16, and under
    Rosetta that the machine is x86_64.
    """
    darwin_version = int(release.partition(".")[0])
    # Darwin 20 to 24 are macOS 11 to 15, and Darwin 25 is macOS 26.
    return Mac(darwin_version + (1 if darwin_version >= 25 else -9), "ARM64" in version)


def has_wheels(python: PythonInfo, mac: Mac | None, *, needs_torch: bool) -> bool:
    """Return whether the runtime's packages have wheels for `python`."""
    if mac and not (mac.has_current_wheels and python.machine == "arm64"):
        return python.version in VERSIONS and python.version != "3.14" and not needs_torch
    return python.version in VERSIONS


def get_standalone_request(mac: Mac | None) -> str:
    """Return the Python to request from uv. Under Rosetta, uv would default to x86_64."""
    if mac and mac.is_apple_silicon:
        return f"cpython-{STANDALONE_VERSION}-macos-aarch64-none"
    return STANDALONE_VERSION


def qgis_pythons(platform: str, prefix: str, executable: str) -> list[PurePath]:
    """Return the places where QGIS's own interpreter may be."""
    if platform == "win32":
        return [PureWindowsPath(prefix, "python.exe")]
    if platform == "darwin":
        folder = PurePosixPath(executable).parent
        return [folder / "python", folder / "bin" / "python3"]
    return [PurePosixPath(prefix, "bin", "python3")]


def base_pythons(platform: str, prefix: str, executable: str) -> list[PurePath]:
    """Return the interpreters that an environment might rest on, the best first."""
    if platform == "darwin":
        # QGIS's own is signed, and refuses pip's modules. Apple's asks to install Xcode's tools.
        folders = ("/opt/homebrew/bin", "/usr/local/bin")
        return [PurePosixPath(folder, f"python{each}") for each in VERSIONS for folder in folders]
    own = qgis_pythons(platform, prefix, executable)
    if platform == "win32":
        # The "python" on the PATH is often a stub that opens the Microsoft Store.
        return own
    found = filter(None, (shutil.which(f"python{each}") for each in VERSIONS))
    return [*own, *map(PurePosixPath, found)]


def standalone_pattern(platform: str) -> str:
    """Return the glob of the interpreter in the folder that uv installs into."""
    return "cpython-3.*.*/" + ("python.exe" if platform == "win32" else "bin/python3")


def has_nvidia_card() -> bool:
    return bool(shutil.which("nvidia-smi"))
