"""The modules that fuse two dates' features at one scale."""

import torch
from torch import Tensor, nn

from model_runtime.networks.layers import build_conv_norm, build_conv_norm_relu


class DirectionalChange(nn.Module):
    """HIMEC's directional change representation: appearance, disappearance and shared streams."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.project = build_conv_norm(in_channels, width, 1)
        self.stream_masks = nn.Sequential(
            build_conv_norm_relu(2 * width, 16, 1), nn.Conv2d(16, 3, 3, padding=1), nn.Sigmoid()
        )
        self.attention = nn.Sequential(
            nn.Linear(3 * width, width // 2),
            nn.ReLU(),
            nn.Linear(width // 2, 3 * width),
            nn.Sigmoid(),
        )
        self.fuse = build_conv_norm_relu(3 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Fuse `features` (2N, C, h, w), the earlier date's rows first, into (N, width, h, w)."""
        return self.fuse_projections(*self.project(features).chunk(2))

    def fuse_projections(self, before: Tensor, after: Tensor) -> Tensor:
        """Fuse the two dates' outputs of `project`, each (N, width, h, w)."""
        difference = after - before
        gates = self.stream_masks(torch.cat([before, after], dim=1))
        appearance_gate, disappearance_gate, shared_gate = gates.split(1, dim=1)
        streams = torch.cat(
            [
                difference.relu() * appearance_gate,
                (-difference).relu() * disappearance_gate,
                (before + after) * shared_gate,
            ],
            dim=1,
        )
        channel_weights = self.attention(streams.mean(dim=(2, 3)))
        fused: Tensor = self.fuse(streams * channel_weights[:, :, None, None])
        return fused


class DirectFusion(nn.Module):
    """The paper's ablation: both dates concatenated, without streams."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.project = build_conv_norm(in_channels, width, 1)
        self.fuse = build_conv_norm_relu(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        """See `DirectionalChange.forward`."""
        return self.fuse_projections(*self.project(features).chunk(2))

    def fuse_projections(self, before: Tensor, after: Tensor) -> Tensor:
        """See `DirectionalChange.fuse_projections`."""
        fused: Tensor = self.fuse(torch.cat([before, after], dim=1))
        return fused


Fusion = DirectionalChange | DirectFusion
