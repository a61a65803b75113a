"""Map-style data sets indexed by training step, and their data loader.

A batch depends only on the seed and the step, so results are independent of the worker count and
of resuming. The functions that a data set wraps must be picklable (module-level functions, bound
methods or partials, but no closures) and must not use CUDA, because they run in worker processes.
"""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

MAX_WORKERS = 16
CPUS_PER_WORKER_ON_CPU = 8
# In shorter runs, starting the workers costs more time than they save.
MIN_STEPS_FOR_WORKERS = 50

Item = TypeVar("Item")
Batch = TypeVar("Batch")


@dataclass(frozen=True)
class RandomBatchDataset(Dataset[Batch], Generic[Item, Batch]):
    """Maps a step to a batch of independently drawn samples.

    Attributes:
        draw_sample: Returns one sample, using only the given generator for randomness.
        collate: Combines the samples into a batch.
        batch_size: The number of samples in a batch.
        seed: With the step and the row, seeds each sample's generator.
    """

    draw_sample: Callable[[Generator], Item]
    collate: Callable[[list[Item]], Batch]
    batch_size: int
    seed: int

    def __getitem__(self, step: int) -> Batch:
        generators = _spawn_generators(self.seed, step, self.batch_size)
        return self.collate([self.draw_sample(rng) for rng in generators])


@dataclass(frozen=True)
class EpochBatchDataset(Dataset[Batch], Generic[Item, Batch]):
    """Maps a step to a batch, visiting every sample once per epoch in a seeded order.

    Attributes:
        load_sample: Returns the sample with the given index, augmented with the generator.
        sample_count: The number of samples in an epoch.
        collate: Combines the samples into a batch.
        batch_size: The number of samples in a batch. An epoch's last batch may be smaller.
        seed: Seeds each epoch's permutation and each sample's generator.
    """

    load_sample: Callable[[int, Generator], Item]
    sample_count: int
    collate: Callable[[list[Item]], Batch]
    batch_size: int
    seed: int

    def __getitem__(self, step: int) -> Batch:
        epoch, batch_index = divmod(step, math.ceil(self.sample_count / self.batch_size))
        order = np.random.default_rng([self.seed, epoch]).permutation(self.sample_count)
        start = batch_index * self.batch_size
        indices = order[start : start + self.batch_size].tolist()
        generators = _spawn_generators(self.seed, step, len(indices))
        return self.collate(list(map(self.load_sample, indices, generators)))


def choose_worker_count(device: torch.device, step_count: int) -> int:
    """Return the number of loader processes for a run of `step_count` steps on `device`."""
    if step_count < MIN_STEPS_FOR_WORKERS:
        return 0
    has_affinity = hasattr(os, "sched_getaffinity")
    cpu_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if device.type == "cuda":
        return min(cpu_count - 1, MAX_WORKERS)
    return min(cpu_count // CPUS_PER_WORKER_ON_CPU, MAX_WORKERS)


def iterate_step_batches(
    dataset: Dataset[Batch], steps: range, device: torch.device, worker_count: int
) -> Iterator[Batch]:
    """Yield the batches of `steps` in order.

    Tensors in a batch, also inside tuples, named tuples, lists and dictionaries, are copied to
    `device`: on CUDA asynchronously, from pinned memory. Other values pass unchanged.

    Args:
        dataset: Maps a step to a collated batch.
        steps: The steps to load.
        device: The training device.
        worker_count: The number of loader processes. With 0, this process loads the batches.
    """
    is_cuda = device.type == "cuda"
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=steps,
        num_workers=worker_count,
        collate_fn=_keep_batch,
        pin_memory=is_cuda,
        worker_init_fn=_initialize_worker,
    )
    for batch in loader:
        yield tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=is_cuda), batch)


def _spawn_generators(seed: int, step: int, count: int) -> list[Generator]:
    return np.random.default_rng([seed, step]).spawn(count)


def _keep_batch(batch: Batch) -> Batch:
    return batch


def _initialize_worker(_worker_id: int) -> None:
    # One thread pool per worker would oversubscribe the CPUs.
    cv2.setNumThreads(0)
