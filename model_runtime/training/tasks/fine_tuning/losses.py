"""The vision losses of fine-tuning: the review's labels, and distillation for all else."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional

from model_runtime.networks.vision import STATISTICS_STRIDE
from model_runtime.training.data.imagery.labels import UNKNOWN
from model_runtime.training.tasks.fine_tuning.pseudo_labels import PRESENCE_TAGS
from model_runtime.training.tasks.segmentation_losses import subsample_labels
from model_runtime.training.tasks.vision import DEFAULT_TAG_WEIGHT, VisionLoss
from model_runtime.training.tasks.vision_logits import GroundedVision, compute_logits

PRESENCE_WEIGHT = 0.3
DISTILLATION_WEIGHT = 4.0


class TuningLoss:
    """The named losses on a collated batch of `PairTargets`.

    A review says nothing of most outputs. Those are distilled from a frozen copy of the base
    network, so that they do not drift.

    Attributes:
        tag_names: The order in which the batch must hold its tags.
    """

    def __init__(self, vision: GroundedVision) -> None:
        self._vision = vision
        self._base = deepcopy(vision).eval().requires_grad_(False)
        self._supervised = VisionLoss(vision)
        self.tag_names = (*vision.classes.tags, *PRESENCE_TAGS)

    def __call__(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        """Run both networks on `batch`, and return the losses."""
        pixels, cover, change, ground_change, all_tags = batch
        tags, presence = all_tags.tensor_split([-len(PRESENCE_TAGS)], dim=1)
        logits = compute_logits(self._vision, pixels)
        base_logits = compute_logits(self._base, pixels)
        losses = self._supervised.compute_losses(
            logits, (pixels, cover, change, ground_change, tags)
        )
        # Multiple-instance learning, for the buildings that the base model could not outline.
        peaks = functional.avg_pool2d(logits["masks"], STATISTICS_STRIDE).amax(dim=(2, 3))
        presence_loss = (functional.softplus(-peaks) * presence.nan_to_num()).sum() / len(pixels)
        tag_drift = _compute_drift(logits["tags"], base_logits["tags"]) * tags.isnan()
        losses["presence"] = PRESENCE_WEIGHT * presence_loss
        losses["tag_drift"] = DEFAULT_TAG_WEIGHT * tag_drift.sum() / len(pixels)
        if "covers" in logits:
            drift = _compute_segmentation_drift(logits, base_logits, change, ground_change)
            losses["segmentation_drift"] = DISTILLATION_WEIGHT * drift
        return losses


def _compute_segmentation_drift(
    logits: Mapping[str, Tensor],
    base_logits: Mapping[str, Tensor],
    change: Tensor,
    ground_change: Tensor,
) -> Tensor:
    """Return the mean divergence of buildings, of cover with cloud, and of unlabelled ground.

    Buildings are not distilled where the labels `change` (N, 2, H, W) contradict the base model.
    """
    cover, base_cover = (
        outputs["covers"].float().log_softmax(2) for outputs in (logits, base_logits)
    )
    cover_drift = functional.kl_div(cover, base_cover, reduction="none", log_target=True)
    building_drift = _compute_drift(logits["buildings"], base_logits["buildings"])
    size = building_drift.shape[-1]
    labels = subsample_labels(change, size)
    base_change = subsample_labels(base_logits["masks"] > 0, size).any(1, keepdim=True)
    is_corrected = (labels == 1).any(1, keepdim=True) != base_change
    is_corrected &= (labels != UNKNOWN).all(1, keepdim=True)
    building_drift = building_drift * ~is_corrected
    ground_drift = _compute_drift(logits["ground_change"], base_logits["ground_change"])
    is_unknown = subsample_labels(ground_change[:, None], ground_drift.shape[-1]) == UNKNOWN
    return cover_drift.sum(2).mean() + building_drift.mean() + (ground_drift * is_unknown).mean()


def _compute_drift(logits: Tensor, base_logits: Tensor) -> Tensor:
    """Return the elementwise Kullback-Leibler divergence between two sets of binary logits."""
    logits, base_logits = logits.float(), base_logits.float()
    return (
        functional.softplus(logits)
        - functional.softplus(base_logits)
        - torch.sigmoid(base_logits) * (logits - base_logits)
    )
