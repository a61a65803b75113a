import json

import numpy as np
import pytest

from benchmarks.workspace import HALF, Workspace
from model_runtime import Kind, describe_changes
from model_runtime.core.manifest import ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.datasets.pairs import PairDataset
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.evaluation.inference import predict_field, read_image_pairs
from model_runtime.predictors.registry import create_predictor

# Processors accumulate int8 products differently, which can change a borderline tile's result.
# docs/model.md states these tolerances.
RELATIVE_TOLERANCE = 0.025
ABSOLUTE_TOLERANCES = {
    # Each is the effect of one or two tiles on a metric that has few samples.
    "numbers_stated": 2,
    "numbers_right": 11,
    "small_counts_stated": 7,
    "bare_land_joined": 2,
    "sides_stated": 2,
    "sides_right": 7,
    "swapped_removed": 5,
    "count_error": 0.1,
    "brier": 0.005,
    "changes_found": 15,
    "false_alarms": 2,
    "distinct_captions": 3,
}


def run_evaluate(himec, *arguments):
    return json.loads(himec("evaluate", *arguments, "--json")[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "dataset_name", "split", "scores_key"),
    [
        (ModelKind.CHANGE, "levir_cc", "val", "val"),
        # The held-out city is the only part of this split that the model has not seen.
        (ModelKind.CHANGE, "naip", "train", "val_naip"),
        (ModelKind.CHANGE, "ucm", "val", "val_ucm"),
        (ModelKind.SCENES, "ucm", "val", "val"),
    ],
)
def test_bundled_model_reproduces_its_manifest_scores(
    himec, real_data, kind, dataset_name, split, scores_key
):
    model = ModelDirectory(None, kind)
    scores = run_evaluate(himec, real_data / dataset_name, "--split", split, "--model", model.path)
    expected = {
        key: pytest.approx(value, rel=RELATIVE_TOLERANCE, abs=ABSOLUTE_TOLERANCES.get(key, 0))
        for key, value in model.manifest.scores[scores_key].items()
    }
    assert {key: scores[key] for key in expected} == expected


def test_bundled_model_transfers_to_other_cameras_and_land_cover():
    scores = ModelDirectory().manifest.scores
    assert scores["val_naip"]["changes_found"] >= 71
    assert scores["val_naip"]["false_alarms"] <= 4
    assert scores["val_ucm"]["cover_swaps_flagged"] >= 90
    assert scores["val_ucm"]["half_swaps_flagged"] >= 80
    assert scores["val_ucm"]["false_alarms"] <= 2


@pytest.mark.slow
def test_peer_captions_reproduce_their_documented_scores(himec, real_data):
    dataset = real_data / "levir_cc"
    scores = run_evaluate(himec, dataset, "--captions", dataset / "peer_test_captions.json")
    assert scores["cider"] == pytest.approx(125.2, abs=0.05)
    assert scores["cider_changed"] == pytest.approx(52.6, abs=0.05)
    assert scores["bleu_4"] == pytest.approx(61.3, abs=0.05)
    assert scores["change_accuracy"] == pytest.approx(98.9, abs=0.05)
    assert scores["numbers_stated"] == 32
    assert scores["sides_stated"] == 33


def test_describe_changes_reads_naip_as_published(real_data):
    paths = sorted((real_data / "naip" / "geotiff").glob("long_beach_38_*.tif"))
    (tile,) = describe_changes(*paths)
    assert tile.coverage == 1
    assert tile.kind is Kind.BUILT
    assert tile.geometry.area == pytest.approx((256 * 0.6) ** 2)


@pytest.mark.slow
def test_sensitivity_moves_the_decision_and_not_a_flagged_tiles_probability(real_data, tmp_path):
    mosaics = Workspace(real_data, tmp_path, side=10).get_mosaics(HALF)
    low, high = (list(describe_changes(*mosaics, sensitivity=value)) for value in (0.1, 0.9))
    # The gate's estimate stands for the probability of a tile that it clears.
    flagged = [index for index, tile in enumerate(low) if tile.changed]
    assert [high[index].p_change for index in flagged] == [low[index].p_change for index in flagged]
    probabilities = [tile.p_change for tile in high]
    assert [tile.changed for tile in low] == [p_change >= 0.9 for p_change in probabilities]
    assert [tile.changed for tile in high] == [p_change >= 0.1 for p_change in probabilities]
    assert any(0.1 <= p_change < 0.9 for p_change in probabilities)


@pytest.mark.slow
def test_onnx_and_torch_engines_agree_on_decisions(real_data):
    pytest.importorskip("torch")
    from model_runtime.engines.torch_engine import TorchEngine

    model = ModelDirectory()
    pairs = PairDataset(real_data / "levir_cc").load_pairs("val")
    onnx_decisions, torch_decisions = (
        predict_field(create_predictor(model.manifest, engine), read_image_pairs(pairs), "changed")
        for engine in (OnnxEngine(model), TorchEngine.from_model(model, "cpu"))
    )
    assert np.mean(np.equal(onnx_decisions, torch_decisions)) >= 0.99


@pytest.mark.slow
def test_gpu_benchmark_runs_on_the_cpu(real_data, tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    from benchmarks import gpu

    sizes = {"MOSAIC_REPEATS": 1, "BATCH_COUNT": 1}
    for name, value in sizes.items():
        monkeypatch.setattr(gpu, name, value)
    gpu.benchmark_device(Workspace(real_data, tmp_path, side=2), "cpu")
    assert "The whole job" in capsys.readouterr().out
