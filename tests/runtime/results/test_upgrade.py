"""Results that earlier releases wrote from the synthetic pair."""

import json
import os
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pyogrio
import pytest

from model_runtime import (
    ChangeRun,
    RasterInput,
    SceneRecord,
    SceneRun,
    TileRecord,
    find_similar,
    save_changes,
    save_scenes,
    write_report,
)
from model_runtime.core.errors import ResumeMismatchError, UnsupportedResultError
from model_runtime.datasets.synthetic.scene import write_pair
from model_runtime.geo.fitness import fit_own_stretch
from model_runtime.geo.legacy_stretch import fit_legacy_stretch
from model_runtime.geo.raster import Raster
from model_runtime.geo.reading import StackReader
from model_runtime.results.layer import ResultLayer
from model_runtime.results.metadata import encode_metadata
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.upgrade import upgrade_metadata
from tests.runtime.results.test_building_review import SHED, draw_footprint
from tests.support.rasters import read_features, store_reviews, write_raster

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"
STORED_RESULTS = {
    "0.1.0": (TileRecord, 12),
    "0.2.0": (TileRecord, 12),
    "0.2.0_interrupted": (TileRecord, 5),
    "0.3.0": (TileRecord, 12),
    "0.3.0_interrupted": (TileRecord, 5),
    "0.3.0_scenes": (SceneRecord, 12),
    "0.3.0_scenes_interrupted": (SceneRecord, 5),
}
# What release 0.3.0 reports for its stored result. Tile 3 was corrected to "No change, only
# shadows." by 0.2.0; 0.3.0 stored "Sin cambios" (8), "A missed shed." (5) and "No change." (10).
CHANGED_IN_RELEASE_0_3 = [1, 5, 8, 11]


@pytest.fixture(scope="module")
def rasters(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("rasters"))


def copy_stored_result(name, directory):
    return Path(shutil.copy(STORED_DIRECTORY / f"release_{name}.gpkg", directory))


def read_stored_json(path, layer="tiles"):
    return json.loads(pyogrio.read_info(path, layer=layer)["layer_metadata"]["HIMEC"])


def relocate_rasters(path, rasters, **job_values):
    """Store the paths of `rasters`: a run without fingerprints resumes only in place."""
    for layer_name in set(pyogrio.list_layers(path)[:, 0]) - {"layer_styles"}:
        stored = read_stored_json(path, layer_name)
        stored["job"].update(job_values)
        for raster in rasters:
            for role in stored["job"].keys() & {"before", "after", "image"}:
                metadata = stored["job"][role]
                if metadata["source"].endswith(raster.name):
                    metadata.update(source=str(raster.resolve()), bytes=raster.stat().st_size)
                    os.utime(raster, (0, metadata["modified"]))
        no_features = ResultLayer(path, layer_name).read().select_rows(slice(0))
        layer_metadata = {"HIMEC": json.dumps(stored)}
        no_features.write(path, layer_name, append=True, layer_metadata=layer_metadata)


def check_resume_completes(path, run, save):
    expected = save(run, path.with_name("expected.gpkg"))
    progress = []
    summary = save(run, path, resume=True, on_progress=progress.append)
    assert progress == list(range(6, 13))
    assert [tile["tile_id"] for tile in read_features(path, "tiles")] == list(range(12))
    assert summary.footprint_counts == expected.footprint_counts


def get_changed_tile_ids(path):
    result = ReviewedResult(path)
    return result.tiles["tile_id"][result.is_changed].tolist()


@pytest.mark.parametrize("name", STORED_RESULTS)
def test_upgrade_reads_the_metadata_of_each_release(name, tmp_path):
    record_type, tile_count = STORED_RESULTS[name]
    layer = ResultLayer(copy_stored_result(name, tmp_path), "tiles")
    metadata = layer.require_metadata()
    assert metadata.record_type is record_type
    assert metadata.complete == (tile_count == metadata.job.tiles)
    assert len(layer.read_column("tile_id")) == tile_count


@pytest.mark.parametrize("name", STORED_RESULTS)
def test_encode_metadata_keeps_every_stored_job_value(name, tmp_path):
    stored = read_stored_json(copy_stored_result(name, tmp_path))
    metadata = upgrade_metadata(stored, tmp_path)
    encoded = json.loads(json.dumps(encode_metadata(metadata)))
    assert encoded["format_version"] == 4
    assert encoded["job"].keys() >= stored["job"].keys()
    expected = msgspec.structs.replace(metadata, format_version=4)
    assert upgrade_metadata(encoded, tmp_path) == expected


@pytest.mark.parametrize(("version", "expected"), [(1, False), (3, True)])
def test_upgrade_derives_segments_dates_from_an_earlier_format(version, expected, tmp_path):
    stored = read_stored_json(copy_stored_result("0.3.0", tmp_path)) | {"format_version": version}
    assert upgrade_metadata(stored, tmp_path).segments_dates is expected


def test_upgrade_refuses_a_newer_format(result):
    with pytest.raises(UnsupportedResultError, match="99"):
        upgrade_metadata(read_stored_json(result) | {"format_version": 99}, result)


@pytest.mark.parametrize("name", ["0.2.0", "0.2.0_interrupted", "0.3.0_interrupted"])
def test_report_of_a_stored_result_leaves_it_unchanged(name, rasters, tmp_path):
    path = copy_stored_result(name, tmp_path)
    content = path.read_bytes()
    before, after = map(RasterInput, rasters)
    write_report(path, tmp_path / "report.html", before=before, after=after, pictures=1)
    assert "<polygon" in (tmp_path / "report.html").read_text("utf-8")
    assert path.read_bytes() == content


def test_find_similar_ranks_the_scenes_of_release_0_3(tmp_path):
    assert len(find_similar(copy_stored_result("0.3.0_scenes", tmp_path), 0)) == 11


@pytest.mark.parametrize("name", ["0.2.0_interrupted", "0.3.0_interrupted"])
@pytest.mark.slow
def test_resume_completes_changes_of_an_earlier_release(name, released_model, rasters, tmp_path):
    path = copy_stored_result(name, tmp_path)
    relocate_rasters(path, rasters)
    check_resume_completes(path, ChangeRun(*rasters, model=released_model), save_changes)


@pytest.mark.slow
def test_resume_reads_with_the_stretch_and_shift_of_release_0_3(
    released_model, rasters, pixels, tmp_path, monkeypatch
):
    dark_pixels = pixels[1] // 5
    pair = rasters[0], write_raster(tmp_path / rasters[1].name, dark_pixels)
    path = copy_stored_result("0.3.0_interrupted", tmp_path)
    relocate_rasters(path, pair, offset=[8, 0], shift=[8, 0])
    run = ChangeRun(*pair, model=released_model)
    assert not run.stacks[0].rasters[1].radiometry.stretch.is_identity
    read_tile, later_images = StackReader.read_tile, {}

    def record_tile(reader, tile_id, out=None):
        tile = read_tile(reader, tile_id, out)
        later_images[tile_id] = tile.pixels[0, 1].copy()
        return tile

    def interrupt(finished_count):
        raise KeyboardInterrupt

    monkeypatch.setattr(StackReader, "read_tile", record_tile)
    # The second attempt starts from the metadata that the first has written.
    with pytest.raises(KeyboardInterrupt):
        save_changes(run, path, resume=True, on_progress=interrupt)
    later_images.clear()
    summary = save_changes(run, path, resume=True)
    assert np.array_equal(later_images[9], dark_pixels[512:768, 264:520])
    assert summary.tiles == 12
    assert summary.alignment == "The later image is off by 8 pixels right; this is corrected."


def test_legacy_stretch_equals_that_of_release_0_3(tmp_path):
    values = np.random.default_rng(0).integers(500, 3000, (700, 700, 3), np.uint16)
    values[:50], values[-50:] = 0, 40_000
    raster = Raster(RasterInput(write_raster(tmp_path / "deep.tif", values)))
    stretch = fit_legacy_stretch(raster, fit_own_stretch(raster))
    assert (stretch.gain, stretch.offset) == pytest.approx((0.08163265, -17.775510))


@pytest.mark.slow
def test_resume_completes_scenes_of_release_0_3(rasters, tmp_path):
    path = copy_stored_result("0.3.0_scenes_interrupted", tmp_path)
    relocate_rasters(path, rasters)
    check_resume_completes(path, SceneRun(rasters[1]), save_scenes)


def test_model_of_release_0_3_reproduces_its_stored_tiles(released_model, rasters, tmp_path):
    stored_path = copy_stored_result("0.3.0", tmp_path)
    path = save_changes(ChangeRun(*rasters, model=released_model), tmp_path / "new.gpkg").output
    stored_tiles, tiles = read_features(stored_path, "tiles"), read_features(path, "tiles")
    for name in ("changed", "kind", "appeared", "removed", "caption"):
        assert [tile[name] for tile in tiles] == [tile[name] for tile in stored_tiles]
    assert tiles[0].keys() - {"offset_x", "offset_y"} <= stored_tiles[0].keys()
    assert read_stored_json(path)["segments_dates"] is False


def test_resume_refuses_a_run_of_another_model_and_keeps_it(rasters, tmp_path):
    path = copy_stored_result("0.1.0", tmp_path)
    with pytest.raises(ResumeMismatchError, match="model is"):
        save_changes(ChangeRun(*rasters), path, resume=True)
    assert len(read_features(path, "tiles")) == 12


def test_upgrade_keeps_the_meaning_of_a_review_of_release_0_3(tmp_path):
    assert get_changed_tile_ids(copy_stored_result("0.3.0", tmp_path)) == CHANGED_IN_RELEASE_0_3


def test_upgrade_applies_only_to_corrections_without_has_change(tmp_path):
    path = copy_stored_result("0.3.0", tmp_path)
    store_reviews(path, {2: "No change."})
    assert get_changed_tile_ids(path) == sorted([*CHANGED_IN_RELEASE_0_3, 2])


@pytest.mark.parametrize("release", ["0.3.0", "0.3.0_interrupted"])
def test_truncate_keeps_a_building_drawn_without_an_edit_log(tmp_path, release):
    path = Path(shutil.copy(STORED_DIRECTORY / f"release_{release}.gpkg", tmp_path))
    layer = ResultLayer(path, "footprints")
    draw_footprint(path, SHED)
    expected = layer.read_feature_ids().tolist()
    layer.truncate(layer.require_metadata().progress.saved)
    assert layer.read_feature_ids().tolist() == expected
