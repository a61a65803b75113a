import json

import numpy as np
import pytest
from affine import Affine

from model_runtime import ChangeRun, export_training_data, save_changes
from model_runtime.core.tiles import GAP_FILL
from model_runtime.datasets.images import read_image
from model_runtime.datasets.pairs import PairDataset
from model_runtime.datasets.synthetic.scene import TRANSFORM
from tests.support.rasters import store_reviews, write_raster

pytestmark = pytest.mark.slow

DECISIONS = {10: "accepted", 8: "rejected", 1: "A café opened!", 0: "accepted", 3: "rejected"}


def load_exported_pairs(directory):
    data = PairDataset(directory)
    ids = {
        entry["filename"]: entry["tile_id"]
        for entry in json.loads(data.index_path.read_text())["images"]
    }
    return {
        ids[pair.before.name]: pair
        for split in ("train", "val")
        if data.has_split(split)
        for pair in data.load_pairs(split)
    }


def test_export_writes_one_pair_for_each_reviewed_tile(himec, result, records, pixels, tmp_path):
    store_reviews(result, DECISIONS)
    assert "5 reviewed tiles (2 changed)" in himec("training-data", result, "-o", tmp_path / "d")[1]
    pairs, same = load_exported_pairs(tmp_path / "d"), (False, ("the scene is the same as before",))
    assert {tile: (pair.changed, pair.captions) for tile, pair in pairs.items()} == {
        10: (True, (records[10].caption.lower().rstrip("."),)),
        1: (True, ("a café opened",)),
        3: same,
        8: same,
        0: same,
    }
    assert np.array_equal(read_image(pairs[1].after), pixels[1][:256, 256:512])
    assert "LEVIR" not in PairDataset(tmp_path / "d").credit


def test_export_names_and_deduplicates_tiles_by_their_pixels(result, pixels, tmp_path):
    twice = [
        write_raster(tmp_path / f"{date}.tif", np.hstack([image[:256, 256:512]] * 2))
        for date, image in enumerate(pixels)
    ]
    other = save_changes(ChangeRun(*twice), tmp_path / "other.gpkg").output
    store_reviews(result, {1: "accepted"})
    store_reviews(other, {0: "accepted", 1: "accepted"})
    export_training_data(result, tmp_path / "d")
    assert export_training_data(other, tmp_path / "e").tiles == 1
    assert (
        load_exported_pairs(tmp_path / "e")[0].name == load_exported_pairs(tmp_path / "d")[1].name
    )


def test_export_fills_a_gap_of_one_date_in_both(pair, pixels, tmp_path):
    short = write_raster(tmp_path / "short.tif", pixels[1][:200])
    result = save_changes(ChangeRun(pair[0], short), tmp_path / "r.gpkg").output
    store_reviews(result, {1: "accepted"})
    tile = load_exported_pairs(tmp_path / export_training_data(result, tmp_path / "d").output)[1]
    assert (read_image(tile.before)[200:] == GAP_FILL).all()


def test_export_overwrites_only_an_earlier_export(himec, result, tmp_path):
    assert "no reviewed tiles" in himec("training-data", result, "-o", tmp_path / "d")[2]
    store_reviews(result, DECISIONS)
    command = ("training-data", result, "-o", tmp_path / "d")
    assert himec(*command)[0] == 0
    assert "--overwrite" in himec(*command)[2]
    assert himec(*command, "--overwrite")[0] == 0
    (tmp_path / "d" / "LevirCCcaptions.json").write_text(json.dumps({"images": []}))
    assert "holds other data" in himec(*command, "--overwrite")[2]
    assert len(list((tmp_path / "d").rglob("*.png"))) == 10


def test_export_of_given_rasters_keeps_bands_and_checks_coverage(himec, pair, pixels, tmp_path):
    himec("describe", *pair, "-o", tmp_path / "r.gpkg", "--before-bands", "3,2,1")
    store_reviews(tmp_path / "r.gpkg", {1: "accepted"})
    command = (
        "training-data",
        tmp_path / "r.gpkg",
        "-o",
        tmp_path / "d",
        "--overwrite",
        "--before",
    )
    assert himec(*command, pair[0])[0] == 0
    assert np.array_equal(
        read_image(load_exported_pairs(tmp_path / "d")[1].before), pixels[0][:256, 256:512, ::-1]
    )
    shifted = Affine(*TRANSFORM[:5], TRANSFORM.f - 64)
    moved = write_raster(tmp_path / "shifted.tif", pixels[0], transform=shifted, compress="lzw")
    assert "do not cover the tile 1" in himec(*command, moved)[2]


def test_export_keeps_a_stated_change_whatever_its_caption_says(result, tmp_path):
    store_reviews(result, {5: "No change."})
    export_training_data(result, tmp_path / "d")
    assert load_exported_pairs(tmp_path / "d")[5].changed
