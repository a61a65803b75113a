"""Runs the plugin's tests in the newest and the oldest QGIS that it supports.

Start it with the runtime's Python. Its arguments go to pytest.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import with_qgis
from tools.install_test_systems import install_qgis_releases
from tools.package import ROOT

TEST_PACKAGES = ["pytest~=8.4", "pytest-qgis~=2.1"]


def install_test_packages(qgis: with_qgis.Qgis) -> tuple[Path, Path]:
    """Install pytest and download the runtime's wheels into `.tools`, for QGIS's Python.

    QGIS's own packages are not modified, and the tests need no network.

    Returns:
        The directory of pytest and the directory of the wheels.
    """
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", str(qgis.python)]
    package_directory = with_qgis.TOOLS / f"pytest-{qgis.release}"
    wheel_directory = with_qgis.TOOLS / f"wheels-{qgis.release}"
    if not (package_directory / "pytest_qgis").is_dir():
        install = [*pip, "install", "--upgrade", "--target", str(package_directory)]
        subprocess.run([*install, *TEST_PACKAGES], check=True)
    download = [*pip, "download", "--only-binary=:all:", "--dest", str(wheel_directory)]
    requirements_path = ROOT / "resources" / "requirements" / "cpu.txt"
    subprocess.run([*download, "pip==25.3", "--requirement", str(requirements_path)], check=True)
    return package_directory, wheel_directory


def run_pytest(qgis: with_qgis.Qgis, arguments: list[str]) -> int:
    """Run pytest with `arguments` in QGIS's Python, and return its exit status."""
    package_directory, wheel_directory = install_test_packages(qgis)
    print(f"Testing in QGIS {qgis.release}", flush=True)
    # QGIS would otherwise write its settings and its network cache into the user's directories.
    with tempfile.TemporaryDirectory() as home:
        variables = {f"XDG_{kind}_HOME": f"{home}/{kind}" for kind in ("CACHE", "CONFIG", "DATA")}
        variables["HIMEC_TEST_WHEELS"] = str(wheel_directory)
        # The OpenMP threads of fine-tuning would spin against the other tests.
        variables["OMP_NUM_THREADS"] = "1"
        # Compiling every module would double the duration of each install of the runtime.
        variables["PIP_COMPILE"] = "0"
        command: list[object] = ["-m", "pytest", *arguments]
        return with_qgis.run_python(qgis, command, package_directory, **variables)


def main() -> int:
    """Test every release in parallel, and return 1 if any of them fails."""
    arguments = sys.argv[1:] or ["tests/plugin", "--durations", "10"]
    newest, *others = install_qgis_releases()
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(run_pytest, newest, arguments)]
        for qgis in others:
            futures.append(pool.submit(run_pytest, qgis, ["-m", "not single_qgis", *arguments]))
    return int(any(future.result() for future in futures))


if __name__ == "__main__":
    sys.exit(main())
