"""Trains the vision network on change masks, each date's segmentation, and tags."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from model_runtime.networks.vision import SemanticVision
from model_runtime.training.data.imagery.sample import Scene
from model_runtime.training.data.imagery.samplers import PairSampler, PairTargets, SceneMixture
from model_runtime.training.data.loading import RandomBatchDataset
from model_runtime.training.loop import fit
from model_runtime.training.preset import SegmentationRecipe
from model_runtime.training.pretraining import freeze_stages, group_parameters
from model_runtime.training.tasks.segmentation_losses import (
    compute_cover_loss,
    compute_mask_loss,
    get_building_labels,
    subsample_labels,
)
from model_runtime.training.tasks.vision_logits import GroundedVision, compute_logits
from model_runtime.training.tasks.vision_validation import create_source_validation

TAG_WEIGHTS = {"changed": 0.6, "road_built": 0.25, "road_removed": 0.25}
DEFAULT_TAG_WEIGHT = 0.15
BUILDING_WEIGHT = 0.6
COVER_WEIGHT = 0.6
GROUND_WEIGHT = 0.4


def train_vision(
    vision: SemanticVision,
    scenes: Sequence[Scene],
    validation_scenes: Sequence[Scene],
    recipe: SegmentationRecipe,
    seed: int,
    checkpoint: Path,
) -> None:
    """Train `vision` from its present weights.

    Args:
        vision: The network, on the training device.
        scenes: The training imagery, with its changes labelled.
        validation_scenes: The imagery of the validation curve.
        recipe: The schedule and the mixture of sources.
        seed: Seeds the samples.
        checkpoint: The file from which the stage resumes.
    """
    backbone = vision.encoder.backbone
    vision.train().to(memory_format=torch.channels_last)
    freeze_stages(backbone.requires_grad_(True), recipe.frozen_stages)
    sampler = PairSampler(SceneMixture(scenes, recipe.source_weights), recipe.source_weights)
    draw_sample = partial(_sample_targets, sampler, vision.classes.tags)
    fit(
        vision,
        group_parameters(vision, backbone, recipe.learning_rate, recipe.backbone_rate_factor),
        RandomBatchDataset(draw_sample, default_collate, recipe.batch_size, seed),
        VisionLoss(vision),
        recipe,
        seed,
        checkpoint,
        validation=create_source_validation(vision, validation_scenes, recipe.steps),
    )


class VisionLoss:
    """The named losses of a vision network on a collated batch of `PairTargets`."""

    def __init__(self, vision: GroundedVision) -> None:
        self._vision = vision
        weights = [TAG_WEIGHTS.get(tag, DEFAULT_TAG_WEIGHT) for tag in vision.classes.tags]
        self._tag_weights = torch.tensor(weights, device=vision.encoder.mean.device)

    def __call__(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        """Run the network on `batch`, and return its losses."""
        return self.compute_losses(compute_logits(self._vision, batch[0]), batch)

    def compute_losses(
        self, logits: Mapping[str, Tensor], batch: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """Return a loss for each of the network's outputs, given as `logits` by name."""
        _, cover, change, ground_change, tags = batch
        tag_loss = functional.binary_cross_entropy_with_logits(
            logits["tags"].float(),
            tags.nan_to_num(),
            (~tags.isnan()) * self._tag_weights,
            reduction="sum",
        )
        losses = {
            "tags": tag_loss / len(tags),
            "masks": compute_mask_loss(logits["masks"], change, tile_weight=1),
        }
        if not isinstance(self._vision, SemanticVision):
            return losses
        ground_logits = logits["ground_change"]
        ground_labels = subsample_labels(ground_change[:, None], ground_logits.shape[-1])
        ground_loss = compute_mask_loss(
            ground_logits, ground_labels, tile_weight=0.5, separate=False
        )
        building_loss = compute_mask_loss(
            logits["buildings"], get_building_labels(cover), tile_weight=0.5
        )
        cover_loss = compute_cover_loss(logits["covers"].flatten(0, 1), cover.flatten(0, 1))
        return losses | {
            "buildings": BUILDING_WEIGHT * building_loss,
            "cover": COVER_WEIGHT * cover_loss,
            "ground": GROUND_WEIGHT * ground_loss,
        }


def _sample_targets(sampler: PairSampler, tag_names: Sequence[str], rng: Generator) -> PairTargets:
    return PairTargets.from_sample(sampler.sample_pair(rng), tag_names)
