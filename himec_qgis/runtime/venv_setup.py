"""Creates the virtual environment and installs its packages. This module does not import QGIS."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple, Protocol, TypeVar

AnyPath = TypeVar("AnyPath", bound=PurePath)
PIP_OPTIONS = (
    *("--no-input", "--disable-pip-version-check", "--no-user"),
    *("--only-binary=:all:", "--progress-bar=off"),
)
# Prints, for example, "3.12 x86_64" if the Python is 64-bit and has the modules the runtime needs.
PROBE_SCRIPT = (
    "import ctypes, platform, sqlite3, ssl, sys; "
    "sys.maxsize > 2**32 or sys.exit(1); "
    "print('%d.%d' % sys.version_info[:2], platform.machine())"
)
DLL_DIRECTORY_NAME = "dlls"


class CommandRunner(Protocol):
    """Runs the commands of an install."""

    def run_command(self, command: Sequence[object]) -> None:
        """Run `command`, and raise if its exit status is not 0."""

    def capture_output(self, command: Sequence[object]) -> list[str] | None:
        """Return the output lines of `command`, or None if its exit status is not 0."""


class PythonInfo(NamedTuple):
    """The output of `PROBE_SCRIPT`."""

    version: str
    """Major and minor, such as "3.12"."""
    machine: str


def get_venv_python(venv_directory: AnyPath, platform: str = sys.platform) -> AnyPath:
    """Return the interpreter's path in a virtual environment on `platform`."""
    return venv_directory / ("Scripts/python.exe" if platform == "win32" else "bin/python")


def create_venv(
    runner: CommandRunner, base_python: Path, venv_directory: Path
) -> PythonInfo | None:
    """Create an empty virtual environment, replacing the content of `venv_directory`.

    Returns:
        What `PROBE_SCRIPT` reports inside the environment, or None if it fails there. The base
        Python is not probed, since its `sitecustomize` may add DLL directories that a virtual
        environment does not get.
    """
    command = [base_python, "-m", "venv", "--clear", "--without-pip", venv_directory]
    if runner.capture_output(command) is None:
        return None
    _copy_osgeo4w_sqlite(base_python, venv_directory)
    output = runner.capture_output([get_venv_python(venv_directory), "-I", "-c", PROBE_SCRIPT])
    if not output:
        return None
    version, _, machine = output[-1].partition(" ")
    return PythonInfo(version, machine)


def install_packages(
    runner: CommandRunner,
    venv_directory: Path,
    pip_arguments: Sequence[object],
    get_pip_wheel: Callable[[], Path],
) -> None:
    """Run `pip install` in a virtual environment.

    Args:
        runner: Runs the commands.
        venv_directory: The environment.
        pip_arguments: The requirements and index options.
        get_pip_wheel: Returns a wheel of pip. It is called only if the Python lacks ensurepip.
    """
    python = get_venv_python(venv_directory)
    # Debian and Ubuntu ship Python without ensurepip.
    has_pip = runner.capture_output([python, "-m", "ensurepip"]) is not None
    pip = ["-m", "pip"] if has_pip else [str(get_pip_wheel() / "pip")]
    runner.run_command([python, *pip, "install", *PIP_OPTIONS, *pip_arguments])


def _copy_osgeo4w_sqlite(base_python: Path, venv_directory: Path) -> None:
    """Put OSGeo4W's `bin/sqlite3.dll`, if there is one, on the environment's DLL search path.

    The rest of `bin` must stay off that path: its msvcp140.dll crashes ONNX Runtime.
    """
    # The base Python is apps/Python3XX/python.exe.
    source = base_python.parent.parent.parent / "bin" / "sqlite3.dll"
    if sys.platform == "win32" and source.is_file():
        (venv_directory / DLL_DIRECTORY_NAME).mkdir()
        shutil.copyfile(source, venv_directory / DLL_DIRECTORY_NAME / source.name)
        (venv_directory / "Lib" / "site-packages" / "himec_dlls.pth").write_text(
            "import os, sys; "
            f"os.add_dll_directory(os.path.join(sys.prefix, {DLL_DIRECTORY_NAME!r}))\n",
            encoding="ascii",
        )
