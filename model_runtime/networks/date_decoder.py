"""The decoder that segments each date by itself, as ChangeStar's semantic branch does."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from model_runtime.networks.heads import SubpixelClassifier
from model_runtime.networks.layers import build_conv_norm_relu


class DateDecoder(nn.Module):
    """A feature pyramid with one more, coarser level, which sees roofs that fill a tile."""

    def __init__(self, channels: Sequence[int], widths: Sequence[int], cover_count: int) -> None:
        """Build the decoder.

        Args:
            channels: The channel count of each backbone stage, finest first.
            widths: The decoder's channel count at each stage, and last at the extra level.
            cover_count: The number of land-cover classes.
        """
        super().__init__()
        context_width = widths[-1]
        self.reduce = build_conv_norm_relu(channels[-1], context_width, 3, stride=2)
        self.context = nn.Sequential(
            build_conv_norm_relu(context_width, context_width, 3),
            build_conv_norm_relu(context_width, context_width, 3),
        )
        self.lateral = nn.ModuleList(
            build_conv_norm_relu(channel_count, width, 1)
            for channel_count, width in zip(channels, widths[:-1], strict=True)
        )
        self.narrow = nn.ModuleList(
            build_conv_norm_relu(coarse, fine, 1) for fine, coarse in pairwise(widths)
        )
        self.refine = nn.ModuleList(build_conv_norm_relu(width, width, 3) for width in widths[:-1])
        self.classify_buildings = SubpixelClassifier(widths[0], 1)
        self.classify_cover = nn.Conv2d(widths[1], cover_count, 1)

    def forward(self, stages: list[Tensor]) -> tuple[list[Tensor], Tensor, Tensor]:
        """Segment a batch of M images from their backbone features, finest first.

        Returns:
            The decoded features of each stage, building logits (M, 1, 256, 256), and cover logits
            (M, classes, h, w) at the second stage's resolution.
        """
        pyramid, cover_logits = self.decode_stages(stages)
        return pyramid, self.classify_buildings(pyramid[0]), cover_logits

    def decode_stages(self, stages: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """As `forward`, without the building logits."""
        features = self.reduce(stages[-1])
        features = features + self.context(features)
        pyramid: list[Tensor] = []
        for level in reversed(range(len(stages))):
            upsampled = functional.interpolate(self.narrow[level](features), scale_factor=2.0)
            features = self.refine[level](upsampled + self.lateral[level](stages[level]))
            pyramid.insert(0, features)
        return pyramid, self.classify_cover(pyramid[1])
