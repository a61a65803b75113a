"""The paper's preset and its experiments, at a tiny size."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("torch")

import torch
from safetensors.torch import load_file

from model_runtime import ChangeRun, save_changes
from model_runtime.core.errors import InvalidOptionError
from model_runtime.core.manifest import WEIGHTS
from model_runtime.core.weights_file import SCALE_SUFFIX
from model_runtime.datasets.pairs import PairDataset
from model_runtime.experiments import study
from model_runtime.text.lexicon import FLIP_WORD_MAPS
from model_runtime.text.rewriting import flip_caption
from model_runtime.training import loop, precision
from model_runtime.training.export.run_export import export_run
from model_runtime.training.tasks import captioning
from model_runtime.training.train import train_model
from tests.support.datasets import write_pairs, write_tiny_preset
from tests.support.rasters import read_features

TINY_PRESET_VALUES = {
    "backbone": '"resnet18"',
    "input_size": 64,
    "stream_widths": [16],
    "width": 16,
    "epochs": 2,
    "batch_size": 2,
}


@pytest.fixture(scope="module")
def second_cc(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("second"), "SECOND-CC").parent


@pytest.fixture(scope="module")
def finished_run(second_cc, tmp_path_factory):
    """A run of the paper's preset, in mixed precision on any CPU."""
    directory = tmp_path_factory.mktemp("paper")
    preset = write_tiny_preset(directory, "paper", **TINY_PRESET_VALUES)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(precision, "get_half_dtype", lambda device: torch.bfloat16)
        train_model(second_cc, directory / "run", str(preset))
    return directory / "run"


@pytest.fixture(scope="module")
def checkpoint(finished_run):
    return torch.load(finished_run / "captioning.pt", weights_only=True)


@pytest.fixture(scope="module")
def model(finished_run):
    export_run(finished_run, finished_run.parent / "model")
    return finished_run.parent / "model"


@pytest.mark.slow
def test_paper_preset_trains_with_plain_adam_at_the_paper_rate(checkpoint):
    muon_state, adam_state = checkpoint["optimisers"]
    (group,) = adam_state["param_groups"]
    assert not muon_state["state"]
    assert group["lr"] == 1e-4
    assert group["weight_decay"] == 0


def test_paper_preset_loads_every_pair_once_per_epoch(second_cc, tmp_path, monkeypatch):
    read_counts = Counter()

    def read_image(path):
        read_counts[path] += 1
        return np.zeros((8, 8, 3), np.uint8)

    def load_all_batches(module, groups, dataset, compute_losses, schedule, *_, **options):
        # Spawned loader workers receive the data set by pickling.
        dataset = pickle.loads(pickle.dumps(dataset))
        for step in range(schedule.steps):
            dataset[step]

    monkeypatch.setattr(captioning, "read_cached_image", read_image)
    monkeypatch.setattr(captioning, "fit", load_all_batches)
    values = TINY_PRESET_VALUES | {"epochs": 30, "batch_size": 1}
    train_model(second_cc, tmp_path / "run", str(write_tiny_preset(tmp_path, "paper", **values)))
    pairs = PairDataset(second_cc).load_pairs("train")
    assert read_counts == {path: 30 for pair in pairs for path in (pair.before, pair.after)}


def test_paper_preset_refuses_naip_data(second_cc, tmp_path):
    with pytest.raises(InvalidOptionError):
        train_model(second_cc, tmp_path / "run", "paper", naip_directory=tmp_path)


@pytest.mark.slow
def test_export_stores_every_trained_weight_except_the_phrase_decoder(checkpoint, model):
    sizes = {name: weight.numel() for name, weight in checkpoint["weights"].items()}
    phrase_decoder_size = sum(size for name, size in sizes.items() if "phrase_decoder" in name)
    exported_size = sum(
        weight.numel()
        for name, weight in load_file(model / WEIGHTS).items()
        if not name.endswith(SCALE_SUFFIX)
    )
    assert phrase_decoder_size > 0
    assert exported_size == sum(sizes.values()) - phrase_decoder_size


@pytest.mark.slow
def test_caption_only_model_writes_captions_without_counts_or_footprints(model, pair, tmp_path):
    summary = save_changes(ChangeRun(*pair, model=model, sensitivity=0.95), tmp_path / "out.gpkg")
    changed_tiles = [tile for tile in read_features(summary.output) if tile["changed"]]
    assert changed_tiles
    assert summary.footprints_output is None
    assert not [tile["caption"] for tile in changed_tiles if "<" in tile["caption"]]
    assert all(np.isnan(tile["appeared"]) for tile in changed_tiles)


@pytest.mark.slow
def test_experiments_write_a_table_and_a_plot_and_resume(himec, second_cc, tmp_path, monkeypatch):
    monkeypatch.setattr(study, "SEEDS", (42, 7))
    preset = write_tiny_preset(tmp_path, "experiments", **TINY_PRESET_VALUES)
    output = tmp_path / "study"
    command = ["experiments", second_cc, "-o", output, "--preset", preset]
    table = himec(*command)[1]
    rows = (output / "results.md").read_text(encoding="utf-8").splitlines()[2:]
    assert len(rows) == 9
    assert all("±" in row for row in rows)
    assert 0 < json.loads((output / "mismatched_7_test.json").read_bytes())["own"]["distance"] < 2
    assert Image.open(output / "results.png").width > 500

    (output / "matched_7_test.json").unlink()
    checkpoint_names = []

    def record_fit(*arguments, **options):
        checkpoint_names.append(arguments[-1].name)
        loop.fit(*arguments, **options)

    monkeypatch.setattr(captioning, "fit", record_fit)
    assert himec(*command)[1] == table
    assert checkpoint_names == ["matched_7.pt"]


@pytest.mark.parametrize("flip", FLIP_WORD_MAPS)
def test_image_flip_agrees_with_caption_flip(tmp_path, flip):
    pixels = np.zeros((256, 256, 3), np.uint8)
    pixels[0, 0] = 255
    Image.fromarray(pixels).save(tmp_path / "image.png")
    flipped = captioning.read_transformed_image(tmp_path / "image.png", flip)
    ((row, column),) = np.argwhere(flipped[..., 0])
    expected = f"{'bottom' if row else 'top'} {'right' if column else 'left'}"
    assert flip_caption("top left", flip) == expected
