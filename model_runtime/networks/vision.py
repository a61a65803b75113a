"""The vision modules of the change captioning networks."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_runtime.core.class_schema import ClassSchema
from model_runtime.networks.config import NetworkConfig
from model_runtime.networks.date_decoder import DateDecoder
from model_runtime.networks.directional import DirectFusion, DirectionalChange, Fusion
from model_runtime.networks.encoder import ImageEncoder
from model_runtime.networks.heads import ChangeHead, MaskHead
from model_runtime.networks.layers import build_conv_norm_relu

STATISTICS_STRIDE = 8
"""Masks are averaged over cells of this many pixels a side before the change head reads them."""
GROUND_STRIDE = 4


class SiameseEncoder(nn.Module):
    """The image encoder, and the fusion of two dates at each of its last stages."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        widths = config.stream_widths
        self.encoder = ImageEncoder(
            config.backbone, config.stages, config.input_size, config.stage_depths
        )
        fusion_type = DirectionalChange if config.fusion == "directional" else DirectFusion
        channels = self.encoder.channels[-len(widths) :]
        if config.date_widths:
            channels = [sum(pair) for pair in zip(channels, config.date_widths[:-1], strict=True)]
        self.directional = nn.ModuleList(map(fusion_type, channels, widths))
        self.context = build_conv_norm_relu(widths[-1], widths[-1], 3)

    def fuse_dates(self, stages: list[Tensor]) -> list[Tensor]:
        """Map the encoder's `stages` (2N, C, h, w) to fused ones (N, width, h, w), finest first."""
        scales = zip(self.directional, stages[-len(self.directional) :], strict=True)
        *finer, coarsest = (fusion(features) for fusion, features in scales)
        return [*finer, self.context(coarsest)]


class CaptionOnlyVision(SiameseEncoder):
    """The paper's vision module, which outputs only features."""

    def forward(self, before: Tensor, after: Tensor) -> tuple[Tensor]:
        """Map two uint8 batches (N, 256, 256, 3) to the coarsest fused features (N, C, h, w)."""
        return (self.fuse_dates(self.encoder(before, after))[-1],)


class Vision(SiameseEncoder):
    """The vision module with a mask head and a change head, both sized by `classes`."""

    output_names: tuple[str, ...] = ("tags", "masks", "features")

    def __init__(self, config: NetworkConfig, classes: ClassSchema) -> None:
        super().__init__(config)
        self.classes = classes
        self.mask_head = MaskHead(config.stream_widths, len(classes.masks))
        self.change_head = ChangeHead(
            config.stream_widths[-1], len(classes.masks), len(classes.tags)
        )

    def forward(self, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode two uint8 batches (N, 256, 256, 3).

        Returns:
            The tag logits (N, tags), the mask logits (N, mask classes, 256, 256), and the
            coarsest fused features (N, C, h, w).
        """
        pyramid = self.fuse_dates(self.encoder(before, after))
        mask_logits = self.mask_head(pyramid)
        peaks = functional.avg_pool2d(mask_logits.detach(), STATISTICS_STRIDE).amax(dim=(2, 3))
        return self.change_head(pyramid[-1], peaks), mask_logits, pyramid[-1]


class SemanticVision(SiameseEncoder):
    """As `Vision`, with a segmentation of each date and a mask of land-cover change."""

    output_names = ("tags", "masks", "buildings", "covers", "ground_change", "features")

    def __init__(self, config: NetworkConfig, classes: ClassSchema) -> None:
        super().__init__(config)
        self.classes = classes
        date_widths = config.date_widths or []
        self.date_decoder = DateDecoder(self.encoder.channels, date_widths, len(classes.covers))
        # The last channel is the change of land cover.
        channel_count = len(classes.masks) + 1
        self.mask_head = MaskHead(config.stream_widths, channel_count)
        self.change_head = ChangeHead(
            config.stream_widths[-1], 2 * channel_count, len(classes.tags)
        )

    def forward(self, before: Tensor, after: Tensor) -> tuple[Tensor, ...]:
        """Encode two uint8 batches (N, 256, 256, 3).

        Returns:
            In the order of `output_names`, the logits of the tags (N, tags), the change masks
            (N, mask classes, 256, 256), each date's buildings (N, 2, 256, 256), each date's
            land cover (N, 2, covers, h, w) and the change of land cover (N, 1, 64, 64), and then
            the coarsest fused features (N, C, h, w).
        """
        projections, building_logits, cover_logits = self.encode_dates(before, after)
        tags, masks, ground_change, features = self.compare_dates(*split_dates(projections))
        return (
            tags,
            masks,
            torch.cat(building_logits.chunk(2), dim=1),
            torch.stack(cover_logits.chunk(2), dim=1),
            ground_change,
            features,
        )

    def encode_dates(self, *dates: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Run the layers that see one date at a time, on T uint8 batches (N, 256, 256, 3).

        Returns:
            With T * N rows, the first date's first: the projections (width, h, w) that
            `fuse_projections` takes, finest first; the building logits (1, 256, 256); and the
            cover logits (covers, h, w).
        """
        stages = self.encoder(*dates)
        decoded, building_logits, cover_logits = self.date_decoder(stages)
        return self.project_stages(stages, decoded), building_logits, cover_logits

    def project_stages(self, stages: Sequence[Tensor], decoded: Sequence[Tensor]) -> list[Tensor]:
        """Map each stage's backbone features and decoded features to its projection."""
        return [
            fusion.project(torch.cat(features, dim=1))
            for fusion, *features in zip(self._get_fusions(), stages, decoded, strict=True)
        ]

    def compare_dates(
        self, before: Sequence[Tensor], after: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Map two dates' projections to the tags, masks, ground change and features."""
        pyramid = self.fuse_projections(before, after)
        logits = self.mask_head(pyramid)
        statistics = summarize_cells(functional.avg_pool2d(logits.detach(), STATISTICS_STRIDE))
        return (
            self.change_head(pyramid[-1], statistics),
            logits[:, :-1],
            functional.avg_pool2d(logits[:, -1:], GROUND_STRIDE),
            pyramid[-1],
        )

    def fuse_projections(self, before: Sequence[Tensor], after: Sequence[Tensor]) -> list[Tensor]:
        """Fuse two dates' projections at the coarsest `len(before)` scales, finest first."""
        scales = zip(self._get_fusions()[-len(before) :], before, after, strict=True)
        *finer, coarsest = (fusion.fuse_projections(*dates) for fusion, *dates in scales)
        return [*finer, self.context(coarsest)]

    def _get_fusions(self) -> list[Fusion]:
        return cast(list[Fusion], list(self.directional))


def split_dates(projections: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Split each scale's rows (2N, width, h, w) into the earlier and the later date's."""
    halves = [projection.chunk(2) for projection in projections]
    return [before for before, _ in halves], [after for _, after in halves]


def summarize_cells(cells: Tensor) -> Tensor:
    """Return each channel's peak and log-area (N, 2C), from mask logits (N, C, h, w)."""
    areas = cells.sigmoid().sum(dim=(2, 3))
    return torch.cat([cells.amax(dim=(2, 3)), areas.add(0.1).log()], dim=1)


def build_vision(config: NetworkConfig, classes: ClassSchema) -> Vision | SemanticVision:
    """Return the vision module that `config` describes."""
    return (SemanticVision if config.date_widths else Vision)(config, classes)
