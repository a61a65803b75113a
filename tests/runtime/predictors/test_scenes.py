"""The bundled scene model, through the command and Python."""

import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import pytest

from model_runtime import (
    ChangeRun,
    HimecError,
    SceneRun,
    Status,
    describe_changes,
    describe_scenes,
    find_similar,
    save_changes,
    save_scenes,
    write_report,
)
from model_runtime.core.batches import TileBatch
from model_runtime.core.errors import WrongModelKindError
from model_runtime.core.manifest import ModelKind
from model_runtime.core.model_directory import ModelDirectory, get_bundled_model_path
from model_runtime.datasets.images import read_image
from model_runtime.datasets.ucm import load_scene_images
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.predictors.registry import create_predictor
from model_runtime.results.layer import ResultLayer
from model_runtime.text.spelling import correct_spelling
from tests.support.rasters import create_map_box, read_features, store_reviews, write_raster

# The names of UC Merced validation images.
FOREST = "781"
OTHER_FOREST = "785"
HARBOR = "1081"
PARKING_LOT = "1581"


@pytest.fixture(scope="module")
def model():
    return ModelDirectory(kind=ModelKind.SCENES)


@pytest.fixture(scope="module")
def images(real_data):
    return {
        image.name: read_image(image.path) for image in load_scene_images(real_data / "ucm", "val")
    }


@pytest.fixture(scope="module")
def strip(images, tmp_path_factory):
    """A raster of six tiles: forest, harbor, forest, parking lot, cloud and no data."""
    gap = np.zeros((256, 256, 3), np.uint8)
    cloud = gap + np.linspace(200, 245, 256, dtype=np.uint8)[:, None]
    tiles = [*(images[name] for name in (FOREST, HARBOR, OTHER_FOREST, PARKING_LOT)), cloud, gap]
    return write_raster(tmp_path_factory.mktemp("strip") / "strip.tif", np.hstack(tiles), nodata=0)


def test_scenes_command_gives_each_tile_a_caption_or_a_status(himec, strip, tmp_path):
    _, output, _ = himec("scenes", strip, "-o", tmp_path / "o.gpkg")
    assert output.startswith("Described 6 tiles on cpu (1 unsure, 1 without data)")
    *captioned, cloud, gap = read_features(tmp_path / "o.gpkg")
    assert [tile["scene"] for tile in captioned] == ["forest", "harbor", "forest", "parking lot"]
    for word, tile in zip(("forest", "boats", "forest", "cars"), captioned, strict=True):
        assert word in tile["caption"]
    assert captioned[1]["objects"] == "dock, ship, water"
    assert captioned[1]["confidence"] > 0.8
    assert cloud["status"] == "unsure"
    assert cloud["caption"] is None
    assert cloud["confidence"] < 0.5
    assert gap["status"] == "no_data"
    assert gap["caption"] is None
    assert gap["objects"] is None


def test_scene_predictor_needs_more_confidence_for_a_rare_class(model, real_data):
    # A long field between rows of trees, which the model classifies as a river.
    image = read_image(real_data / "levir_cc/images/val/B/test_000066.jpg")
    predictor = create_predictor(model.manifest, OnnxEngine(model))
    prediction = predictor.predict(TileBatch.from_dates(image[None])).get_row(0)
    assert prediction["confidence"] > 0.6
    assert prediction["caption"] is None


def test_describe_scenes_with_an_extent_matches_the_whole_run(strip):
    records = list(describe_scenes(strip, extent=create_map_box(300, 10, 600, 20).bounds))
    assert records == list(describe_scenes(strip))[1:3]


def test_save_scenes_resumes_an_interrupted_run(strip, tmp_path):
    def interrupt_after_two_tiles(tile_count):
        if tile_count == 2:
            raise KeyboardInterrupt

    output = tmp_path / "o.gpkg"
    with pytest.raises(KeyboardInterrupt):
        save_scenes(SceneRun(strip), output, on_progress=interrupt_after_two_tiles)
    new_records = []
    summary = save_scenes(SceneRun(strip), output, resume=True, on_tile=new_records.append)
    assert summary.tiles == 6
    assert [record.tile_id for record in new_records] == [2, 3, 4, 5]


def test_scenes_command_replaces_a_change_result_only_with_overwrite(himec, strip, result):
    assert "--overwrite" in himec("scenes", strip, "-o", result)[2]
    assert "list of inputs" in himec("scenes", strip, "-o", result, "--resume")[2]
    assert himec("scenes", strip, "-o", result, "--overwrite")[0] == 0
    assert len(read_features(result, "tiles")) == 6
    assert read_features(result, "footprints") == []
    with closing(sqlite3.connect(result)) as database:
        query = "SELECT styleQML FROM layer_styles WHERE f_table_name = 'tiles'"
        ((style,),) = database.execute(query)
    assert 'label="Unsure"' in style
    _, _, errors = himec("report", result, "-o", result.with_suffix(".html"))
    assert "needs a result of changes" in errors


def test_runs_reject_a_model_of_the_other_kind(pair):
    with pytest.raises(WrongModelKindError):
        SceneRun(pair[0], model=get_bundled_model_path(ModelKind.CHANGE))
    with pytest.raises(WrongModelKindError):
        ChangeRun(*pair, model=get_bundled_model_path(ModelKind.SCENES))


def test_scene_run_rejects_a_change_option(pair):
    with pytest.raises(HimecError, match="sensitivity"):
        SceneRun(pair[0], sensitivity=0.7)


def test_bundled_model_flags_a_forest_that_became_a_parking_lot(images, tmp_path):
    rasters = [
        write_raster(tmp_path / f"{name}.tif", images[name]) for name in (FOREST, PARKING_LOT)
    ]
    (tile,) = describe_changes(*rasters, align=False)
    assert tile.changed


def test_was_now_captions_only_changed_tiles(images, tmp_path):
    rasters = [
        write_raster(tmp_path / f"{name}.tif", np.hstack([images[name], images[HARBOR]]))
        for name in (FOREST, PARKING_LOT)
    ]
    changed, unchanged = describe_changes(*rasters, was_now=True, align=False)
    assert "forest" in changed.was
    assert "parking" in changed.now
    assert unchanged.status is Status.OK
    assert unchanged.was is None
    assert unchanged.now is None
    run = ChangeRun(*rasters, was_now=True)
    result = save_changes(run, tmp_path / "o.gpkg").output
    write_report(result, tmp_path / "r.html")
    assert f"<dt>Was</dt><dd>{changed.was}</dd>" in (tmp_path / "r.html").read_text("utf-8")


def test_find_similar_ranks_the_same_scene_first(himec, strip, tmp_path):
    result = save_scenes(SceneRun(strip), tmp_path / "o.gpkg").output
    store_reviews(result, {2: "Oaks.", 1: "rejected"})
    matches = find_similar(result, 0)
    assert len(matches) == 4
    assert matches[0].tile_id == 2
    assert matches[0].caption == "Oaks."
    assert sorted(match.tile_id for match in matches if match.caption is None) == [1, 4]
    assert himec("similar", result, 0, "--count", 1)[1].splitlines()[1].split()[0] == "2"
    assert "no data to compare" in himec("similar", result, 5)[2]
    assert "has no tile 9" in himec("similar", result, 9)[2]


def test_resume_completes_a_result_without_signatures(himec, pair, result):
    layer = ResultLayer(result, "tiles")
    tiles = layer.read().select_rows(slice(5))
    metadata = layer.require_metadata()
    del tiles.columns["signature"]
    layer.create(tiles, metadata)
    layer.append(tiles, msgspec.structs.replace(metadata, complete=False))
    assert himec("describe", *pair, "-o", result, "--resume")[1].startswith("Described 12 tiles")
    assert "describe its rasters again" in himec("similar", result, 0)[2]


def test_onnx_and_torch_engines_agree_on_scenes(model, images):
    pytest.importorskip("torch")
    from model_runtime.engines.torch_engine import TorchEngine

    tiles = TileBatch.from_dates(np.stack(list(images.values())[::5]))
    quantized, expected = (
        create_predictor(model.manifest, engine).predict(tiles).columns
        for engine in (OnnxEngine(model), TorchEngine.from_model(model, "cpu"))
    )
    assert np.mean(np.array(quantized["scene"], object) == expected["scene"]) > 0.95
    assert np.mean(np.array(quantized["caption"], object) == expected["caption"]) > 0.8


def test_bundled_scene_vocabulary_has_no_known_misspelling(model):
    assert [word for word in model.manifest.vocabulary if correct_spelling(word) != word] == []
