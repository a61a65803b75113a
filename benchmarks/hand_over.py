"""Times a hand-over of 500 changed parcels under `qgis_process`, and a large zone summary."""

from pathlib import Path

import numpy as np
import shapely

from benchmarks.interfaces import time_qgis_process
from benchmarks.mosaic import CRS
from benchmarks.timing import run_himec, time_run
from benchmarks.workspace import HALF, Workspace
from model_runtime.analysis.building_result import BuildingResult
from model_runtime.geo.features import Features, create_column
from model_runtime.geo.frames import Points

PAGE_COUNT = 500
PARCEL_METRES = 40
ZONE_COUNTS = (20_000, 200_000)


def write_parcels(path: Path, corners: Points) -> Path:
    """Write a square parcel at each lower-left corner (N, 2), with its number as its `apn`."""
    shapes = shapely.box(*corners.T, *(corners + PARCEL_METRES).T)
    ids = create_column([f"{number:07}" for number in range(len(corners))], str)
    Features(CRS, shapely.to_wkb(shapes), {"apn": ids}).write(path, path.stem)
    return path


def benchmark_hand_over(workspace: Workspace) -> None:
    """Print the time of a whole hand-over, and the time and memory of two zone summaries."""
    pair = workspace.get_mosaics(HALF)
    time_run(pair)
    result_path = pair[0].with_name("out.gpkg")
    result = BuildingResult(result_path)
    directory = workspace.directory
    cells = np.unique(shapely.get_coordinates(result.points) // PARCEL_METRES, axis=0)
    parcels = write_parcels(directory / "changed.gpkg", cells[:PAGE_COUNT] * PARCEL_METRES)
    permits = directory / "permits.csv"
    permits.write_text("\n".join(["APN", *map(str, range(1, PAGE_COUNT, 2))]), encoding="utf-8")
    inputs = {"RESULT": result_path, "ZONES": parcels, "PERMITS": permits}
    seconds = time_qgis_process("himec:handover", directory / "hand_over", **inputs)
    print(f"himec:handover, {len(cells[:PAGE_COUNT])} pages: {seconds:.0f} s")
    for count in ZONE_COUNTS:
        offsets = np.column_stack(np.divmod(np.arange(count), round(count**0.5))) * PARCEL_METRES
        zones = write_parcels(directory / f"zones_{count}.gpkg", offsets + result.extent.bounds[:2])
        cost = run_himec("zones", result_path, zones, "-o", zones.with_suffix(".xlsx"))
        print(f"himec zones, {count} zones to XLSX: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
