import json

import pytest

from model_runtime.core.errors import InvalidDatasetError, InvalidOptionError, WrongModelKindError
from model_runtime.core.manifest import ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.evaluation.evaluate import evaluate_captions, evaluate_model
from model_runtime.predictors.registry import create_predictor


def load_predictor(kind):
    model = ModelDirectory(None, kind)
    return create_predictor(model.manifest, OnnxEngine(model))


@pytest.mark.parametrize(
    ("captions", "named_file"),
    [
        ({"4.png": "A house.", "A\\4.JPG": "A road.", "5.png": "A road."}, r"4\.JPG"),
        ({"4.png": "A house."}, r"5\.png"),
    ],
    ids=["duplicate", "missing"],
)
def test_evaluate_captions_needs_one_caption_per_image(dataset, tmp_path, captions, named_file):
    path = tmp_path / "captions.json"
    path.write_text(json.dumps(captions), encoding="utf-8")
    with pytest.raises(InvalidDatasetError, match=named_file):
        evaluate_captions(path, dataset, "test")


def test_evaluate_captions_rejects_a_layout_without_references(tmp_path):
    (tmp_path / "labels.jsonl").touch()
    with pytest.raises(InvalidOptionError):
        evaluate_captions(tmp_path / "captions.json", tmp_path, "test")


def test_evaluate_model_rejects_a_scene_model_on_pairs(dataset):
    with pytest.raises(WrongModelKindError):
        evaluate_model(load_predictor(ModelKind.SCENES), dataset, "test")


def test_evaluate_model_rejects_the_models_training_split(real_data):
    with pytest.raises(InvalidDatasetError, match="1167"):
        evaluate_model(load_predictor(ModelKind.CHANGE), real_data / "levir_cc", "train")
