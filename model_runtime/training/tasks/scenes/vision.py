"""Trains the scene captioner's vision network on scene classes, objects and caption words."""

from collections import Counter
from collections.abc import Sequence, Set
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from model_runtime.core.scene_classes import OBJECTS, SCENES
from model_runtime.datasets.ucm import SceneImage
from model_runtime.networks.scene_vision import SceneVision
from model_runtime.training.data.loading import RandomBatchDataset
from model_runtime.training.loop import fit
from model_runtime.training.precision import create_autocast
from model_runtime.training.preset import SceneVisionRecipe
from model_runtime.training.pretraining import freeze_stages, group_parameters, load_pretrained
from model_runtime.training.tasks.scenes.image_dataset import View, ViewSampler

MIN_IMAGES_PER_WORD = 12
LABEL_SMOOTHING = 0.03
OBJECT_LOSS_WEIGHT = 0.25
WORD_LOSS_WEIGHT = 0.06
OBJECT_PRIOR_WEIGHT = 0.5


class _MultiLabelTargets(NamedTuple):
    """Multi-hot targets (N, K), and whether each row is labelled (N, 1)."""

    values: Tensor
    is_labelled: Tensor


class _VisionBatch(NamedTuple):
    images: Tensor
    scenes: _MultiLabelTargets
    objects: _MultiLabelTargets
    words: _MultiLabelTargets


def train_scene_vision(
    vision: SceneVision,
    sampler: ViewSampler,
    recipe: SceneVisionRecipe,
    seed: int,
    checkpoint: Path,
) -> None:
    """Train `vision` in place, and then set its object priors.

    Args:
        vision: The network, on the training device.
        sampler: Draws the augmented views of the training images.
        recipe: The preset's `[vision]` table.
        seed: Seeds the samples.
        checkpoint: The file from which the stage resumes.
    """
    backbone = vision.encoder.backbone
    device = vision.encoder.mean.device
    if not checkpoint.exists():
        load_pretrained(backbone, recipe.pretrained)
    counts = Counter(word for image in sampler.images for word in _collect_words(image.captions))
    words = sorted(word for word, count in counts.items() if count >= MIN_IMAGES_PER_WORD)
    # This auxiliary head keeps details in the features, such as one airplane against two.
    word_head = nn.Linear(vision.classify.in_features, len(words)).to(device)
    modules = nn.ModuleList([vision, word_head]).train()
    modules.to(memory_format=torch.channels_last)
    freeze_stages(backbone, recipe.frozen_stages)

    def compute_losses(batch: _VisionBatch) -> dict[str, Tensor]:
        with create_autocast(device):
            tags, _, features = vision(batch.images)
        scene_logits, object_logits = tags.split([len(SCENES), len(OBJECTS)], dim=1)
        word_logits = word_head(features[:, 0])
        return {
            "scene": _compute_scene_loss(scene_logits, batch.scenes.values),
            "objects": OBJECT_LOSS_WEIGHT * _compute_multi_label_loss(object_logits, batch.objects),
            "words": WORD_LOSS_WEIGHT * _compute_multi_label_loss(word_logits, batch.words),
        }

    collate = partial(_collate_views, words)
    dataset = RandomBatchDataset(sampler.draw_sample, collate, recipe.batch_size, seed)
    groups = group_parameters(modules, backbone, recipe.learning_rate, recipe.backbone_rate_factor)
    fit(modules, groups, dataset, compute_losses, recipe, seed, checkpoint)
    _set_object_priors(vision, sampler.images)


def _set_object_priors(vision: SceneVision, images: Sequence[SceneImage]) -> None:
    for scene in {image.scene for image in images}:
        objects = [image.objects for image in images if image.scene == scene]
        frequencies = _encode_labels(OBJECTS, objects).values.mean(dim=0)
        vision.usual_objects[scene] = OBJECT_PRIOR_WEIGHT * frequencies.logit(eps=0.03)


def _collect_words(captions: tuple[str, ...]) -> set[str]:
    return set(" ".join(captions).split())


def _collate_views(words: Sequence[str], views: list[View]) -> _VisionBatch:
    return _VisionBatch(
        images=torch.from_numpy(np.stack([view.pixels for view in views])),
        scenes=_encode_labels(range(len(SCENES)), [view.scenes for view in views]),
        objects=_encode_labels(OBJECTS, [view.objects for view in views]),
        words=_encode_labels(words, [_collect_words(view.captions) or None for view in views]),
    )


def _encode_labels(classes: Sequence[Any], rows: Sequence[Set[Any] | None]) -> _MultiLabelTargets:
    values = [[label in (row or ()) for label in classes] for row in rows]
    is_labelled = [[row is not None] for row in rows]
    return _MultiLabelTargets(torch.tensor(values).float(), torch.tensor(is_labelled).float())


def _compute_scene_loss(logits: Tensor, is_acceptable: Tensor) -> Tensor:
    """Return the label-smoothed cross-entropy of the acceptable classes' total probability."""
    log_probabilities = logits.log_softmax(dim=1)
    acceptable = log_probabilities.masked_fill(is_acceptable == 0, -torch.inf).logsumexp(dim=1)
    return -torch.lerp(acceptable.mean(), log_probabilities.mean(), LABEL_SMOOTHING)


def _compute_multi_label_loss(logits: Tensor, targets: _MultiLabelTargets) -> Tensor:
    total = functional.binary_cross_entropy_with_logits(
        logits, targets.values, targets.is_labelled, reduction="sum"
    )
    return total / len(logits)
