"""Periodic evaluation during training, which gives the validation curve."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from model_runtime.training.data.loading import iterate_step_batches

VALIDATIONS_PER_RUN = 10
MIN_INTERVAL_STEPS = 50
MAX_BATCH_COUNT = 16
TRAINING_STEPS_PER_BATCH = 50

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Validation:
    """An evaluation that the training loop repeats.

    Attributes:
        compute_metrics: Returns the metrics by name.
        interval_steps: The number of steps between evaluations. The last step is evaluated too.
    """

    compute_metrics: Callable[[], Mapping[str, float]]
    interval_steps: int

    @torch.no_grad()
    def run(self, module: nn.Module) -> dict[str, float]:
        """Return the metrics, computed without gradients and with `module` in evaluation mode."""
        # Frozen stages train in evaluation mode, so each submodule's mode is restored separately.
        modes = [(submodule, submodule.training) for submodule in module.modules()]
        module.eval()
        metrics = self.compute_metrics()
        for submodule, is_training in modes:
            submodule.training = is_training
        return {name: float(value) for name, value in metrics.items()}


def create_loss_validation(
    dataset: Dataset[Batch],
    compute_losses: Callable[[Batch], dict[str, Tensor]],
    device: torch.device,
    step_count: int,
) -> Validation:
    """Return a validation that averages the losses over the first batches of `dataset`.

    Args:
        dataset: Maps a step to a batch of validation data.
        compute_losses: The training loss function.
        device: The device of the trained module.
        step_count: The length of the training run. The interval and the batch count follow from
            it, so that validation takes a small fraction of the time.
    """
    batch_count = min(1 + step_count // TRAINING_STEPS_PER_BATCH, MAX_BATCH_COUNT)

    def compute_mean_losses() -> dict[str, float]:
        batches = iterate_step_batches(dataset, range(batch_count), device, worker_count=0)
        losses = [compute_losses(batch) for batch in batches]
        return {name: float(sum(row[name] for row in losses)) / batch_count for name in losses[0]}

    interval_steps = max(step_count // VALIDATIONS_PER_RUN, MIN_INTERVAL_STEPS)
    return Validation(compute_mean_losses, interval_steps)
