"""The mask head and the change head, which the HIMEC paper does not have."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_runtime.core.tiles import TILE_SIZE
from model_runtime.networks.layers import build_conv_norm_relu

PIXEL_SHUFFLE_FACTOR = 4
INITIAL_MASK_LOGIT = -3.5
"""Near the prior of a changed pixel, which shortens the start of training."""


class SubpixelClassifier(nn.Conv2d):
    """A convolution with pixel shuffle, from features (N, C, h, w) to logits at tile size."""

    def __init__(self, in_channels: int, class_count: int) -> None:
        super().__init__(in_channels, class_count * PIXEL_SHUFFLE_FACTOR**2, 3, padding=1)
        nn.init.constant_(self.get_parameter("bias"), INITIAL_MASK_LOGIT)

    def forward(self, features: Tensor) -> Tensor:
        """Return float32 logits (N, classes, 256, 256)."""
        logits = functional.pixel_shuffle(super().forward(features), PIXEL_SHUFFLE_FACTOR).float()
        upsampled: Tensor = functional.interpolate(logits, size=TILE_SIZE, mode="bilinear")
        return upsampled


class MaskHead(nn.Module):
    """A top-down feature pyramid decoder with one output channel for each mask class.

    Args:
        widths: The channel count of each input scale, finest first.
        class_count: The number of mask classes.
    """

    def __init__(self, widths: list[int], class_count: int) -> None:
        super().__init__()
        steps = list(pairwise(reversed(widths)))
        self.narrow = nn.ModuleList(build_conv_norm_relu(coarse, fine, 1) for coarse, fine in steps)
        self.refine = nn.ModuleList(
            nn.Sequential(build_conv_norm_relu(fine, fine, 3), build_conv_norm_relu(fine, fine, 3))
            for _, fine in steps
        )
        self.classify = SubpixelClassifier(widths[0], class_count)

    def forward(self, pyramid: list[Tensor]) -> Tensor:
        """Map fused features (N, C, h, w), finest first, to logits (N, classes, 256, 256)."""
        features = pyramid[-1]
        for narrow, refine, skip in zip(self.narrow, self.refine, pyramid[-2::-1], strict=True):
            features = refine(functional.interpolate(narrow(features), scale_factor=2.0) + skip)
        logits: Tensor = self.classify(features)
        return logits


class ChangeHead(nn.Module):
    """The multi-label classifier of a whole tile pair."""

    def __init__(self, width: int, statistic_count: int, tag_count: int) -> None:
        super().__init__()
        self.local = build_conv_norm_relu(width, width, 3)
        self.classify = nn.Sequential(
            nn.Linear(2 * width + statistic_count, width), nn.ReLU(), nn.Linear(width, tag_count)
        )

    def forward(self, features: Tensor, mask_statistics: Tensor) -> Tensor:
        """Map `features` (N, C, h, w) and `mask_statistics` (N, S) to logits (N, tags).

        The masks resolve single small houses that the coarse features miss.
        """
        local = self.local(features)
        pooled = [local.mean(dim=(2, 3)), local.amax(dim=(2, 3)), mask_statistics]
        logits: Tensor = self.classify(torch.cat(pooled, dim=1))
        return logits
