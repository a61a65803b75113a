"""Kills, full disks and locks, each caused in a separate process."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pyogrio
import pytest

from model_runtime import ChangeRun, save_changes
from model_runtime.core.errors import (
    InvalidOutputError,
)
from tests.support.rasters import create_map_box, read_features, write_raster, write_shapes

# On Windows, os.kill calls TerminateProcess, and the signal's number is the exit status.
KILL_SIGNAL = getattr(signal, "SIGKILL", signal.SIGTERM)
# Saves after each block of tiles, and is killed `seconds` after its second save starts.
KILLED_RUN_SCRIPT = f"""
import itertools, os, sys, threading
from model_runtime import ChangeRun, save_changes
from model_runtime.pipeline import saving
saving.SAVE_INTERVAL_SECONDS = 0
before, after, output, seconds = sys.argv[1:]
timer = threading.Timer(float(seconds), os.kill, (os.getpid(), {KILL_SIGNAL:d}))
flush, flush_indices = saving.StepWriter.flush, itertools.count()
def start_timer_and_flush(writer, **options):
    if next(flush_indices) == 1:
        timer.start()
    flush(writer, **options)
saving.StepWriter.flush = start_timer_and_flush
save_changes(ChangeRun(before, after), output)
"""
# Is killed in the transaction that replaces `tiles`, after the small cache has spilled to disk.
KILLED_COPY_SCRIPT = f"""
import os, sys
from pathlib import Path
from model_runtime.geo import geopackage_tables
copy_table = geopackage_tables._copy_table
def copy_table_and_kill(database, table):
    database.execute("PRAGMA cache_size = 1")
    copy_table(database, table)
    os.kill(os.getpid(), {KILL_SIGNAL:d})
geopackage_tables._copy_table = copy_table_and_kill
geopackage_tables.copy_tables(Path(sys.argv[1]), Path(sys.argv[2]), ["tiles"])
"""


@pytest.fixture(scope="module")
def cropped_pair(pixels, tmp_path_factory):
    """The synthetic pair, cropped so that tile borders run through its new houses."""
    directory = tmp_path_factory.mktemp("cropped")
    return [
        write_raster(directory / f"{i}.tif", image[180:, 158:]) for i, image in enumerate(pixels)
    ]


@pytest.fixture(scope="module")
def uninterrupted_result(cropped_pair, tmp_path_factory):
    path = write_parcels(tmp_path_factory.mktemp("whole"))
    return Path(save_changes(ChangeRun(*cropped_pair), path).output)


@pytest.fixture(scope="module")
def expected_layers(uninterrupted_result):
    return read_layers(uninterrupted_result)


def write_parcels(directory):
    return write_shapes(directory / "work.gpkg", [create_map_box(0, 0, 9, 9)], layer="parcels")


def read_layers(path):
    return [sorted(map(str, read_features(path, layer))) for layer in ("tiles", "footprints")]


def run_describe_command(*arguments, limit=None):
    resource = limit and pytest.importorskip("resource")
    return subprocess.run(
        [sys.executable, "-m", "model_runtime", "describe", *arguments],
        capture_output=True,
        text=True,
        preexec_fn=limit
        and (lambda: resource.setrlimit(getattr(resource, limit[0]), (limit[1], limit[1]))),
    )


def run_until_killed(cropped_pair, path, seconds):
    command = [sys.executable, "-c", KILLED_RUN_SCRIPT, *cropped_pair, path, str(seconds)]
    assert abs(subprocess.run(command).returncode) == KILL_SIGNAL


@pytest.mark.parametrize("seconds", [0.003, 0.02, 0.11, 0.24])
@pytest.mark.slow
def test_resume_after_a_kill_gives_the_uninterrupted_result(
    cropped_pair, expected_layers, tmp_path, seconds
):
    run_until_killed(cropped_pair, path := tmp_path / "out.gpkg", seconds)
    assert read_features(path, "tiles")
    save_changes(ChangeRun(*cropped_pair), path, resume=True)
    assert read_layers(path) == expected_layers
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("seconds", [0.01, 0.17])
@pytest.mark.slow
def test_resume_after_a_kill_keeps_other_layers(cropped_pair, expected_layers, tmp_path, seconds):
    path = write_parcels(tmp_path)
    run_until_killed(cropped_pair, path, seconds)
    save_changes(ChangeRun(*cropped_pair), path, resume=True)
    assert read_layers(path) == expected_layers
    assert len(read_features(path, "parcels")) == 1


@pytest.mark.slow
def test_copy_tables_leaves_a_readable_file_when_killed(tmp_path):
    source = write_shapes(tmp_path / "new.gpkg", [create_map_box(0, 0, 9, 9)] * 2000, layer="tiles")
    path = write_parcels(tmp_path)
    write_shapes(path, [create_map_box(0, 0, 9, 9)] * 3, layer="tiles")
    process = subprocess.run([sys.executable, "-c", KILLED_COPY_SCRIPT, source, path])
    assert abs(process.returncode) == KILL_SIGNAL
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        assert database.execute("SELECT count(*) FROM tiles").fetchone() == (3,)
    assert len(read_features(path, "parcels")) == 1


@pytest.mark.posix
@pytest.mark.parametrize("size_fraction", [0.2, 0.65, 0.8, 0.95])
@pytest.mark.slow
def test_describe_on_a_full_disk_fails_and_resumes(
    cropped_pair, uninterrupted_result, expected_layers, tmp_path, size_fraction
):
    path = write_parcels(tmp_path)
    full_size = uninterrupted_result.stat().st_size
    process = run_describe_command(
        *cropped_pair, "-o", path, limit=("RLIMIT_FSIZE", int(size_fraction * full_size))
    )
    assert process.returncode == 1
    assert "cannot be written" in process.stderr
    assert "Traceback" not in process.stderr
    save_changes(ChangeRun(*cropped_pair), path, resume=True)
    assert read_layers(path) == expected_layers
    assert len(read_features(path, "parcels")) == 1
    for layer in ("tiles", "footprints"):
        assert pyogrio.read_info(path, layer=layer)["capabilities"]["fast_spatial_filter"]


@pytest.mark.slow
def test_save_refuses_an_output_that_another_process_has_locked(pair, tmp_path):
    path, refusals = tmp_path / "out.gpkg", []
    run = ChangeRun(*pair, extent=create_map_box(0, 0, 9, 9).bounds)
    save_changes(
        run,
        path,
        on_tile=lambda _: refusals.append(run_describe_command(*pair, "-o", path, "--overwrite")),
    )
    assert "Another run is writing" in refusals[0].stderr
    assert len(read_features(path)) == 1


@pytest.mark.skipif(os.name == "posix" and os.geteuid() == 0, reason="root may write to any file")
def test_save_refuses_a_read_only_output(pair, result):
    result.chmod(0o444)
    with pytest.raises(InvalidOutputError):
        save_changes(ChangeRun(*pair), result, overwrite=True)


@pytest.mark.slow
def test_describe_refuses_too_many_tiles_within_a_memory_limit(tmp_path):
    huge = tmp_path / "huge.vrt"
    bands = '<VRTRasterBand dataType="Byte"/>' * 3
    huge.write_text(
        '<VRTDataset rasterXSize="1000000" rasterYSize="9000000"><SRS>EPSG:32631</SRS>'
        f"<GeoTransform>250000, 0.5, 0, 5000000, 0, -0.5</GeoTransform>{bands}</VRTDataset>"
    )
    process = run_describe_command(
        huge, huge, "-o", tmp_path / "o.gpkg", limit=("RLIMIT_DATA", 900 << 20)
    )
    assert "limit is 1,000,000; describe a smaller region, or raise --max-tiles" in process.stderr
