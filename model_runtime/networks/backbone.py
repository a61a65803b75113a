"""Convolutional backbones from timm."""

from typing import cast

import timm
from timm.models import FeatureInfo
from torch import nn

STAGE_STRIDES = (4, 8, 16, 32)


def check_backbone_name(name: str) -> None:
    """Raise `ValueError` unless `name` is built into timm, which excludes model hub addresses."""
    if not timm.is_model(name):
        raise ValueError(f"the backbone must be a timm model such as resnet18, not '{name}'")


def create_backbone(
    name: str, stage_count: int, stage_depths: list[int] | None = None
) -> nn.Module:
    """Create a randomly initialised backbone, with the weight keys of timm's checkpoints.

    Args:
        name: A timm model whose last four stages have the strides `STAGE_STRIDES`.
        stage_count: How many of those stages to keep.
        stage_depths: For a ResNet, the block count of each of its four stages.

    Returns:
        A module that maps images (N, 3, H, W) to a list of each stage's features (N, C, h, w).

    Raises:
        ValueError: The model's stages have other strides.
    """
    stage_indices = tuple(range(-len(STAGE_STRIDES), 0))[:stage_count]
    backbone: nn.Module = timm.create_model(
        name, features_only=True, out_indices=stage_indices, layers=stage_depths
    )
    strides = tuple(_get_feature_info(backbone).reduction())
    if strides != STAGE_STRIDES[:stage_count]:
        raise ValueError(f"the backbone {name} has the strides {strides}, not {STAGE_STRIDES}")
    return backbone


def get_stage_channels(backbone: nn.Module) -> list[int]:
    """Return the channel count of each stage of a result of `create_backbone`."""
    return list(_get_feature_info(backbone).channels())


def _get_feature_info(backbone: nn.Module) -> FeatureInfo:
    return cast(FeatureInfo, backbone.feature_info)
