"""Trains the teacher on partial labels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import default_collate

from model_runtime.networks.teacher import Teacher
from model_runtime.training.data.imagery.labels import COVER_CLASSES
from model_runtime.training.data.imagery.sample import Scene
from model_runtime.training.data.imagery.samplers import SceneMixture, sample_teacher_image
from model_runtime.training.data.loading import RandomBatchDataset
from model_runtime.training.loop import fit
from model_runtime.training.precision import create_autocast
from model_runtime.training.preset import TeacherRecipe
from model_runtime.training.pretraining import group_parameters, load_pretrained
from model_runtime.training.tasks.segmentation_losses import (
    compute_cover_loss,
    compute_mask_loss,
    get_building_labels,
)


def train_teacher(
    scenes: Sequence[Scene], recipe: TeacherRecipe, seed: int, checkpoint: Path, device: str
) -> Teacher:
    """Return a teacher that is trained on the partial labels of `scenes`.

    Args:
        scenes: The training imagery.
        recipe: The preset's `[teacher]` table, with a `backbone`.
        seed: Seeds the weights and the samples.
        checkpoint: The file from which the stage resumes.
        device: A torch device name.
    """
    torch.manual_seed(seed)
    teacher = Teacher(str(recipe.backbone), recipe.input_size, len(COVER_CLASSES))
    load_pretrained(teacher.backbone, recipe.pretrained)
    teacher.to(device)
    draw_sample = partial(sample_teacher_image, SceneMixture(scenes, recipe.source_weights))
    fit(
        teacher,
        group_parameters(
            teacher, teacher.backbone, recipe.learning_rate, recipe.backbone_rate_factor
        ),
        RandomBatchDataset(draw_sample, default_collate, recipe.batch_size, seed),
        partial(compute_teacher_losses, teacher),
        recipe,
        seed,
        checkpoint,
    )
    return teacher


def compute_teacher_losses(teacher: Teacher, batch: Sequence[Tensor]) -> dict[str, Tensor]:
    """Return the losses on pixels (N, 256, 256, 3) and partial cover labels (N, 256, 256)."""
    pixels, cover = batch
    with create_autocast(pixels.device):
        building_logits, cover_logits = teacher(pixels)
    building_labels = get_building_labels(cover)[:, None]
    return {
        "buildings": compute_mask_loss(building_logits, building_labels, tile_weight=0.5),
        "cover": compute_cover_loss(cover_logits, cover),
    }
