"""Cloud and the segmentation fields, from the semantic predictor to every output."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from model_runtime import (
    ChangeRun,
    export_training_data,
    find_similar,
    save_changes,
    summarise_zones,
    write_report,
)
from model_runtime.core.batches import PredictionBatch
from model_runtime.core.change_classes import SEMANTIC_CLASSES
from model_runtime.core.errors import InvalidOptionError, ResumeMismatchError
from model_runtime.core.manifest import WEIGHTS, Architecture
from model_runtime.core.model_directory import VISION_GRAPH, ModelDirectory, compute_sha256
from model_runtime.datasets.synthetic.scene import write_pair
from model_runtime.predictors.registry import PREDICTORS
from model_runtime.predictors.scenes import ScenePredictor
from model_runtime.predictors.semantic import SemanticPredictor
from model_runtime.results.layer import ResultLayer
from tests.runtime.predictors.test_semantic import VOCABULARY, DrawnEngine
from tests.runtime.results.test_upgrade import (
    copy_stored_result,
    read_stored_json,
    relocate_rasters,
)
from tests.support.rasters import (
    create_map_box,
    read_features,
    store_reviews,
    write_raster,
    write_shapes,
)

CHANGED, OBSCURED, UNCHANGED, PARTLY_CLOUDY = TILE_IDS = range(4)
BASE_PIXEL_VALUE = 30


class TileEngine(DrawnEngine):
    """Selects each tile's outputs by its id, which the earlier date's first pixel encodes."""

    batch_size = 1

    def __init__(self):
        self.tiles = [DrawnEngine() for _ in TILE_IDS]
        self.tiles[CHANGED].draw_building((16, 48, 16, 48))
        self.tiles[OBSCURED].draw_cover(1, "cloud", (0, 256, 0, 256))
        self.tiles[PARTLY_CLOUDY].draw_cover(1, "cloud", (0, 64, 0, 256))

    def run_graph(self, graph_name, inputs):
        if graph_name != VISION_GRAPH:
            return super().run_graph(graph_name, inputs)
        tile_ids = inputs["before"][:, 0, 0, 0] - BASE_PIXEL_VALUE
        outputs = [self.tiles[tile_id].logits for tile_id in tile_ids]
        return {name: np.concatenate([tile[name] for tile in outputs]) for name in outputs[0]}


@pytest.fixture
def engine():
    return TileEngine()


@pytest.fixture
def model(engine, tmp_path, monkeypatch):
    def create_predictor(manifest, _engine, settings):
        return SemanticPredictor(manifest, engine, settings)

    monkeypatch.setitem(PREDICTORS, Architecture.SEMANTIC, create_predictor)
    replace(
        ModelDirectory().manifest,
        architecture=Architecture.SEMANTIC,
        classes=SEMANTIC_CLASSES,
        vocabulary=VOCABULARY,
        change_threshold=0.0,
        sha256={WEIGHTS: compute_sha256(b"")},
    ).write(tmp_path)
    return tmp_path


@pytest.fixture
def create_run(model, tmp_path):
    # The full contrast keeps the pixel values, and so the tile ids, from being stretched.
    texture = np.random.default_rng(0).integers(180, size=(256, 256, 3), dtype=np.uint8)
    texture[0, 0] = 0
    before = np.hstack([texture + BASE_PIXEL_VALUE + tile_id for tile_id in TILE_IDS])
    rasters = [write_raster(tmp_path / f"{date}.tif", before + 20 * date) for date in (0, 1)]
    return lambda **options: ChangeRun(*rasters, model=model, device="cpu", align=False, **options)


@pytest.fixture
def summary(create_run, tmp_path):
    return save_changes(create_run(), tmp_path / "out.gpkg")


@pytest.fixture
def summarise_zone(summary, tmp_path):
    def summarise_zone(left, right):
        zones = write_shapes(tmp_path / "zones.gpkg", [create_map_box(left, 1, right, 60)])
        summarise_zones(summary.output, zones, tmp_path / "summary.gpkg")
        return read_features(tmp_path / "summary.gpkg")[0]

    return summarise_zone


def test_summary_counts_obscured_tiles(summary):
    assert summary.obscured == 1
    assert "(1 changed, 1 obscured)" in str(summary)


def test_result_stores_the_segmentation_fields(summary):
    tiles = read_features(summary.output, "tiles")
    expected = {"position": "top left", "size": "small", "changed_fraction": 0.0156, "cloud": 0}
    assert {name: tiles[CHANGED][name] for name in expected} == expected
    assert tiles[OBSCURED]["cloud"] == 1
    assert 0.25 <= tiles[PARTLY_CLOUDY]["cloud"] < 0.5


def test_result_has_a_format_that_release_0_3_refuses(summary):
    assert read_stored_json(summary.output)["format_version"] == 4
    assert ResultLayer(summary.output, "tiles").read_metadata().segments_dates


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_shapefile_with_a_truncated_field_name_can_be_overwritten(create_run, tmp_path):
    for _ in range(2):
        save_changes(create_run(), tmp_path / "out.shp", overwrite=True)
    assert read_features(tmp_path / "out.shp")[CHANGED]["changed_fr"] == 0.0156


def test_overwriting_a_result_of_release_0_3_stores_the_obscured_category(create_run, tmp_path):
    path = copy_stored_result("0.3.0", tmp_path)
    save_changes(create_run(), path, overwrite=True, discard_review=True)
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT styleQML FROM layer_styles WHERE f_table_name = 'tiles' AND useAsDefault"
        ((qml,),) = database.execute(query)
    assert 'value="obscured"' in qml


def test_report_counts_obscured_tiles(summary, tmp_path):
    write_report(summary.output, tmp_path / "report.html")
    assert "Cloud or smoke obscures 1 tile," in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("columns", [(300, 400), (300, 520), (800, 900)])
def test_zone_under_cloud_has_null_counts(summarise_zone, columns):
    zone = summarise_zone(*columns)
    assert np.isnan([zone[name] for name in ("built", "built_m2", "removed", "removed_m2")]).all()
    assert zone["captions"] == "1 tile: Obscured by cloud or smoke, wholly or in part."


def test_zone_beside_cloud_has_zero_counts(summarise_zone):
    assert summarise_zone(512, 768)["built"] == 0


def test_zone_with_cloud_keeps_its_visible_buildings(summarise_zone):
    zone = summarise_zone(1, 400)
    assert zone["built"] == 1
    assert zone["captions"].startswith("1 tile: Appear built. | 1 tile: Obscured")


def test_find_similar_omits_obscured_tiles(summary):
    tile_ids = {match.tile_id for match in find_similar(summary.output, CHANGED)}
    assert tile_ids == {UNCHANGED, PARTLY_CLOUDY}


def test_find_similar_refuses_an_obscured_query(summary):
    with pytest.raises(InvalidOptionError, match="obscured"):
        find_similar(summary.output, OBSCURED)


def test_export_omits_obscured_tiles(summary, tmp_path):
    store_reviews(summary.output, {CHANGED: "accepted", OBSCURED: "accepted"})
    assert export_training_data(summary.output, tmp_path / "dataset").tiles == 1


def test_was_now_captions_only_clear_changed_tiles(create_run, engine, monkeypatch):
    def predict_scenes(self, tiles):
        return PredictionBatch({"caption": ["A field."] * len(tiles)})

    monkeypatch.setattr(ScenePredictor, "predict", predict_scenes)
    engine.tiles[PARTLY_CLOUDY].draw_building((200, 232, 100, 132))
    tiles = list(create_run(was_now=True))
    assert tiles[PARTLY_CLOUDY].changed
    assert [tile.now for tile in tiles] == ["A field.", None, None, None]


def test_resume_keeps_obscured_tiles(create_run, summary, tmp_path):
    def interrupt_after_obscured_tile(done_count):
        if done_count > OBSCURED:
            raise KeyboardInterrupt

    path = tmp_path / "resumed.gpkg"
    with pytest.raises(KeyboardInterrupt):
        save_changes(create_run(), path, on_progress=interrupt_after_obscured_tile)
    save_changes(create_run(), path, resume=True)
    np.testing.assert_equal(read_features(path, "tiles"), read_features(summary.output, "tiles"))


def test_resume_of_release_0_3_with_a_new_model_names_the_remedy(model, tmp_path):
    path = copy_stored_result("0.3.0_interrupted", tmp_path)
    rasters = write_pair(tmp_path / "rasters")
    relocate_rasters(path, rasters)
    with pytest.raises(ResumeMismatchError, match=r"model is .* resources/models .* overwrite"):
        save_changes(ChangeRun(*rasters, model=model, device="cpu"), path, resume=True)
    assert len(read_features(path, "tiles")) == 5
