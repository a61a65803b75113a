from dataclasses import replace

import numpy as np
import pytest

from model_runtime import ChangeRun, Status, TileRecord, save_changes
from model_runtime.core.batches import MaskBatch, PredictionBatch
from model_runtime.core.class_schema import ClassSchema, MaskClass
from model_runtime.core.errors import UnsupportedModelError
from model_runtime.core.manifest import WEIGHTS
from model_runtime.core.model_directory import ModelDirectory, compute_sha256
from model_runtime.predictors.registry import PREDICTORS
from tests.support.rasters import read_features, write_raster

CLASS_NAMES = ("appeared", "flooded", "burned", "cleared", "paved")
STRIPE_HEIGHT = 10


class StripePredictor:
    """Marks one horizontal stripe for each mask class, across the whole tile."""

    date_count = 2
    record_type = TileRecord

    def __init__(self, manifest, engine, settings):
        self.manifest = manifest
        self.engine = engine
        self.mask_classes = manifest.classes.masks

    def predict(self, tiles):
        masks = {}
        for index, mask_class in enumerate(self.mask_classes):
            logits = np.full((len(tiles), 256, 256), -9, np.float32)
            top = 10 + 40 * index
            logits[:, top : top + STRIPE_HEIGHT] = 9
            masks[mask_class.name] = MaskBatch(logits, logits > 0, np.ones(len(tiles), bool))
        row = {"status": Status.OK, "changed": True, "caption": "Stripes."}
        return PredictionBatch({name: [value] * len(tiles) for name, value in row.items()}, masks)


@pytest.fixture
def stripe_model(tmp_path):
    manifest = replace(
        ModelDirectory().manifest,
        architecture="stripes",
        classes=ClassSchema(masks=tuple(MaskClass(name, "#336699") for name in CLASS_NAMES)),
        sha256={WEIGHTS: compute_sha256(b"")},
    )
    manifest.write(tmp_path)
    return tmp_path


def test_registered_model_with_five_classes_runs_into_a_geopackage(
    stripe_model, pixels, tmp_path, monkeypatch
):
    monkeypatch.setitem(PREDICTORS, "stripes", StripePredictor)
    before = write_raster(tmp_path / "before.tif", pixels[0][:256, :512])
    after = write_raster(tmp_path / "after.tif", pixels[1][:256, :512])
    run = ChangeRun(before, after, model=stripe_model, device="cpu", align=False)
    output = save_changes(run, tmp_path / "result.gpkg").output

    assert [tile["caption"] for tile in read_features(output, "tiles")] == ["Stripes."] * 2
    footprints = read_features(output, "footprints")
    assert sorted(footprint["change"] for footprint in footprints) == sorted(CLASS_NAMES)
    # Each stripe is merged across both tiles.
    expected_area = round(512 * STRIPE_HEIGHT * run.grid.pixel_area, 1)
    assert {footprint["area_m2"] for footprint in footprints} == {expected_area}


def test_run_rejects_an_unregistered_architecture(stripe_model, pair):
    with pytest.raises(UnsupportedModelError, match="stripes"):
        ChangeRun(*pair, model=stripe_model)
