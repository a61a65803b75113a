"""Self-training: the vision network learns from partial labels, and then completes them itself."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from model_runtime.core.errors import InvalidOptionError
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.networks.factory import load_network
from model_runtime.networks.vision import SemanticVision
from model_runtime.training.data.imagery.pseudo_labels import label_changes, save_pseudo_labels
from model_runtime.training.data.imagery.sample import Scene
from model_runtime.training.preset import SegmentationRecipe
from model_runtime.training.tasks.vision import train_vision

NEW_WEIGHT_SCALE = 0.1
"""Keeps the added inputs and outputs of a widened layer from disturbing what it has learned."""


class DateSegmenter(nn.Module):
    """The single-date branch of a vision network, with the interface of `Teacher`."""

    def __init__(self, vision: SemanticVision) -> None:
        super().__init__()
        self.vision = vision

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map (N, 256, 256, 3) pixels to building logits (N, 1, 256, 256) and cover logits."""
        _, building_logits, cover_logits = self.vision.date_decoder(self.vision.encoder(pixels))
        return building_logits, cover_logits


def train_self_teacher(
    vision: SemanticVision,
    scenes: Sequence[Scene],
    point_scenes: Sequence[Scene],
    recipe: SegmentationRecipe,
    seed: int,
    checkpoint: Path,
    pseudo_labels_path: Path,
) -> None:
    """Train `vision` on the partial labels of `scenes`, and store its pseudo-labels for them.

    Args:
        vision: The network, on the training device.
        scenes: The training imagery. Its change planes are overwritten, so load it again for the
            next stage.
        point_scenes: Crops with point labels, which are trained on but not pseudo-labelled.
        recipe: The preset's `[teacher]` table.
        seed: Seeds the samples.
        checkpoint: The file from which the stage resumes.
        pseudo_labels_path: The NumPy archive to write, unless it exists.
    """
    label_changes(scenes)
    train_vision(vision, [*scenes, *point_scenes], [], recipe, seed, checkpoint)
    if not pseudo_labels_path.exists():
        save_pseudo_labels(DateSegmenter(vision), scenes, pseudo_labels_path)


@torch.no_grad()
def load_initial_model(vision: SemanticVision, model: ModelDirectory) -> None:
    """Copy the vision weights of `model` into `vision`, whose layers may be wider.

    The tag classifier, and a layer that `model` lacks or has larger, keep their random weights.

    Raises:
        InvalidOptionError: The two networks have different backbones.
    """
    initial = load_network(model).vision.state_dict()
    for name, weight in vision.state_dict().items():
        source = initial.get(name)
        if name.startswith("encoder.") and (source is None or source.shape != weight.shape):
            raise InvalidOptionError(
                f"--initial-model {model.path} does not have the preset's backbone: its weight "
                f"{name} is missing or has another shape."
            )
        if source is None or name.startswith("change_head.classify."):
            continue
        if all(old <= new for old, new in zip(source.shape, weight.shape, strict=True)):
            if weight.ndim == 4:
                weight.mul_(NEW_WEIGHT_SCALE)
            weight[tuple(map(slice, source.shape))] = source
