"""The training loop and its data sets, on a small regression problem."""

import csv
from functools import partial

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from model_runtime.training import loop
from model_runtime.training.data import loading
from model_runtime.training.data.loading import EpochBatchDataset, RandomBatchDataset
from model_runtime.training.preset import Schedule
from model_runtime.training.validation import Validation, create_loss_validation

SCHEDULE = Schedule(steps=60, batch_size=4, learning_rate=0.1, weight_decay=0.01)


def draw_vector(rng):
    return rng.normal(size=16).astype(np.float32)


def collate_vectors(vectors):
    return torch.from_numpy(np.stack(vectors))


DATASET = RandomBatchDataset(draw_vector, collate_vectors, SCHEDULE.batch_size, seed=0)


def create_module():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(16, 16))


def train_module(checkpoint, module=None, **options):
    module = module or create_module()

    def compute_losses(batch):
        return {"error": (module(batch) - batch).square().mean()}

    groups = [(module.parameters(), SCHEDULE.learning_rate)]
    loop.fit(module, groups, DATASET, compute_losses, SCHEDULE, 0, checkpoint, **options)
    return module


def read_history(checkpoint):
    with checkpoint.with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def interrupt_at_step_40(progress):
    if progress == 40 / SCHEDULE.steps:
        raise KeyboardInterrupt


def test_fit_reduces_the_loss(tmp_path):
    train_module(tmp_path / "stage.pt")
    losses = [float(row["train_error"]) for row in read_history(tmp_path / "stage.pt")]
    assert losses[-1] < losses[0] / 2


def test_fit_after_an_interruption_equals_an_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    expected = train_module(tmp_path / "whole.pt")
    with pytest.raises(KeyboardInterrupt):
        train_module(tmp_path / "resumed.pt", on_progress=interrupt_at_step_40)
    progress = []
    resumed = train_module(tmp_path / "resumed.pt", on_progress=progress.append)
    assert len(progress) == SCHEDULE.steps - loop.LOG_INTERVAL_STEPS
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert read_history(tmp_path / "resumed.pt") == read_history(tmp_path / "whole.pt")


def test_fit_writes_no_checkpoint_before_the_interval_has_elapsed(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_module(tmp_path / "stage.pt", on_progress=interrupt_at_step_40)
    assert not (tmp_path / "stage.pt").exists()


@pytest.mark.slow
def test_fit_with_spawned_workers_equals_fit_without_workers(tmp_path, monkeypatch):
    expected = train_module(tmp_path / "serial.pt", worker_count=0)
    spawning_loader = partial(loading.DataLoader, multiprocessing_context="spawn")
    monkeypatch.setattr(loading, "DataLoader", spawning_loader)
    parallel = train_module(tmp_path / "parallel.pt", worker_count=1)
    torch.testing.assert_close(parallel.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_fit_logs_validation_metrics_at_each_interval_and_at_the_end(tmp_path):
    train_module(tmp_path / "stage.pt", validation=Validation(lambda: {"f1": 0.5}, 40))
    metrics_by_step = {row["step"]: row["val_f1"] for row in read_history(tmp_path / "stage.pt")}
    assert metrics_by_step == {"25": "", "40": "0.5", "50": "", "60": "0.5"}


def test_fit_raises_on_a_non_finite_loss_and_saves_no_checkpoint(tmp_path):
    module = create_module()
    module[1].bias.data.fill_(np.nan)
    with pytest.raises(loop.DivergenceError):
        train_module(tmp_path / "stage.pt", module)
    assert not (tmp_path / "stage.pt").exists()


def test_validation_runs_in_evaluation_mode_and_restores_each_submodule():
    module = create_module()
    module[1].eval()
    metrics = Validation(lambda: {"is_training": module[0].training}, 1).run(module)
    assert metrics == {"is_training": 0}
    assert [layer.training for layer in module] == [True, False]


def test_loss_validation_averages_the_first_batches():
    validation = create_loss_validation(
        torch.tensor([1.0, 2.0, 6.0, 99.0]), lambda batch: {"x": batch}, torch.device("cpu"), 100
    )
    assert validation.compute_metrics() == {"x": 3}


def test_random_batch_dataset_draws_distinct_samples_for_all_steps_and_rows():
    samples = torch.cat([DATASET[step] for step in range(3)])
    assert len(samples.unique(dim=0)) == 3 * SCHEDULE.batch_size


def test_epoch_batch_dataset_visits_every_sample_once_per_epoch_in_a_new_order():
    dataset = EpochBatchDataset(lambda index, rng: index, 10, list, batch_size=4, seed=0)
    first_epoch = dataset[0] + dataset[1] + dataset[2]
    second_epoch = dataset[3] + dataset[4] + dataset[5]
    assert sorted(first_epoch) == list(range(10))
    assert sorted(second_epoch) == list(range(10))
    assert first_epoch != second_epoch


@pytest.mark.parametrize(
    ("device", "cpu_count", "step_count", "expected"),
    [("cuda", 16, 1000, 15), ("cuda", 128, 1000, 16), ("cuda", 16, 10, 0), ("cpu", 4, 1000, 0)],
)
def test_choose_worker_count_depends_on_device_cpus_and_run_length(
    monkeypatch, device, cpu_count, step_count, expected
):
    monkeypatch.setattr(loading.os, "sched_getaffinity", lambda _: range(cpu_count), raising=False)
    assert loading.choose_worker_count(torch.device(device), step_count) == expected
