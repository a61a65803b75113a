"""The installer's steps on a copy of OSGeo4W's directory layout and environment."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from himec_qgis.runtime import msvc, platforms, venv_setup
from himec_qgis.runtime.child_variables import build_child_variables
from tools.package import ROOT

# OSGeo4W's base Python adds every PATH entry to the DLL search path.
SITECUSTOMIZE = """\
import os
for directory in filter(os.path.isdir, os.environ["PATH"].split(";")):
    os.add_dll_directory(directory)
"""


class SubprocessRunner:
    def __init__(self, variables):
        self.variables = variables

    def run_process(self, command, stdin_text=""):
        return subprocess.run(
            list(map(str, command)),
            input=stdin_text,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def run_command(self, command):
        process = self.run_process(command)
        assert process.returncode == 0, process.stdout

    def capture_output(self, command):
        process = self.run_process(command)
        return None if process.returncode else process.stdout.splitlines()


def write_msvcp(directory, major, minor):
    """Write a copy of the real msvcp140.dll with another file version."""
    content = Path(sys.base_prefix, "msvcp140.dll").read_bytes()
    head, header, tail = content.partition(msvc.VERSION_INFO_HEADER)
    version = struct.pack("<HH", minor, major)
    (directory / "msvcp140.dll").write_bytes(head + header + version + tail[len(version) :])


@pytest.fixture(scope="module")
def osgeo4w_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("osgeo4w") / "QGIS 3.44"
    source, prefix = Path(sys.base_prefix), root / "apps" / "Python312"
    ignore = shutil.ignore_patterns("site-packages", "*.pdb", "test", "idlelib", "tkinter")
    for name in ("Lib", "DLLs"):
        # The default, copy2, calls CopyFile2, which Wine 8 lacks.
        shutil.copytree(source / name, prefix / name, ignore=ignore, copy_function=shutil.copy)
    # The Visual C++ runtime beside python.exe replaces the one that Windows has in System32.
    for path in [source / "python.exe", *source.glob("*.dll")]:
        shutil.copy(path, prefix)
    libraries = source / "Library" / "bin"
    for path in [*libraries.glob("lib*.dll"), *libraries.glob("ffi*.dll")]:
        shutil.copy(path, prefix / "DLLs")
    (root / "bin").mkdir()
    shutil.copy(libraries / "sqlite3.dll", root / "bin")
    # Any loadable DLL will do: rasterio and pyogrio look only at the name.
    shutil.copy(libraries / "libbz2.dll", root / "bin" / "gdal311.dll")
    write_msvcp(root / "bin", 14, 29)
    (prefix / "Lib" / "site-packages").mkdir()
    (prefix / "Lib" / "site-packages" / "sitecustomize.py").write_text(SITECUSTOMIZE)
    return root


@pytest.fixture(scope="module")
def base_python(osgeo4w_root):
    prefix, executable = osgeo4w_root / "apps/Python312", osgeo4w_root / "bin/qgis-bin.exe"
    return Path(platforms.base_pythons("win32", str(prefix), str(executable))[0])


@pytest.fixture(scope="module")
def qgis_variables(osgeo4w_root, base_python):
    return os.environ | {
        "OSGEO4W_ROOT": str(osgeo4w_root),
        "PATH": rf"{osgeo4w_root}\bin;{os.environ['SYSTEMROOT']}\System32",
        "PYTHONHOME": str(base_python.parent),
        "PYTHONEXECUTABLE": rf"{osgeo4w_root}\bin\python3.exe",
        "PROJ_DATA": rf"{osgeo4w_root}\share\proj",
        "GDAL_DATA": rf"{osgeo4w_root}\apps\gdal\share\gdal",
    }


@pytest.fixture(scope="module")
def runner(qgis_variables):
    return SubprocessRunner(build_child_variables(qgis_variables, ROOT))


@pytest.fixture(scope="module")
def runtime_python(runner, base_python, tmp_path_factory):
    venv_directory = tmp_path_factory.mktemp("profile") / "Zoë 影像" / "env"
    python = venv_setup.create_venv(runner, base_python, venv_directory)
    assert python, "the probe failed inside the virtual environment"
    assert platforms.has_wheels(python, None, needs_torch=False)
    wheel_directory = Path(os.environ["HIMEC_TEST_WHEELS"])
    requirements = (ROOT / "resources/requirements/cpu.txt").read_text().split()
    # Compiling every module would triple the test's duration.
    arguments = ["--no-index", "--find-links", wheel_directory, "--no-compile", *requirements]
    venv_setup.install_packages(
        runner, venv_directory, arguments, lambda: pytest.fail("ensurepip failed")
    )
    return venv_setup.get_venv_python(venv_directory)


def test_layout_provides_sqlite_to_base_python_but_not_to_plain_venv(
    qgis_variables, runner, base_python, tmp_path
):
    SubprocessRunner(qgis_variables).run_command([base_python, "-c", "import sqlite3"])
    runner.run_command([base_python, "-m", "venv", "--without-pip", tmp_path])
    process = runner.run_process([venv_setup.get_venv_python(tmp_path), "-c", "import sqlite3"])
    assert "DLL load failed while importing _sqlite3" in process.stdout


def test_installed_runtime_describes_tile(runner, runtime_python):
    job = json.dumps({"task": "doctor", "device": "cpu"})
    process = runner.run_process([runtime_python, "-m", "model_runtime.worker"], job)
    assert "Self-test: passed" in process.stdout, process.stdout


def test_installed_runtime_keeps_osgeo4w_bin_off_dll_search_path(runner, runtime_python):
    script = "import ctypes, pyogrio, rasterio; ctypes.WinDLL('gdal311.dll')"
    process = runner.run_process([runtime_python, "-c", script])
    assert "Could not find module 'gdal311.dll'" in process.stdout


def test_read_msvcp_version_accepts_current_redistributable(base_python):
    assert msvc.MIN_VERSION <= msvc.read_msvcp_version(base_python.parent) < (15, 0)


def test_read_msvcp_version_falls_back_to_system_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    assert msvc.read_msvcp_version(tmp_path) is None
    (tmp_path / "System32").mkdir()
    write_msvcp(tmp_path / "System32", 14, 29)
    assert msvc.read_msvcp_version(tmp_path) == (14, 29)
