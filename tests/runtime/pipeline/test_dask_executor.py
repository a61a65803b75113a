"""A real cluster on the loopback address, started with Dask's own commands."""

import numpy as np
import pytest
from rasterio.io import MemoryFile

pytest.importorskip("distributed")

from benchmarks.loopback import loopback_cluster
from model_runtime import ChangeRun, HimecError, describe_changes, describe_scenes, save_changes
from tests.support.rasters import read_features, write_raster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with loopback_cluster(tmp_path_factory.mktemp("cluster"), 2) as (address, workers):
        yield address, workers[0]


def test_the_command_gives_the_local_result(himec, cluster, pair, result, tmp_path, monkeypatch):
    monkeypatch.chdir(pair[0].parent)
    output = tmp_path / "out.gpkg"
    assert (
        himec("describe", pair[0].name, pair[1].name, "-o", output, "--scheduler", cluster[0])[0]
        == 0
    )
    for layer in ("tiles", "footprints"):
        assert read_features(output, layer) == read_features(result, layer)


def test_workers_run_the_scene_model_too(cluster, pair):
    assert list(describe_scenes(pair[1], scheduler=cluster[0])) == list(describe_scenes(pair[1]))


def test_a_worker_without_the_rasters_is_an_error(cluster, pair, tmp_path):
    with MemoryFile(pair[1].read_bytes()) as only_here:
        run = ChangeRun(pair[0], only_here.name, scheduler=cluster[0])
        with pytest.raises(HimecError, match="under the same path"):
            save_changes(run, tmp_path / "out.gpkg")


def test_a_killed_worker_changes_nothing(cluster, pixels, tmp_path):
    # Cut so that houses lie across the borders of tiles, and so of chunks.
    paths = [
        write_raster(tmp_path / f"{i}.tif", np.tile(each, (2, 2, 1))[180:, 158:])
        for i, each in enumerate(pixels)
    ]
    tiles = describe_changes(*paths, scheduler=cluster[0])
    first = next(tiles)
    cluster[1].kill()
    assert [first, *tiles] == list(describe_changes(*paths))
