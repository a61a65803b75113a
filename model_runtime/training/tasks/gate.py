"""Distils the gate from the frozen vision network, whose outputs are computed once and cached."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate
from tqdm import tqdm

from model_runtime.core.tiles import Pixels
from model_runtime.networks.gate import Gate, compute_gate_inputs
from model_runtime.networks.vision import (
    STATISTICS_STRIDE,
    SemanticVision,
    split_dates,
    summarize_cells,
)
from model_runtime.training.data.imagery.random_crop import crop_sample, sample_transform
from model_runtime.training.data.imagery.sample import Scene
from model_runtime.training.data.imagery.samplers import PairSampler, SceneMixture
from model_runtime.training.data.loading import (
    RandomBatchDataset,
    choose_worker_count,
    iterate_step_batches,
)
from model_runtime.training.loop import fit
from model_runtime.training.precision import create_autocast, get_half_dtype
from model_runtime.training.preset import GateRecipe

REAL_PAIR_PROBABILITY = 0.5
"""The share of samples that are real pairs, without augmentation or composed changes."""
CACHE_BATCH_SIZES = {"cuda": 64}
DEFAULT_CACHE_BATCH_SIZE = 4
LOGIT_SHIFTS = (-4.0, -2.0, 0.0, 2.0)
"""The change logits at which the decision is distilled. They span the range of sensitivities."""
CELL_TEMPERATURE = 2.0
CELL_WEIGHT = 10.0


class TeacherOutputs(NamedTuple):
    """The gate's inputs and targets for N pairs.

    Attributes:
        contrast: See `compute_gate_inputs`.
        features: See `compute_gate_inputs`.
        change_logits: The vision network's change logits (N,).
        cells: Its mask logits, max-pooled to the gate's grid.
    """

    contrast: Tensor
    features: Tensor
    change_logits: Tensor
    cells: Tensor


def train_gate(
    gate: Gate,
    vision: SemanticVision,
    scenes: Sequence[Scene],
    source_weights: Mapping[str, float],
    recipe: GateRecipe,
    seed: int,
    checkpoint: Path,
) -> None:
    """Train `gate` to predict the change logit of `vision`, which is left in evaluation mode.

    Args:
        gate: The gate, on the training device.
        vision: The trained vision network, on the same device.
        scenes: The training imagery.
        source_weights: The mixture of sources.
        recipe: The preset's `[gate]` table.
        seed: Seeds the samples.
        checkpoint: The file from which the stage resumes. The cache is then computed again.
    """
    vision.eval().to(memory_format=torch.channels_last)
    gate.train().to(memory_format=torch.channels_last)
    cache = _cache_teacher_outputs(vision, scenes, source_weights, recipe.samples, seed)
    draw_index = partial(_draw_index, len(cache.change_logits))
    trainable = [parameter for parameter in vision.parameters() if parameter.requires_grad]
    vision.requires_grad_(False)
    fit(
        gate,
        [(gate.parameters(), recipe.learning_rate)],
        RandomBatchDataset(draw_index, torch.tensor, recipe.batch_size, seed),
        partial(_compute_losses, gate, vision, cache),
        recipe,
        seed,
        checkpoint,
        worker_count=0,
    )
    for parameter in trainable:
        parameter.requires_grad_(True)


@torch.no_grad()
def compute_teacher_outputs(vision: SemanticVision, pixels: Tensor) -> TeacherOutputs:
    """Run `vision` on uint8 `pixels` (N, 2, 256, 256, 3), in mixed precision."""
    with create_autocast(pixels.device):
        before, after = split_dates(vision.encode_dates(*pixels.unbind(dim=1))[0])
        contrast, features = compute_gate_inputs(vision, before, after)
        logits = vision.mask_head(vision.fuse_projections(before, after))
        cells = functional.avg_pool2d(logits, STATISTICS_STRIDE)
        tags = vision.change_head(features, summarize_cells(cells))
    dtype = get_half_dtype(pixels.device) or torch.float16
    return TeacherOutputs(
        contrast.to(dtype),
        features.to(dtype),
        tags[:, vision.classes.tags.index("changed")].float(),
        functional.adaptive_max_pool2d(cells.float(), contrast.shape[-1]),
    )


def _cache_teacher_outputs(
    vision: SemanticVision,
    scenes: Sequence[Scene],
    source_weights: Mapping[str, float],
    sample_count: int,
    seed: int,
) -> TeacherOutputs:
    """Return the outputs for at least `sample_count` pairs, on the device of `vision`."""
    device = vision.encoder.mean.device
    sampler = PairSampler(SceneMixture(scenes, source_weights), source_weights)
    real_pairs = SceneMixture([scene for scene in scenes if len(scene.images) == 2], source_weights)
    batch_size = CACHE_BATCH_SIZES.get(device.type, DEFAULT_CACHE_BATCH_SIZE)
    draw_pixels = partial(_draw_pixels, sampler, real_pairs)
    dataset = RandomBatchDataset(draw_pixels, default_collate, batch_size, seed)
    steps = range(math.ceil(sample_count / batch_size))
    batches = iterate_step_batches(dataset, steps, device, choose_worker_count(device, len(steps)))
    cache: list[Tensor] = []
    for step, pixels in enumerate(tqdm(batches, "gate cache", len(steps), mininterval=2)):
        outputs = compute_teacher_outputs(vision, pixels)
        if not cache:
            row_count = len(steps) * batch_size
            cache = [values.new_empty(row_count, *values.shape[1:]) for values in outputs]
        for cached, values in zip(cache, outputs, strict=True):
            cached[step * batch_size : (step + 1) * batch_size] = values
    return TeacherOutputs(*cache)


def _draw_pixels(sampler: PairSampler, real_pairs: SceneMixture, rng: Generator) -> Pixels:
    if real_pairs.scenes and rng.random() < REAL_PAIR_PROBABILITY:
        scene = real_pairs.sample_scene(rng)
        sample = crop_sample(scene, sample_transform(scene, rng))
    else:
        sample = sampler.sample_pair(rng)
    return np.stack([date.pixels for date in sample.dates])


def _draw_index(sample_count: int, rng: Generator) -> int:
    return int(rng.integers(sample_count))


def _compute_losses(
    gate: Gate, vision: SemanticVision, cache: TeacherOutputs, indices: Tensor
) -> dict[str, Tensor]:
    teacher = TeacherOutputs(*(values[indices] for values in cache))
    dtype = get_half_dtype(indices.device) or torch.float32
    contrast, features = (
        values.to(dtype, memory_format=torch.channels_last)
        for values in (teacher.contrast, teacher.features)
    )
    with create_autocast(indices.device):
        change_logits, cells = gate(vision, contrast, features)
    decision_losses = [
        _compute_divergence(change_logits - shift, teacher.change_logits - shift)
        for shift in LOGIT_SHIFTS
    ]
    cell_loss = _compute_divergence(cells / CELL_TEMPERATURE, teacher.cells / CELL_TEMPERATURE)
    return {"decision": torch.stack(decision_losses).sum(), "cells": CELL_WEIGHT * cell_loss}


def _compute_divergence(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return the mean Kullback-Leibler divergence between two Bernoulli distributions."""
    targets = target_logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(target_logits, targets)
    return functional.binary_cross_entropy_with_logits(logits, targets) - entropy
