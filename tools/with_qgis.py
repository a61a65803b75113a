"""Runs QGIS's Python with the given arguments, headless. Installs QGIS if there is none.

Start it with the runtime's Python, which becomes HIMEC_PYTHON.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tools.package import ROOT

TOOLS = ROOT / ".tools"
CONDA_PREFIX = TOOLS / "qgis"
CONDA_MANAGERS = ("micromamba", "mamba", "conda")
SYSTEM_INSTALLS = {
    "dnf": [["install", "-y", "qgis", "python3-qgis"]],
    "pacman": [["-S", "--noconfirm", "qgis"]],
}
OLDEST, NEWEST = "3.22", "3.44"
PROBE = "import qgis.core; print(qgis.core.Qgis.version().split('-')[0])"


@dataclass(frozen=True)
class Qgis:
    python: Path
    variables: dict[str, str] = field(default_factory=dict)

    @cached_property
    def release(self) -> str | None:
        """Return None unless this Python can import QGIS."""
        if not self.python.is_file():
            return None
        command = [str(self.python), "-c", PROBE]
        probe = subprocess.run(
            command, env=os.environ | self.variables, capture_output=True, text=True
        )
        return probe.stdout.strip() if probe.returncode == 0 else None


def conda_qgis(prefix: Path) -> Qgis:
    """Set what activating the environment would."""
    variables = {
        "PYTHONPATH": prefix / "share" / "qgis" / "python",
        "QGIS_PREFIX_PATH": prefix,
        "QT_PLUGIN_PATH": prefix / "plugins",
        "PROJ_DATA": prefix / "share" / "proj",
        "GDAL_DATA": prefix / "share" / "gdal",
        "GDAL_DRIVER_PATH": prefix / "lib" / "gdalplugins",
    }
    return Qgis(prefix / "bin" / "python", {name: str(path) for name, path in variables.items()})


def find_qgis(release: str = "") -> Qgis | None:
    """Return a QGIS whose version begins with `release`."""
    if named := os.environ.get("QGIS_PYTHON"):
        candidates = [Qgis(Path(named))]
    else:
        folders = [Path(folder) for folder in os.get_exec_path() if Path(folder, "qgis").exists()]
        candidates = [
            conda_qgis(CONDA_PREFIX),
            *(conda_qgis(each.parent) for each in folders if (each.parent / "conda-meta").is_dir()),
            *(Qgis(folder / "python3") for folder in folders),
            *map(Qgis, Path("/Applications").glob("QGIS*.app/Contents/MacOS/bin/python3")),
        ]
    return next(
        (each for each in candidates if each.release and each.release.startswith(release)), None
    )


def find_conda_manager() -> str | None:
    return next(filter(shutil.which, CONDA_MANAGERS), None)


def build_conda_command(manager: str, prefix: Path, package: str) -> list[str]:
    channel = ["--override-channels", "-c", "conda-forge"]
    return [manager, "create", "-y", "-q", "-p", str(prefix), *channel, package]


def build_root_command(*command: str) -> list[str]:
    return ["sudo", *command] if os.geteuid() and shutil.which("sudo") else list(command)


def build_apt_commands(*packages: str) -> list[list[str]]:
    # Parallel make targets may install at the same time.
    apt = build_root_command("apt-get", "-o", "DPkg::Lock::Timeout=600")
    return [[*apt, "update"], [*apt, "install", "-y", "--no-install-recommends", *packages]]


def conda_commands() -> list[list[str]]:
    manager = find_conda_manager()
    return [build_conda_command(manager, CONDA_PREFIX, f"qgis={NEWEST}")] if manager else []


def system_commands() -> list[list[str]]:
    if shutil.which("apt-get"):
        return build_apt_commands("qgis", "python3-qgis", "xvfb", "xauth")
    if manager := next(filter(shutil.which, SYSTEM_INSTALLS), None):
        return [build_root_command(manager, *arguments) for arguments in SYSTEM_INSTALLS[manager]]
    return []


def find_or_install(release: str, commands: list[list[str]]) -> Qgis | None:
    if (found := find_qgis(release)) or "QGIS_PYTHON" in os.environ:
        return found
    for command in commands:
        print("Installing QGIS:", " ".join(command), flush=True)
        if subprocess.run(
            command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        ).returncode:
            break
    return find_qgis(release)


def any_qgis() -> Qgis:
    if not (found := find_or_install("", conda_commands() or system_commands())):
        sys.exit("Install QGIS 3.22 or later (or micromamba), or set QGIS_PYTHON to its Python.")
    return found


def run(qgis: Qgis, arguments: list[object], *paths: Path, **variables: str) -> int:
    environment = os.environ | qgis.variables | variables
    search_path = [str(ROOT), environment.get("PYTHONPATH", ""), *map(str, paths)]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    environment["PATH"] = os.pathsep.join([str(qgis.python.parent), *os.get_exec_path()])
    environment.setdefault("QT_QPA_PLATFORM", "offscreen")
    environment.setdefault("HIMEC_PYTHON", sys.executable)
    return subprocess.run([qgis.python, *map(str, arguments)], env=environment).returncode


if __name__ == "__main__":
    sys.exit(run(any_qgis(), list(sys.argv[1:])))
