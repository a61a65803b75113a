"""The teacher, a large single-image segmenter that exists only to make pseudo-labels."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from model_runtime.core.tiles import TILE_SIZE
from model_runtime.networks.encoder import PIXEL_MEAN, PIXEL_STD
from model_runtime.networks.heads import SubpixelClassifier
from model_runtime.networks.layers import build_conv_norm_relu

TAPPED_BLOCK_COUNT = 4
SEMANTIC_WIDTH = 256
DETAIL_WIDTH = 64


class Teacher(nn.Module):
    """A vision transformer, with a convolutional branch that restores the outlines' detail."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: str, input_size: int, cover_count: int) -> None:
        """Build timm's transformer `backbone`, which sees tiles at `input_size` pixels a side."""
        super().__init__()
        self.input_size = input_size
        # `nn.Module` does not declare the attributes of timm's transformers.
        transformer: Any = timm.create_model(backbone, num_classes=0, dynamic_img_size=True)
        self.backbone = transformer
        blocks = transformer.feature_info
        self._tapped_blocks = [
            max(len(blocks) * (index + 1) // TAPPED_BLOCK_COUNT - 1, index)
            for index in range(TAPPED_BLOCK_COUNT)
        ]
        channel_count = TAPPED_BLOCK_COUNT * blocks[-1]["num_chs"]
        self.semantics = nn.Sequential(
            build_conv_norm_relu(channel_count, SEMANTIC_WIDTH, 1),
            build_conv_norm_relu(SEMANTIC_WIDTH, SEMANTIC_WIDTH, 3),
        )
        self.detail = nn.Sequential(
            build_conv_norm_relu(3, DETAIL_WIDTH // 2, 3, stride=2),
            build_conv_norm_relu(DETAIL_WIDTH // 2, DETAIL_WIDTH, 3, stride=2),
        )
        self.refine = nn.Sequential(
            build_conv_norm_relu(SEMANTIC_WIDTH + DETAIL_WIDTH, 2 * DETAIL_WIDTH, 3),
            build_conv_norm_relu(2 * DETAIL_WIDTH, DETAIL_WIDTH, 3),
        )
        self.classify_buildings = SubpixelClassifier(DETAIL_WIDTH, 1)
        self.classify_cover = nn.Conv2d(SEMANTIC_WIDTH, cover_count, 1)
        self.register_buffer("mean", torch.tensor(PIXEL_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(PIXEL_STD), persistent=False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map (N, 256, 256, 3) pixels to building logits (N, 1, 256, 256) and cover logits."""
        normalized = (pixels.float() - self.mean) / self.std
        images = normalized.permute(0, 3, 1, 2)
        taps = self.backbone.forward_intermediates(
            functional.interpolate(images, size=self.input_size, mode="bilinear"),
            indices=self._tapped_blocks,
            norm=True,
            intermediates_only=True,
        )
        semantics = self.semantics(torch.cat(taps, dim=1))
        upsampled = functional.interpolate(semantics, size=TILE_SIZE // 4, mode="bilinear")
        features = self.refine(torch.cat([upsampled, self.detail(images)], dim=1))
        return self.classify_buildings(features), self.classify_cover(semantics)
