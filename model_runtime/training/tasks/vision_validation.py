"""The vision network's validation curve: F1 and decision rates on each source's `val` tiles."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from model_runtime.networks.vision import SemanticVision
from model_runtime.training.data.imagery.labels import UNKNOWN
from model_runtime.training.data.imagery.random_crop import crop_grid
from model_runtime.training.data.imagery.sample import Scene
from model_runtime.training.data.imagery.samplers import PairTargets
from model_runtime.training.tasks.segmentation_losses import get_building_labels
from model_runtime.training.tasks.vision_logits import compute_logits
from model_runtime.training.validation import MIN_INTERVAL_STEPS, VALIDATIONS_PER_RUN, Validation

BATCH_SIZE = 32
# Their masks do not outline buildings.
UNSCORED_SOURCES = ("dubai", "roads")


def create_source_validation(
    vision: SemanticVision, scenes: Sequence[Scene], step_count: int
) -> Validation:
    """Return a validation on the tiles of `scenes`, for a run of `step_count` steps.

    A source of pairs gives the pixel F1 of changed buildings, and the fractions of its changed
    and its unchanged tiles that are flagged. A source of single images gives the building F1.
    """
    targets = defaultdict(list)
    for scene in scenes:
        if scene.source in UNSCORED_SOURCES:
            continue
        for sample in crop_grid(scene):
            is_pair = len(scene.images) == 2
            targets[scene.source, is_pair].append(PairTargets.from_sample(sample, ["changed"]))

    def compute_metrics() -> dict[str, float]:
        metrics = {}
        for (source, is_pair), tiles in targets.items():
            counts = sum(
                _count_outcomes(vision, tiles[start : start + BATCH_SIZE], is_pair)
                for start in range(0, len(tiles), BATCH_SIZE)
            )
            names = ("f1", "recall", "false_alarms")
            for name, (hits, total) in zip(names, np.asarray(counts), strict=True):
                if total and (is_pair or name == "f1"):
                    metrics[f"{source}_{name}"] = hits / total
        return metrics

    return Validation(compute_metrics, max(step_count // VALIDATIONS_PER_RUN, MIN_INTERVAL_STEPS))


def _count_outcomes(vision: SemanticVision, tiles: list[PairTargets], is_pair: bool) -> Tensor:
    """Return the numerator and the denominator of each metric, (3, 2)."""
    device = vision.encoder.mean.device
    pixels, cover, change, _, tags = (part.to(device) for part in default_collate(tiles))
    logits = compute_logits(vision, pixels)
    labels = change if is_pair else get_building_labels(cover)
    predicted = (logits["masks" if is_pair else "buildings"] > 0) & (labels != UNKNOWN)
    expected = labels == 1
    is_flagged = logits["tags"][:, vision.classes.tags.index("changed")] > 0
    counts = [
        (2 * (predicted & expected).sum(), predicted.sum() + expected.sum()),
        *((is_flagged[tags[:, 0] == value].sum(), (tags == value).sum()) for value in (1, 0)),
    ]
    return torch.stack([torch.stack(pair) for pair in counts]).cpu()
