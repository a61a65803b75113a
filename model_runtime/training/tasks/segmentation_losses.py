"""Losses for binary masks with unknown pixels, and for partial land-cover labels."""

import torch
from torch import Tensor
from torch.nn import functional

from model_runtime.training.data.imagery.labels import BUILDING, UNKNOWN

CROSS_ENTROPY_WEIGHT = 4.0
# Background in gaps up to twice the sum of these shifts has extra weight, which keeps
# neighbouring buildings apart.
GAP_SHIFTS = (1, 2)
GAP_WEIGHT = 3.0
DICE_SMOOTHING_FRACTION = 0.006


def compute_mask_loss(
    logits: Tensor, labels: Tensor, *, tile_weight: float, separate: bool = True
) -> Tensor:
    """Return cross-entropy, plus Dice loss over the batch and over each tile.

    Per-tile Dice loss weights tiles equally, whatever their changed area.

    Args:
        logits: (N, C, H, W).
        labels: uint8 (N, C, H, W) of 0, 1 and `UNKNOWN`.
        tile_weight: The weight of the per-tile Dice loss.
        separate: Whether narrow gaps between objects get extra weight.
    """
    is_known = labels != UNKNOWN
    is_object = labels == 1
    targets = is_object.float()
    weights = is_known.float()
    if separate:
        weights *= 1 + GAP_WEIGHT * (_close(is_object) ^ is_object)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights)
    probabilities = logits.sigmoid() * is_known
    overlap = 2 * (probabilities * targets).sum((1, 2, 3))
    total = probabilities.sum((1, 2, 3)) + targets.sum((1, 2, 3))
    smoothing = DICE_SMOOTHING_FRACTION * logits.shape[2] * logits.shape[3]
    batch_dice = (overlap.sum() + smoothing) / (total.sum() + smoothing)
    tile_dice = ((overlap + smoothing) / (total + smoothing)).mean()
    return CROSS_ENTROPY_WEIGHT * cross_entropy + 1 - batch_dice + tile_weight * (1 - tile_dice)


def get_building_labels(cover: Tensor) -> Tensor:
    """Map partial cover labels to 1 on buildings, 0 elsewhere and `UNKNOWN` where both fit."""
    return torch.where(cover == BUILDING, 1, (cover & BUILDING) * UNKNOWN)


def subsample_labels(labels: Tensor, size: int) -> Tensor:
    """Return the labels (..., size, size) at the centres of a coarser grid's cells."""
    centres = (torch.arange(size, device=labels.device) + 0.5) * labels.shape[-1] / size
    return labels.index_select(-2, centres.long()).index_select(-1, centres.long())


def compute_cover_loss(logits: Tensor, cover: Tensor) -> Tensor:
    """Return the negative log-probability of the classes that the partial labels allow.

    Within each tile, pixels that allow fewer classes weigh more, so a point label counts.

    Args:
        logits: (N, classes, h, w).
        cover: uint8 bit masks (N, H, W).
    """
    class_count = logits.shape[1]
    bits = torch.arange(class_count, device=logits.device)[:, None, None]
    is_allowed = (subsample_labels(cover, logits.shape[2])[:, None] >> bits) & 1
    logits = logits.float()
    losses = logits.logsumexp(1) - logits.masked_fill(is_allowed == 0, -1e4).logsumexp(1)
    allowed_count = is_allowed.sum(1).float()
    weights = allowed_count.pow(-3) * (allowed_count < class_count)
    return ((losses * weights).sum((1, 2)) / (weights.sum((1, 2)) + 1e-3)).mean()


def _close(masks: Tensor) -> Tensor:
    """Return the morphological closing of (N, C, H, W) boolean masks."""
    # Boolean shifts are far cheaper than max pooling, above all on a CPU.
    return ~_dilate(~_dilate(masks))


def _dilate(masks: Tensor) -> Tensor:
    for axis in (2, 3):
        length = masks.shape[axis]
        for shift in GAP_SHIFTS:
            source = masks
            masks = source.clone()
            masks.narrow(axis, shift, length - shift).logical_or_(
                source.narrow(axis, 0, length - shift)
            )
            masks.narrow(axis, 0, length - shift).logical_or_(
                source.narrow(axis, shift, length - shift)
            )
    return masks
