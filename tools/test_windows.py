"""Runs the tests that `tests/windows/selection.txt` lists in a Windows Python under Wine.

Start it with the development environment's Python. Its arguments go to pytest. The Python, the
wheels and the Wine prefix are installed on first use, and cached in `.tools/windows`.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import tomllib
from packaging.requirements import Requirement

from tools import with_qgis
from tools.package import ROOT
from tools.wine import CACHE_DIRECTORY, WINE_PREFIX, WINE_VARIABLES, can_test_windows, install_wine

PYTHON_DIRECTORY = CACHE_DIRECTORY / "python"
WHEEL_DIRECTORY = CACHE_DIRECTORY / "wheels"
PYTHON_VERSION = "3.12"
TEST_PACKAGES = ("hypothesis", "pytest")
PIP = [sys.executable, "-m", "pip", "--quiet"]
PIP_TARGET = ["--platform=win_amd64", f"--python-version={PYTHON_VERSION}", "--only-binary=:all:"]
WINDOWS_MARKERS = {"os_name": "nt", "platform_system": "Windows", "sys_platform": "win32"}
SELECTION_PATH = ROOT / "tests" / "windows" / "selection.txt"
# Wine starts explorer.exe on the first use of the desktop, which ONNX Runtime triggers. Started by
# a test's subprocess, it would inherit that process's pipes and hold them open for ever.
PYTEST_SCRIPT = """\
import ctypes, sys, pytest
ctypes.windll.user32.GetDesktopWindow()
sys.exit(pytest.main())
"""


def read_requirements() -> list[str]:
    """Return the runtime's dependencies and `TEST_PACKAGES`, as `pyproject.toml` specifies them."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    development = project["optional-dependencies"]["dev"]
    test_requirements = [line for line in development if Requirement(line).name in TEST_PACKAGES]
    return [*project["dependencies"], *test_requirements]


def download_wheels(requirements: list[str]) -> None:
    """Fill `WHEEL_DIRECTORY` with the Windows wheels of `requirements` and their dependencies."""
    command = [*PIP, "download", *PIP_TARGET, "--dest", str(WHEEL_DIRECTORY), *requirements]
    subprocess.run(command, check=True)
    # pip evaluates environment markers for the host, even with --platform.
    missing_requirements = {
        f"{requirement.name}{requirement.specifier}"
        for wheel in metadata.distributions(path=list(map(str, WHEEL_DIRECTORY.iterdir())))
        for requirement in map(Requirement, wheel.requires or [])
        if requirement.marker
        and requirement.marker.evaluate(WINDOWS_MARKERS)
        and not requirement.marker.evaluate()
    }.difference(requirements)
    if missing_requirements:
        download_wheels([*requirements, *missing_requirements])


def install_python(conda_manager: str) -> None:
    """Install conda-forge's Windows Python and the wheels, unless the cache is up to date."""
    requirements = read_requirements()
    stamp_path = PYTHON_DIRECTORY / "requirements.txt"
    stamp = "\n".join([f"# Python {PYTHON_VERSION}", *requirements])
    if stamp_path.exists() and stamp_path.read_text() == stamp:
        return
    for directory in (PYTHON_DIRECTORY, WHEEL_DIRECTORY):
        shutil.rmtree(directory, ignore_errors=True)
    command = with_qgis.build_conda_command(
        conda_manager, PYTHON_DIRECTORY, f"python={PYTHON_VERSION}"
    )
    subprocess.run(command, env=os.environ | {"CONDA_SUBDIR": "win-64"}, check=True)
    # Noarch packages are linked into lib/, which collides with Lib/ on a case-insensitive drive.
    shutil.rmtree(PYTHON_DIRECTORY / "lib", ignore_errors=True)
    # WMI queries crash in Wine 8, and the platform module works without them.
    (PYTHON_DIRECTORY / "DLLs" / "_wmi.pyd").unlink()
    download_wheels([*requirements, "pip"])
    # pip compares a local wheel's Requires-Python with the host's version.
    options = ["--no-deps", "--no-compile", "--ignore-requires-python"]
    site_directory = PYTHON_DIRECTORY / "Lib" / "site-packages"
    target = ["--target", str(site_directory)]
    wheel_paths = map(str, WHEEL_DIRECTORY.iterdir())
    subprocess.run([*PIP, "install", *PIP_TARGET, *options, *target, *wheel_paths], check=True)
    # Wine 8 does not implement CopyFile2, and shutil works without it.
    (site_directory / "wine.pth").write_text("import _winapi; vars(_winapi).pop('CopyFile2', None)")
    stamp_path.write_text(stamp)


def to_windows_path(path: Path) -> str:
    """Return the absolute host `path` as Wine's programs see it."""
    return "Z:" + str(path).replace("/", "\\")


def run_pytest(arguments: list[str]) -> int:
    """Run pytest under Wine, without tests of real imagery or git history; return its status."""
    variables = {
        "PYTHONPATH": to_windows_path(ROOT),
        # The host's pip cannot compile the wheels, and each process would compile them again.
        "PYTHONDONTWRITEBYTECODE": "",
        "HIMEC_TEST_WHEELS": to_windows_path(WHEEL_DIRECTORY),
    }
    command = ["wine", str(PYTHON_DIRECTORY / "python.exe"), "-c", PYTEST_SCRIPT]
    # Python cannot open its standard streams under Wine if they are regular files.
    with subprocess.Popen(
        [*command, "-m", "not real_data and not released_model", *arguments],
        env=os.environ | WINE_VARIABLES | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        for line in process.stdout or []:
            print(line.decode(errors="replace").rstrip(), flush=True)
    return process.returncode


def read_selection() -> list[str]:
    """Return the paths and node ids in `SELECTION_PATH`."""
    lines = SELECTION_PATH.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def main() -> int:
    """Install what is missing, run the tests, and return the exit status."""
    conda_manager = with_qgis.find_conda_manager()
    if not (conda_manager and can_test_windows()):
        print("The Windows tests need Wine or apt-get, and micromamba, mamba or conda: not run.")
        return int("CI" in os.environ)
    install_wine()
    install_python(conda_manager)
    arguments = sys.argv[1:] or [*read_selection(), "--durations=10"]
    # The host deletes the tests' virtual environments much faster than Wine does.
    with tempfile.TemporaryDirectory(dir=WINE_PREFIX / "drive_c") as directory:
        return run_pytest([f"--basetemp=C:/{Path(directory).name}/pytest", *arguments])


if __name__ == "__main__":
    sys.exit(main())
