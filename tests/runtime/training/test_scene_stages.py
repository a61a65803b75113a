import json

import pytest

pytest.importorskip("torch")

import torch
from safetensors.torch import load as load_weights

from model_runtime.cli import main
from model_runtime.core.manifest import WEIGHTS, ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.scene_classes import OBJECTS, SCENE_CLASSES, count_scene_attributes
from model_runtime.networks.config import SceneConfig
from model_runtime.networks.scene_captioner import SceneLanguage
from tests.support.datasets import write_scene_images, write_tiny_preset

TINY = {"input_size": 96, "width": 16, "steps": 2, "batch_size": 2, "views": 1, "seeds": [1, 2]}


def train_tiny_model(directory, **overrides):
    preset = write_tiny_preset(directory, "scenes", **TINY, **overrides)
    dataset = write_scene_images(directory / "ucm")
    assert main(["train", str(dataset), "-o", str(directory / "run"), "--preset", str(preset)]) == 0


def read_stage_names(directory):
    lines = (directory / "run" / "stages.md").read_text("utf-8").splitlines()
    return [line.split()[1] for line in lines if "±" in line]


def read_checkpoint_shapes(path):
    weights = torch.load(path, weights_only=True)["weights"]
    return sorted(tensor.shape for tensor in weights.values())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A directory with the data set `ucm`, the finished `run` and the exported `model`."""
    directory = tmp_path_factory.mktemp("scene_stages")
    train_tiny_model(directory)
    assert main(["export", str(directory / "run"), "-o", str(directory / "model")]) == 0
    return directory


@pytest.fixture
def model(trained):
    return ModelDirectory(trained / "model", ModelKind.SCENES)


@pytest.mark.slow
def test_train_scores_all_three_stages(trained):
    assert read_stage_names(trained) == ["Fusion", "Retrieval", "Relevance"]


@pytest.mark.slow
def test_train_skips_a_disabled_stage(tmp_path):
    train_tiny_model(tmp_path, retrieval="false")
    assert read_stage_names(tmp_path) == ["Fusion", "Relevance"]


@pytest.mark.slow
def test_exported_vocabulary_has_corrected_spelling(model):
    assert "surrounded" in model.manifest.vocabulary
    assert "surounded" not in model.manifest.vocabulary


@pytest.mark.slow
def test_exported_weights_exclude_the_discriminator(trained, model):
    decoder_shapes = read_checkpoint_shapes(trained / "run" / "fusion_1.pt")
    adversarial_shapes = read_checkpoint_shapes(trained / "run" / "retrieval_1.pt")
    weights = load_weights(model.read_file(WEIGHTS))
    exported_shapes = sorted(
        tensor.shape for key, tensor in weights.items() if not key.startswith("vision.")
    )
    assert len(adversarial_shapes) > len(decoder_shapes)
    assert exported_shapes == decoder_shapes


@pytest.mark.slow
def test_evaluate_reproduces_the_exported_manifest_scores(himec, trained, model):
    output = himec("evaluate", trained / "ucm", "--split", "val", "--model", model.path, "--json")[
        1
    ]
    scores = json.loads(output)
    expected = model.manifest.scores["val"]
    assert {key: scores[key] for key in expected} == expected


@pytest.mark.slow
def test_scenes_command_runs_the_exported_model(himec, model, pair, tmp_path):
    _, output, _ = himec("scenes", pair[1], "-o", tmp_path / "scenes.gpkg", "--model", model.path)
    assert "12 tiles" in output


def test_cached_decoding_equals_teacher_forced_decoding():
    language = SceneLanguage(SceneConfig("resnet18", 96, 16, 8, 0.0), 20, SCENE_CLASSES)
    features = torch.randn(2, 1 + len(OBJECTS), 16)
    memory = language(features, torch.rand(2, count_scene_attributes(SCENE_CLASSES)))
    tokens = torch.randint(20, (2, 5))
    cache = memory[:, :, :0]
    expected, _ = language.scene_decoder(tokens, memory, cache)
    for position in range(5):
        logits, cache = language.scene_decoder(tokens[:, [position]], memory, cache)
        assert torch.allclose(logits[:, 0], expected[:, position], atol=1e-5)
