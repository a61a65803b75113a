"""train, export and evaluate, on a tiny generated data set in the LEVIR-CC layout."""

import codecs
import json
import pickle
import re
import shutil

import numpy as np
import pytest

pytest.importorskip("torch")

import onnxruntime
import torch
from safetensors.torch import load_file

from model_runtime import describe_changes
from model_runtime.cli import main
from model_runtime.core.errors import (
    InvalidOptionError,
    InvalidPresetError,
    InvalidTrainingRunError,
)
from model_runtime.core.manifest import WEIGHTS
from model_runtime.core.model_directory import (
    COMPARE_GRAPH,
    ENCODE_GRAPH,
    GATE_GRAPH,
    MEMORY_GRAPH,
    ModelDirectory,
)
from model_runtime.datasets.provenance import LICENCES, Restriction, get_credit_line
from model_runtime.engines.cascade import get_fusion_inputs
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.engines.torch_engine import TorchEngine
from model_runtime.engines.vision_outputs import VisionRequest
from model_runtime.networks.config import NetworkConfig
from model_runtime.networks.factory import load_network
from model_runtime.networks.vision import SemanticVision
from model_runtime.training import loop
from model_runtime.training.data.imagery.records import DataDirectories, load_training_records
from model_runtime.training.export.run_export import export_run
from model_runtime.training.preset import load_preset
from model_runtime.training.tasks import grounded
from model_runtime.training.tasks.self_training import load_initial_model
from model_runtime.training.train import train_model
from tests.support.datasets import write_masked_scenes, write_tiny_preset

TINY_PRESET_VALUES = {
    "samples": 4,
    "input_size": 64,
    "stream_widths": [8, 8, 16],
    "width": 16,
    "decoder_layers": 1,
    "date_widths": [8, 8, 8, 8],
    "steps": 4,
    "batch_size": 2,
}


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    return write_tiny_preset(tmp_path_factory.mktemp("preset"), "bundled", **TINY_PRESET_VALUES)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return write_masked_scenes(tmp_path_factory.mktemp("data") / "world")


@pytest.fixture(scope="module")
def finished_run(dataset, world, preset, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    command = ["train", dataset, "--world", world, "-o", run, "--preset", preset, "--device", "cpu"]
    assert main(list(map(str, command))) == 0
    return run


@pytest.fixture(scope="module")
def model(finished_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "model"
    assert main(["export", str(finished_run), "-o", str(directory)]) == 0
    return ModelDirectory(directory)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "metric"), [("vision", "val_egypt_f1"), ("language", "val_caption")]
)
def test_train_writes_a_validation_curve(finished_run, stage, metric):
    header = (finished_run / f"{stage}.csv").read_text(encoding="utf-8").splitlines()[0]
    assert metric in header.split(",")


@pytest.mark.slow
def test_train_with_a_transformer_teacher_labels_every_image(dataset, tmp_path):
    preset = write_tiny_preset(tmp_path, "large", **TINY_PRESET_VALUES)
    preset.write_text(preset.read_text().replace("vit_base_patch14_dinov2", "test_vit"))
    train_model(dataset, tmp_path / "run", str(preset), device="cpu")
    with np.load(tmp_path / "run" / grounded.PSEUDO_LABELS_FILE) as archive:
        assert archive.files == ["levir/0/0", "levir/0/1", "levir/1/0", "levir/1/1"]


@pytest.mark.slow
def test_load_initial_model_copies_the_weights_into_wider_layers(model):
    initial = load_network(model).vision
    wider = NetworkConfig(**model.manifest.network | {"date_widths": [16, 16, 16, 16]})
    vision = SemanticVision(wider, model.manifest.classes)
    load_initial_model(vision, model)
    expected = initial.directional[0].project[0].weight
    assert torch.equal(vision.directional[0].project[0].weight[:, : expected.shape[1]], expected)


@pytest.mark.slow
def test_load_initial_model_refuses_another_backbone(model):
    deeper = NetworkConfig(**model.manifest.network | {"backbone": "resnet34"})
    with pytest.raises(InvalidOptionError):
        load_initial_model(SemanticVision(deeper, model.manifest.classes), model)


@pytest.mark.slow
def test_export_records_the_training_pairs_and_vocabulary(model):
    assert model.manifest.seen_pairs == ["0", "1", "egypt/train"]
    assert "rose" in model.manifest.vocabulary


@pytest.mark.slow
def test_export_derives_the_credits_and_licence_from_the_sources(model):
    assert model.manifest.training_data == [get_credit_line("levir"), get_credit_line("egypt")]
    assert model.manifest.licence == LICENCES[Restriction.ACADEMIC]


@pytest.mark.slow
def test_export_records_the_scores_of_every_data_set(model):
    assert model.manifest.scores["val_world"]["egypt_scenes"] == 1


@pytest.mark.slow
def test_exported_graphs_hold_no_copy_of_the_weights(model):
    graph_size = sum(path.stat().st_size for path in model.path.glob("*.onnx"))
    assert graph_size < (model.path / WEIGHTS).stat().st_size / 4


@pytest.mark.slow
def test_load_network_restores_the_trained_weights_from_int8(finished_run, model):
    expected = load_file(finished_run / "trained.safetensors")
    for name, restored in load_network(model).named_parameters():
        assert (restored - expected[name]).norm() <= 0.03 * expected[name].norm() + 1e-6, name


@pytest.mark.slow
def test_both_engines_compute_the_same_features(model, pixels):
    tile_pixels = np.stack(pixels)[None, :, :256, :256]
    request = VisionRequest(date_pairs=((0, 1),))
    features, expected = (
        engine.run_vision(tile_pixels, request)[0].pairs[0].details.features
        for engine in (OnnxEngine(model), TorchEngine.from_model(model, "cpu"))
    )
    assert np.linalg.norm(features - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.slow
def test_export_calibrates_the_gate(model):
    assert model.manifest.gate_margin > 0


@pytest.mark.slow
def test_tile_that_the_gate_clears_has_the_full_networks_embedding(model, pixels):
    tile_pixels = np.stack(pixels)[None, :, :256, :256]
    engine = OnnxEngine(model)
    inputs = get_fusion_inputs(
        *(engine.run_graph(ENCODE_GRAPH, {"image": tile_pixels[:, date]}) for date in (0, 1))
    )
    embedding = engine.run_graph(GATE_GRAPH, inputs)["embedding"]
    expected = engine.run_graph(COMPARE_GRAPH, inputs)["embedding"]
    assert np.linalg.norm(embedding - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.slow
def test_exported_graph_also_loads_by_its_path(model):
    session = onnxruntime.InferenceSession(model.path / MEMORY_GRAPH)
    rng = np.random.default_rng(0)
    inputs = {spec.name: rng.random((2, *spec.shape[1:]), "f4") for spec in session.get_inputs()}
    expected = OnnxEngine(model).run_graph(MEMORY_GRAPH, inputs)["memory"]
    assert np.array_equal(session.run(None, inputs)[0], expected)


@pytest.mark.slow
def test_train_with_finished_vision_and_gate_stages_loads_no_scenes(
    dataset, world, preset, finished_run, tmp_path, monkeypatch
):
    for name in ("vision.pt", "gate.pt"):
        shutil.copy(finished_run / name, tmp_path)
    monkeypatch.delattr(grounded, "load_scenes")
    train_model(dataset, tmp_path, str(preset), device="cpu", world_directories=[world])
    expected = load_file(finished_run / "trained.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "trained.safetensors"), expected)


def test_train_names_a_source_without_a_weight(dataset, preset, tmp_path):
    world = write_masked_scenes(tmp_path / "world", source="atlantis")
    with pytest.raises(InvalidPresetError, match="atlantis"):
        train_model(dataset, tmp_path / "run", str(preset), world_directories=[world])


def test_load_training_records_omits_a_source_of_weight_zero(dataset, world, preset, tmp_path):
    path = tmp_path / "preset.toml"
    path.write_text(re.sub(r"(?m)^egypt = .*", "egypt = 0", preset.read_text()))
    records = load_training_records(DataDirectories(dataset, world=(world,)), load_preset(path))
    assert records.list_sample_names() == ["0", "1"]


@pytest.mark.slow
def test_export_records_the_scores_that_evaluate_reproduces(himec, dataset, model):
    options = ["--split", "val", "--model", model.path, "--json", "--device", "cpu"]
    scores = json.loads(himec("evaluate", dataset, *options)[1])
    assert model.manifest.scores["val"]
    assert scores.items() > model.manifest.scores["val"].items()


@pytest.mark.slow
def test_exported_model_describes_every_tile(model, pair):
    assert len(list(describe_changes(*pair, model=model.path))) == 12


@pytest.mark.slow
def test_train_resumed_with_pickled_datasets_equals_an_uninterrupted_run(
    dataset, world, preset, finished_run, tmp_path, monkeypatch
):
    step_count = 0
    iterate_step_batches = loop.iterate_step_batches

    def iterate_with_interruption(batches, *arguments):
        nonlocal step_count
        # Spawned loader workers receive the data set by pickling.
        for batch in iterate_step_batches(pickle.loads(pickle.dumps(batches)), *arguments):
            step_count += 1
            if step_count == 7:
                raise KeyboardInterrupt
            yield batch

    monkeypatch.setattr(loop, "LOG_INTERVAL_STEPS", 2)
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "iterate_step_batches", iterate_with_interruption)
    with pytest.raises(KeyboardInterrupt):
        train_model(dataset, tmp_path, str(preset), device="cpu", world_directories=[world])
    train_model(dataset, tmp_path, str(preset), device="cpu", world_directories=[world])
    # The four stages, and the interrupted step.
    assert step_count == 4 * 4 + 1
    resumed = load_file(tmp_path / "trained.safetensors")
    expected = load_file(finished_run / "trained.safetensors")
    torch.testing.assert_close(resumed, expected, rtol=0, atol=1e-6)


@pytest.mark.slow
def test_train_refuses_to_resume_with_another_preset(dataset, finished_run):
    with pytest.raises(InvalidTrainingRunError):
        train_model(dataset, finished_run, "bundled")


def test_train_with_an_invalid_preset_creates_no_run_directory(dataset, tmp_path):
    (tmp_path / "preset.toml").write_text("seed = 1", encoding="utf-8")
    with pytest.raises(InvalidPresetError):
        train_model(dataset, tmp_path / "run", str(tmp_path / "preset.toml"))
    assert not (tmp_path / "run").exists()


def test_export_refuses_an_unfinished_run(tmp_path):
    with pytest.raises(InvalidTrainingRunError):
        export_run(tmp_path, tmp_path / "model")


@pytest.fixture
def captions_file(tmp_path):
    captions = {"2.png": "The scene is the same as before.", "3.jpg": "TWO houses rose at the top!"}
    path = tmp_path / "captions.json"
    path.write_bytes(codecs.BOM_UTF8 + json.dumps(captions).encode())
    return path


def test_evaluate_captions_ignores_case_and_byte_order_mark(himec, dataset, captions_file):
    output = himec("evaluate", dataset, "--split", "val", "--captions", captions_file, "--json")[1]
    scores = json.loads(output)
    for metric in ("change_accuracy", "bleu_4", "rouge_l"):
        assert scores[metric] == pytest.approx(100), metric


def test_evaluate_captions_names_the_image_without_a_caption(himec, dataset, captions_file):
    status, _, error = himec("evaluate", dataset, "--split", "train", "--captions", captions_file)
    assert status == 1
    assert "0.png" in error
