import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image

from model_runtime.core.errors import InvalidDatasetError, UnsupportedModelError
from model_runtime.core.logit_levels import encode_levels
from model_runtime.core.manifest import Architecture
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.records import Change, Footprint, Status, TileRecord
from model_runtime.datasets.synthetic.scene import TRANSFORM
from model_runtime.engines.vision_outputs import DateOutputs, TileVision
from model_runtime.evaluation.evaluate import evaluate_model
from model_runtime.evaluation.footprint_scores import count_building_matches

BLANK = np.full((256, 256, 3), 90, np.uint8)


class BrightRoofPredictor:
    """Predicts that white pixels are buildings, and is its own engine."""

    date_count = 2
    batch_size = 3

    def __init__(self, architecture=Architecture.SEMANTIC):
        self.manifest = replace(ModelDirectory().manifest, architecture=architecture)
        self.engine = self

    def run_vision(self, pixels, _request):
        covers = np.zeros((len(self.manifest.classes.covers), 1, 1))
        buildings = encode_levels(pixels[:, 0].min(axis=-1) - 170.0)
        return [TileVision({0: DateOutputs(levels, covers)}, []) for levels in buildings]


def write_scene(directory, source, images, mask, pixel_size_m=0.5):
    roles = ["image"] if len(images) == 1 else ["before", "after"]
    record = {"source": source, "name": "0", "split": "val", "pixel_size_m": pixel_size_m}
    for role, pixels in zip([*roles, "mask"], [*images, mask], strict=True):
        record[role] = f"{source}_{role}.png"
        Image.fromarray(pixels).save(directory / record[role])
    with (directory / "index.jsonl").open("a", encoding="utf-8") as index:
        print(json.dumps(record), file=index)


def make_box(left, top, right, bottom):
    return shapely.box(*(TRANSFORM @ (left, bottom)), *(TRANSFORM @ (right, top)))


def make_record(geometry, **fields):
    return TileRecord(0, 0, 0, geometry, Status.OK, 1.0, pair="0.tif", **fields)


def score_records(directory, records):
    return evaluate_model(BrightRoofPredictor(), directory, "val", lambda *_: records).scores


@pytest.mark.parametrize(("width", "expected_matches"), [(20, 1), (10, 1), (9, 0)])
def test_count_building_matches_needs_an_iou_of_one_half(width, expected_matches):
    actual = np.zeros((30, 30), bool)
    actual[:20, :20] = True
    labels = np.zeros((30, 30), np.int32)
    labels[:20, :width] = 1
    counts = count_building_matches(labels, actual, np.zeros_like(actual), 60)
    assert counts.true_positives == expected_matches


def test_count_building_matches_counts_a_halved_building_once():
    actual = np.ones((20, 20), bool)
    labels = np.repeat([[1] * 10 + [2] * 10], 20, axis=0)
    assert count_building_matches(labels, actual, ~actual, 60).true_positives == 1


def test_count_building_matches_ignores_a_small_building_and_its_footprint():
    actual = np.zeros((30, 30), bool)
    actual[:5, :5] = True
    counts = count_building_matches(actual.astype(np.int32), actual, np.zeros_like(actual), 60)
    assert counts.actual == 0
    assert counts.predicted == 0


def test_disaster_scores_removed_footprints_outside_ignored_buildings(tmp_path):
    mask = np.zeros((256, 256), np.uint8)
    for column, value in enumerate([3, 3, 2, 4, 1]):
        mask[:20, 40 * column : 40 * column + 20] = value
    write_scene(tmp_path, "wildfire", [BLANK, BLANK], mask)
    changes = [Change.REMOVED, Change.APPEARED, Change.REMOVED, Change.REMOVED, Change.REMOVED]
    footprints = tuple(
        Footprint(make_box(40 * column, 0, 40 * column + 20, 20), change, 100, 1, 0)
        for column, change in enumerate(changes)
    )
    scores = score_records(tmp_path, [make_record(make_box(0, 0, 256, 256), footprints=footprints)])
    # One of two destroyed buildings is found, and one intact building is a false positive.
    assert scores["wildfire_pixel_f1"] == 0.5
    assert scores["wildfire_building_f1"] == 0.5


def test_cropland_scores_tiles_by_their_marked_area(tmp_path):
    mask = np.zeros((256, 256), np.uint8)
    tiles = [
        (1600, True, "Something has changed here."),
        (1600, True, "A road has been built."),
        (1600, False, "The scene is the same as before."),
        (1560, True, "Some water has given way to other cover."),
        (0, True, "A house has been built."),
        (0, False, "The scene is the same as before."),
    ]
    records = []
    for column, (pixel_count, changed, caption) in enumerate(tiles):
        left = 40 * column
        mask[: pixel_count // 40, left : left + 40] = 1
        geometry = make_box(left, 0, left + 40, 256)
        records.append(make_record(geometry, changed=changed, caption=caption))
    write_scene(tmp_path, "cropland", [BLANK, BLANK], mask)
    scores = score_records(tmp_path, records)
    assert scores["cropland_changes_flagged"] == pytest.approx(66.6667)
    assert scores["cropland_unmarked_flagged"] == 50
    assert scores["cropland_unspecific_captions"] == 50


def test_a_pair_that_the_pipeline_skips_is_an_error(tmp_path):
    write_scene(tmp_path, "egypt", [BLANK, BLANK], BLANK[..., 0])
    with pytest.raises(InvalidDatasetError, match="egypt_before"):
        score_records(tmp_path, [])


def test_evaluate_scores_the_pipelines_footprints_with_intervals(himec, pixels, tmp_path):
    before, after = (image[:256, 256:512] for image in pixels)
    mask = np.zeros((256, 256), np.uint8)
    for x in (158, 218):
        mask[54:84, x - 17 : x + 17] = 1
    write_scene(tmp_path, "egypt", [before, after], mask)
    scores = json.loads(himec("evaluate", tmp_path, "--split", "val", "--json")[1])
    assert scores["egypt_building_f1"] == 1
    assert scores["egypt_pixel_f1"] > 0.7
    assert scores["intervals"]["egypt_building_f1"] == [1, 1]


@pytest.mark.parametrize("pixel_size_m", [0.5, 1.0])
def test_building_mask_is_scored_across_tiles_outside_unlabelled_pixels(tmp_path, pixel_size_m):
    mask = np.zeros((280, 300), np.uint8)
    mask[240:270, 110:280] = 1
    mask[:20, :20] = 255
    image = np.dstack([np.where(mask, 255, 90).astype(np.uint8)] * 3)
    write_scene(tmp_path, "cities", [image], mask, pixel_size_m)
    write_scene(tmp_path, "roads", [image], np.zeros_like(mask))
    scores = evaluate_model(BrightRoofPredictor(), tmp_path, "val").scores
    expected = {"cities_scenes": 1, "cities_pixel_f1": 1, "cities_building_f1": 1}
    assert scores == pytest.approx(expected, abs=0.005)


def test_single_images_need_a_model_with_a_building_mask(tmp_path):
    write_scene(tmp_path, "cities", [BLANK], np.ones((256, 256), np.uint8))
    with pytest.raises(UnsupportedModelError, match="buildings of one image"):
        evaluate_model(BrightRoofPredictor(Architecture.HIMEC), tmp_path, "val")
