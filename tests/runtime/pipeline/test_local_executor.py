"""Runs whose size limits are lowered, so that a few tiles use child processes."""

import logging
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from rasterio.io import MemoryFile

from model_runtime import ChangeRun
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.pipeline import local_executor
from model_runtime.pipeline.child_process import ChildProcess
from model_runtime.pipeline.chunks import describe_chunk, merge_chunks
from model_runtime.pipeline.executor import compute_chunk_size, map_chunks
from model_runtime.pipeline.layout import RunLayout
from model_runtime.pipeline.sizing import ProcessSize, StageSizes, plan_stage_sizes
from tests.support.rasters import write_raster
from tests.support.tasks import exit_outside_process, get_process_id, invert_tile_ids

pytestmark = pytest.mark.slow

ONLY_A_CHILD = StageSizes(ProcessSize(0, 0), [ProcessSize(1, 2)])
UNGUARDED_SCRIPT = """
import os, sys
from model_runtime import ChangeRun
from model_runtime.pipeline import local_executor
from model_runtime.pipeline.sizing import ProcessSize, StageSizes
from tests.support.tasks import get_process_id
sizes = StageSizes(ProcessSize(0, 0), [ProcessSize(1, 1)])
local_executor.plan_stage_sizes = lambda *_, **__: sizes
with open(sys.argv[3], "a") as log:
    log.write("started")
run = ChangeRun(*sys.argv[1:3], device="cpu")
results = run.map_chunks(get_process_id, run.tile_ids)
print(next(results) != os.getpid(), flush=True)
os._exit(0)
"""


@pytest.fixture(scope="module")
def cropped_pair(pixels, tmp_path_factory):
    """Six tiles of the synthetic pair, whose borders run through its new houses."""
    directory = tmp_path_factory.mktemp("cropped")
    dates = (image[180:692, 158:926] for image in pixels)
    return list(map(write_raster, (directory / "a.tif", directory / "b.tif"), dates))


@pytest.fixture(scope="module")
def run(cropped_pair):
    return ChangeRun(*cropped_pair, device="cpu", threads=1)


@pytest.fixture(scope="module")
def expected_records(run):
    return list(run)


@pytest.fixture
def only_a_child(monkeypatch):
    monkeypatch.setattr(local_executor, "plan_stage_sizes", lambda *_, **__: ONLY_A_CHILD)


@pytest.mark.parametrize("device", ["cpu", "cuda"], ids=["own_engine", "parents_engine"])
def test_child_process_gives_the_same_records(
    run, expected_records, only_a_child, monkeypatch, caplog, device
):
    monkeypatch.setattr(run.executor, "device", device)
    with caplog.at_level(logging.DEBUG, local_executor.logger.name):
        assert list(run) == expected_records
    assert "worker process" not in caplog.text


@pytest.mark.parametrize("batch_size", [1, 4])
def test_records_do_not_depend_on_the_batch_size(run, expected_records, monkeypatch, batch_size):
    monkeypatch.setattr(OnnxEngine, "batch_size", batch_size)
    with run.executor.open_session(len(run)) as session:
        session.max_chunk_size = 5
        chunks = map_chunks(session, describe_chunk, run.tile_ids)
        blocks = list(
            merge_chunks(session, RunLayout.from_stacks(run.stacks), run.tile_ids, chunks)
        )
    assert [step.record for block in blocks for step in block.iter_steps()] == expected_records


def test_raster_that_a_child_cannot_read_is_read_by_the_parent(
    cropped_pair, expected_records, only_a_child, caplog
):
    with MemoryFile(cropped_pair[1].read_bytes()) as parent_only_file:
        assert list(ChangeRun(cropped_pair[0], parent_only_file.name)) == expected_records
    assert "worker process" not in caplog.text


def test_child_failures_fall_back_to_the_parent(run, only_a_child, caplog):
    with run.executor.open_session(len(run)) as session:
        with pytest.raises(ZeroDivisionError):
            list(map_chunks(session, invert_tile_ids, np.array([0])))
        child_ids = set(map_chunks(session, get_process_id, run.tile_ids))
        exit_child = partial(exit_outside_process, os.getpid())
        ids_after_crash = set(map_chunks(session, exit_child, run.tile_ids))
    assert os.getpid() not in child_ids
    assert ids_after_crash == {os.getpid()}
    assert "A worker process failed with ChannelClosedError" in caplog.text


def test_threads_replace_a_child_that_cannot_start(run, only_a_child, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert set(run.map_chunks(get_process_id, run.tile_ids)) == {os.getpid()}


def test_closing_a_session_ends_its_children(run, only_a_child, monkeypatch):
    children = []

    def start_child(*arguments):
        children.append(ChildProcess(*arguments))
        return children[-1]

    monkeypatch.setattr(local_executor, "ChildProcess", start_child)
    with run.executor.open_session(len(run)) as session:
        session.submit(partial(describe_chunk, tile_ids=run.tile_ids))
    assert children[0]._process.poll() is not None


def test_child_exits_when_its_input_closes():
    child = ChildProcess(ProcessSize(1, 1), None)
    child._process.stdin.close()
    assert child._process.wait(60) == 0


def test_script_without_a_main_guard_runs_once(cropped_pair, tmp_path, pytestconfig):
    script = tmp_path / "script.py"
    script.write_text(f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r})")
    with script.open("a") as file:
        file.write(UNGUARDED_SCRIPT)
    command = [sys.executable, script, *cropped_pair, tmp_path / "log.txt"]
    assert subprocess.check_output(command, text=True).strip() == "True"
    assert (tmp_path / "log.txt").read_text() == "started"


@pytest.mark.parametrize(
    ("core_count", "tile_count", "uses_gpu", "expected_compute_counts"),
    [
        (1, 10**6, False, [1]),
        (2, 100, False, [2]),
        (2, 2000, False, [1, 1]),
        (7, 10**6, False, [1, 2, 2, 2]),
        (16, 1200, False, [5, 5, 6]),
        (4, 100, True, [4]),
        (4, 10**6, True, [0, 2, 2, 2]),
    ],
)
def test_plan_stage_sizes_divides_the_cores(
    core_count, tile_count, uses_gpu, expected_compute_counts
):
    main, children = plan_stage_sizes(core_count, tile_count, uses_gpu=uses_gpu, is_remote=False)
    assert [size.compute_count for size in (main, *children)] == expected_compute_counts


def test_plan_stage_sizes_adds_readers_for_remote_rasters():
    assert plan_stage_sizes(2, 100, uses_gpu=False, is_remote=True).main == ProcessSize(8, 2)


@pytest.mark.parametrize(("start", "expected"), [(0, 2), (500, 16), (990, 3), (999, 1)])
def test_compute_chunk_size_is_small_at_both_ends(start, expected):
    assert compute_chunk_size(start, 1000, 16, 4) == expected
