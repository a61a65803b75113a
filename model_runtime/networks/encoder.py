"""The image encoder, whose weights all dates share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_runtime.networks.backbone import create_backbone, get_stage_channels

# ImageNet's statistics on the 8-bit scale.
PIXEL_MEAN = (123.675, 116.28, 103.53)
PIXEL_STD = (58.395, 57.12, 57.375)


class ImageEncoder(nn.Module):
    """Resamples and normalises 8-bit tiles, and runs a backbone on them.

    Attributes:
        channels: The channel count of each stage's features.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone_name: str,
        stage_count: int,
        input_size: int,
        stage_depths: list[int] | None = None,
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.backbone = create_backbone(backbone_name, stage_count, stage_depths)
        self.channels = get_stage_channels(self.backbone)
        # Repeated along a row: ONNX Runtime is slow to broadcast three values over an image.
        for name, values in (("mean", PIXEL_MEAN), ("std", PIXEL_STD)):
            row = torch.tensor(values).view(1, 3, 1, 1).repeat(1, 1, 1, input_size)
            self.register_buffer(name, row, persistent=False)

    def forward(self, *dates: Tensor) -> list[Tensor]:
        """Encode T uint8 batches (N, H, W, 3).

        Returns:
            Each stage's features (T * N, C, h, w), with the first date's rows first.
        """
        images = torch.cat(dates).permute(0, 3, 1, 2).to(self.mean.dtype)
        images = functional.interpolate(images, size=self.input_size, mode="bilinear")
        pyramid: list[Tensor] = self.backbone((images - self.mean) / self.std)
        return pyramid
