"""The resumable optimization loop that trains every network."""

import csv
import logging
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import Dataset
from tqdm import tqdm

from model_runtime.core.atomic import replace_file_atomically
from model_runtime.core.errors import HimecError
from model_runtime.training.data.loading import choose_worker_count, iterate_step_batches
from model_runtime.training.optimizer import ParameterGroups, create_optimizers
from model_runtime.training.preset import Schedule
from model_runtime.training.validation import Validation

logger = logging.getLogger(__name__)

LOG_INTERVAL_STEPS = 25
CHECKPOINT_INTERVAL_SECONDS = 60.0
WARMUP_FRACTION = 0.03
MAX_GRADIENT_NORM = 2.0

Batch = TypeVar("Batch")
ProgressCallback = Callable[[float], object]
"""Receives the completed fraction, from 0 to 1."""
History = list[dict[str, float]]


class DivergenceError(HimecError):
    """A training loss is not finite."""

    code = "training_diverged"

    def __init__(self, stage: str, step: int, losses: Mapping[str, float]) -> None:
        super().__init__(
            f"Training stage {stage} diverged by step {step}: the losses are {losses}. "
            "Lower learning_rate in the preset."
        )


def fit(
    module: nn.Module,
    parameter_groups: ParameterGroups,
    dataset: Dataset[Batch],
    compute_losses: Callable[[Batch], dict[str, Tensor]],
    schedule: Schedule,
    seed: int,
    checkpoint: Path,
    *,
    constant_adam: bool = False,
    validation: Validation | None = None,
    worker_count: int | None = None,
    on_progress: ProgressCallback | None = None,
) -> None:
    """Minimize the sum of the losses, resuming from `checkpoint` if it exists.

    The batch and torch's random state depend only on the seed and the step, so a resumed run
    equals an uninterrupted one. Mean losses and validation metrics are written to a CSV file
    with the checkpoint's stem. The loop waits for the device only when it logs a row.

    Args:
        module: Holds all trained parameters. The caller sets its device and training mode.
        parameter_groups: The parameters with their peak learning rates.
        dataset: Maps a step to its batch; see `training.data.loading`.
        compute_losses: Returns named scalar losses for a batch whose tensors are on the device.
        schedule: Gives the step count and the weight decay.
        seed: Seeds torch's generators at every step.
        checkpoint: The file for the weights, the optimizer states and the history.
        constant_adam: Use Adam at a constant rate, instead of Muon and AdamW with warm-up and
            cosine decay.
        validation: An optional periodic evaluation.
        worker_count: The number of loader processes; by default chosen from the device and CPUs.
        on_progress: Called after every step. It replaces the progress bar.

    Raises:
        DivergenceError: A loss is not finite. The last checkpoint is kept.
    """
    optimizers = create_optimizers(
        module, parameter_groups, schedule.weight_decay, use_muon=not constant_adam
    )
    peak_rates = [group["lr"] for optimizer in optimizers for group in optimizer.param_groups]
    first_step, history = _restore_checkpoint(checkpoint, module, optimizers)
    if first_step >= schedule.steps:
        return
    # Loading a state replaces the optimizers' groups, so they are collected afterwards.
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    parameters = list(module.parameters())
    device = parameters[0].device
    steps = range(first_step, schedule.steps)
    if worker_count is None:
        worker_count = choose_worker_count(device, len(steps))
    logger.info("Training %s: %s on %s, %d workers", checkpoint.stem, steps, device, worker_count)

    progress_bar = tqdm(
        iterate_step_batches(dataset, steps, device, worker_count),
        checkpoint.stem,
        schedule.steps,
        initial=first_step,
        mininterval=2,
        disable=on_progress is not None,
    )
    recent_losses: list[Tensor] = []
    checkpoint_time = time.monotonic()
    for step, batch in enumerate(progress_bar, first_step + 1):
        torch.manual_seed(np.random.default_rng([seed, step]).integers(2**31))
        rate_factor = 1.0 if constant_adam else compute_rate_factor((step - 0.5) / schedule.steps)
        for group, peak_rate in zip(groups, peak_rates, strict=True):
            group["lr"] = peak_rate * rate_factor
        losses = compute_losses(batch)
        loss_vector = torch.stack(list(losses.values()))
        _update_parameters(loss_vector.sum(), parameters, optimizers)
        recent_losses.append(loss_vector.detach())

        is_last = step == schedule.steps
        is_validated = validation is not None and (is_last or step % validation.interval_steps == 0)
        if is_last or is_validated or step % LOG_INTERVAL_STEPS == 0:
            means = dict(zip(losses, torch.stack(recent_losses).mean(dim=0).tolist(), strict=True))
            recent_losses.clear()
            if not all(map(math.isfinite, means.values())):
                raise DivergenceError(checkpoint.stem, step, means)
            progress_bar.set_postfix(means, refresh=False)
            row = {"step": step} | {f"train_{name}": mean for name, mean in means.items()}
            if validation and is_validated:
                row |= {f"val_{name}": value for name, value in validation.run(module).items()}
                logger.info("%s: %s", checkpoint.stem, row)
            history.append(row)
            _write_history(checkpoint.with_suffix(".csv"), history)
            if is_last or time.monotonic() - checkpoint_time >= CHECKPOINT_INTERVAL_SECONDS:
                _save_checkpoint(checkpoint, module, optimizers, step, history)
                checkpoint_time = time.monotonic()
        if on_progress:
            on_progress(step / schedule.steps)


def restore_finished_weights(module: nn.Module, checkpoint: Path, schedule: Schedule) -> bool:
    """Load the weights of `checkpoint` if it has completed `schedule`, and return whether so."""
    if not checkpoint.exists():
        return False
    state = _read_checkpoint(checkpoint)
    if state["step"] < schedule.steps:
        return False
    module.load_state_dict(state["weights"])
    return True


def compute_rate_factor(progress: float) -> float:
    """Return the learning rate's factor at `progress` (0 to 1): linear warm-up, cosine decay."""
    return min(1.0, progress / WARMUP_FRACTION) * (1 + math.cos(math.pi * progress)) / 2


def _update_parameters(
    loss: Tensor, parameters: list[nn.Parameter], optimizers: list[Optimizer]
) -> None:
    for parameter in parameters:
        parameter.grad = None
    torch.autograd.backward(loss)
    nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
    for optimizer in optimizers:
        optimizer.step()


def _write_history(path: Path, history: History) -> None:
    columns = list(dict.fromkeys(column for row in history for column in row))
    with (
        replace_file_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(history)


def _save_checkpoint(
    path: Path, module: nn.Module, optimizers: list[Optimizer], step: int, history: History
) -> None:
    state = {
        "weights": module.state_dict(),
        "optimisers": [optimizer.state_dict() for optimizer in optimizers],
        "step": step,
        "history": history,
    }
    with replace_file_atomically(path) as temporary_path:
        torch.save(state, temporary_path)


def _read_checkpoint(path: Path) -> dict[str, Any]:
    state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    return state


def _restore_checkpoint(
    path: Path, module: nn.Module, optimizers: list[Optimizer]
) -> tuple[int, History]:
    """Load the checkpoint, if any, and return the completed step count and the history."""
    if not path.exists():
        return 0, []
    state = _read_checkpoint(path)
    module.load_state_dict(state["weights"])
    for optimizer, optimizer_state in zip(optimizers, state["optimisers"], strict=True):
        optimizer.load_state_dict(optimizer_state)
    logger.info("Restored %s at step %d", path, state["step"])
    return state["step"], state.get("history", [])
