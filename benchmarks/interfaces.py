"""Times the panel, `qgis_process` and the Python API against the command, and other commands."""

import json
import sys
import time
from pathlib import Path

from benchmarks.county import write_county, write_parcels
from benchmarks.timing import run_python, time_command, time_run
from benchmarks.workspace import HALF, TENTH, Workspace
from model_runtime.core.errors import HimecError
from tools import with_qgis
from tools.desktop import create_profile, run_in_desktop
from tools.install import install_plugin
from tools.package import build_zip

RESULT_REPEATS = 16
PARCEL_GRID_SCALE = 5
API_SCRIPT = """
import sys
from model_runtime import ChangeRun, save_changes
save_changes(ChangeRun(*sys.argv[1:3], device="cpu"), sys.argv[3])
"""
QUIET_QGIS_PROCESS = """
import subprocess, sys
sys.exit(subprocess.run(["qgis_process", *sys.argv[1:]], capture_output=True).returncode)
"""


def time_qgis_process(algorithm: str, directory: Path, **inputs: Path) -> float:
    """Return the time of a run, less that of starting QGIS and the plugin."""
    directory.mkdir()
    install_plugin(build_zip(directory), create_profile(directory))
    qgis, inputs["OUTPUT"] = with_qgis.require_qgis(), directory / "process.gpkg"

    def time_subcommand(*arguments: str) -> float:
        start = time.perf_counter()
        command: list[object] = ["-c", QUIET_QGIS_PROCESS, *arguments]
        if with_qgis.run_python(qgis, command, QGIS_CUSTOM_CONFIG_PATH=str(directory)):
            raise HimecError("qgis_process failed.")
        return time.perf_counter() - start

    time_subcommand("plugins", "enable", "himec_qgis")
    total_seconds = time_subcommand(
        "run", algorithm, "--", *(f"{name}={path}" for name, path in inputs.items())
    )
    return total_seconds - time_subcommand("help", algorithm)


def run_desktop_measurement(name: str, **job: object) -> None:
    """Run the function `name` of `in_desktop.py` in the QGIS desktop, with the values of `job`."""
    sys.stdout.flush()
    job_text = json.dumps({"measurement": name, **job}, default=str)
    if run_in_desktop(Path(__file__).with_name("in_desktop.py"), HIMEC_BENCHMARK=job_text):
        raise HimecError("The benchmark in QGIS failed.")


def benchmark_interfaces(workspace: Workspace) -> None:
    """Print each interface's time as a multiple of the command's, with a tenth changed."""
    pair = workspace.get_mosaics(TENTH)
    directory = workspace.directory
    baseline = workspace.tile_count / workspace.measure_tile_rate(TENTH)
    print(f"himec describe, {workspace.tile_count} tiles: {baseline:.1f} s")
    in_python = run_python("-c", API_SCRIPT, *pair, directory / "api.gpkg")
    print(f"The Python API: {in_python / baseline:.2f} times as long")
    in_qgis = time_qgis_process(
        "himec:describechanges", directory / "qgis_process", BEFORE=pair[0], AFTER=pair[1]
    )
    print(f"qgis_process: {in_qgis / baseline:.2f} times as long")
    run_desktop_measurement(
        "time_describing", pair=pair, directory=directory, command_seconds=baseline
    )


def benchmark_commands(workspace: Workspace) -> None:
    """Print the times of the other commands, and of reviewing a large result."""
    pair = workspace.get_mosaics(HALF, workspace.small_side)
    directory = workspace.directory
    county = directory / "county.gpkg"
    baseline = time_run(pair)
    tile_count = write_county(pair[0].with_name("out.gpkg"), county, RESULT_REPEATS)
    print(f"himec describe, {workspace.small_side**2} tiles: {baseline:.1f} s")
    print(f"With --was-now: {time_run(pair, '--was-now') / baseline:.2f} times as long")
    scenes = time_run(pair[1:], task="scenes")
    print(f"himec scenes: {scenes / baseline:.2f} times as long")
    grid_side = PARCEL_GRID_SCALE * workspace.small_side
    write_parcels(county, directory / "parcels.gpkg", grid_side)
    zones = time_command(
        "zones", county, directory / "parcels.gpkg", "-o", directory / "zones.gpkg"
    )
    print(f"himec zones, {tile_count} tiles and {grid_side**2} zones: {zones:.1f} s")
    report = time_command("report", county, "-o", directory / "report.html")
    print(f"himec report, {tile_count} tiles: {report:.1f} s")
    print(f"himec similar, {tile_count} tiles: {time_command('similar', county, 0):.1f} s")
    run_desktop_measurement("time_reviewing", directory=directory)
