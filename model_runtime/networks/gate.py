"""The first pass of the cascade: an early exit between the encoding of each date and the masks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_runtime.core.class_schema import ClassSchema
from model_runtime.networks.config import NetworkConfig
from model_runtime.networks.heads import INITIAL_MASK_LOGIT
from model_runtime.networks.layers import build_conv_norm_relu
from model_runtime.networks.vision import SemanticVision, summarize_cells

GATE_WIDTH = 48
CELL_LOGIT_SCALE = 4.0
"""Scales the classifier's output, so that a short schedule reaches the range of mask logits."""


class Gate(nn.Module):
    """Estimates the change logit of a `SemanticVision` without its finer fusions and mask head.

    It predicts the mask logits on a coarse grid, passes their statistics to the vision network's
    own change head, and adds a learned correction.
    """

    def __init__(self, config: NetworkConfig, classes: ClassSchema) -> None:
        super().__init__()
        *finer_widths, coarsest_width = config.stream_widths
        # The last channel is the change of land cover, as in the mask head.
        channel_count = len(classes.masks) + 1
        self._change_tag_index = classes.tags.index("changed")
        self.lateral = build_conv_norm_relu(2 * sum(finer_widths), GATE_WIDTH, 1)
        self.narrow = build_conv_norm_relu(coarsest_width, GATE_WIDTH, 1)
        self.refine = nn.Sequential(
            build_conv_norm_relu(GATE_WIDTH, GATE_WIDTH, 3),
            build_conv_norm_relu(GATE_WIDTH, GATE_WIDTH, 3),
        )
        self.classify = nn.Conv2d(GATE_WIDTH, channel_count, 1)
        self.correct = nn.Linear(GATE_WIDTH + 2 * channel_count, 1)
        nn.init.zeros_(self.correct.weight)

    def forward(
        self, vision: SemanticVision, contrast: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Estimate the outputs of `vision` from the results of `compute_gate_inputs`.

        Returns:
            The change logits (N,), and the logits of the mask head's channels (N, C, 2h, 2w).
        """
        upsampled = functional.interpolate(self.narrow(features), scale_factor=2.0)
        hidden = self.refine(self.lateral(contrast) + upsampled)
        cells = CELL_LOGIT_SCALE * self.classify(hidden).float() + INITIAL_MASK_LOGIT
        statistics = summarize_cells(cells)
        tags = vision.change_head(features, statistics)
        correction = self.correct(torch.cat([hidden.mean(dim=(2, 3)), statistics], dim=1))
        return tags[:, self._change_tag_index].float() + correction[:, 0].float(), cells


def compute_gate_inputs(
    vision: SemanticVision, before: Sequence[Tensor], after: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Compute the gate's inputs, which have no trained weights of the gate's.

    Args:
        vision: The network that encoded the dates.
        before: The earlier date's projections, finest first.
        after: The later date's projections.

    Returns:
        The absolute difference and the sum of the dates' finer projections (N, C, 2h, 2w), and
        the coarsest fused features (N, width, h, w), which equal those of the full network.
    """
    (features,) = vision.fuse_projections(before[-1:], after[-1:])
    side = 2 * features.shape[-1]
    earlier, later = (
        torch.cat([_pool_to_side(scale, side) for scale in date[:-1]], dim=1)
        for date in (before, after)
    )
    return torch.cat([(later - earlier).abs(), later + earlier], dim=1), features


def _pool_to_side(features: Tensor, side: int) -> Tensor:
    factor = features.shape[-1] // side
    return functional.avg_pool2d(features, factor) if factor > 1 else features
