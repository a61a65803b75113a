"""The vision module of the scene captioner: scene and object logits, and their features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_runtime.core.class_schema import ClassSchema
from model_runtime.networks.backbone import STAGE_STRIDES
from model_runtime.networks.config import SceneConfig
from model_runtime.networks.encoder import ImageEncoder
from model_runtime.networks.layers import build_conv_norm, build_conv_norm_relu

STAGE_COUNT = 3
POOLING_GRIDS = (1, 2, 3, 6)
CLASSIFIER_DROPOUT = 0.1


class PyramidPooling(nn.Module):
    """Pyramid pooling over `POOLING_GRIDS`, for features of `feature_size` cells a side."""

    def __init__(self, in_channels: int, width: int, feature_size: int) -> None:
        super().__init__()
        level_channels = in_channels // 8
        self.levels = nn.ModuleList(
            nn.Sequential(
                nn.AvgPool2d(feature_size // grid_size),
                build_conv_norm_relu(in_channels, level_channels, 1),
                nn.Upsample(scale_factor=feature_size // grid_size),
            )
            for grid_size in POOLING_GRIDS
        )
        context_channels = in_channels + len(POOLING_GRIDS) * level_channels
        self.fuse = build_conv_norm_relu(context_channels, 4 * width, 1)
        self.narrow = nn.Sequential(nn.Linear(4 * width, width), nn.LayerNorm(width))

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (N, C, h, w) to scene features (N, width)."""
        context = torch.cat([features, *(level(features) for level in self.levels)], dim=1)
        scene: Tensor = self.narrow(self.fuse(context).mean(dim=(2, 3)))
        return scene


class TripletAttention(nn.Module):
    """Gates features by each pair of their three axes, and averages the results."""

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.ModuleList(build_conv_norm(2, 1, 7) for _ in range(3))

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated `features` (N, C, h, w)."""
        weights = []
        for axis, gate in enumerate(self.gates, 1):
            pooled = torch.stack([features.amax(axis), features.mean(axis)], dim=1)
            weights.append(gate(pooled)[:, 0].sigmoid().unsqueeze(axis))
        gated: Tensor = features * (weights[0] + weights[1] + weights[2]) / 3
        return gated


class ObjectDetector(nn.Module):
    """A weakly supervised detector of O object classes, trained on image-level labels."""

    def __init__(self, in_channels: int, width: int, class_count: int) -> None:
        super().__init__()
        self.local = nn.Sequential(
            build_conv_norm_relu(in_channels, width, 1),
            build_conv_norm_relu(width, width, 3),
            TripletAttention(),
        )
        self.classify = nn.Conv2d(width, class_count, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Detect objects in `features` (N, C, h, w).

        Returns:
            The logits (N, O), the class activation maps (N, O, h, w), and the object features
            (N, O, width), scaled by each object's probability.
        """
        local = self.local(features)
        activation_maps = self.classify(local).float()
        attention = activation_maps.flatten(2).softmax(dim=2)
        logits = (attention * activation_maps.flatten(2)).sum(dim=2)
        object_features = attention @ local.float().flatten(2).transpose(1, 2)
        return logits, activation_maps, object_features * logits.sigmoid()[..., None]


class SceneVision(nn.Module):
    """Classifies an image into S scene classes and O object classes.

    Attributes:
        usual_objects: Each scene class's prior on the object logits, (S, O). It is zero until
            the end of training.
    """

    usual_objects: Tensor

    def __init__(self, config: SceneConfig, classes: ClassSchema) -> None:
        super().__init__()
        self.encoder = ImageEncoder(config.backbone, STAGE_COUNT, config.input_size)
        channels = self.encoder.channels[-1]
        feature_size = config.input_size // STAGE_STRIDES[STAGE_COUNT - 1]
        scene_count = len(classes.scenes)
        object_count = len(classes.objects)
        self.pyramid = PyramidPooling(channels, config.width, feature_size)
        self.detector = ObjectDetector(channels, config.width, object_count)
        self.classify = nn.Linear(config.width, scene_count)
        self.register_buffer("usual_objects", torch.zeros(scene_count, object_count))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode a uint8 batch (N, 256, 256, 3).

        Returns:
            The scene logits followed by the object logits (N, S + O), the objects' activation
            maps (N, O, h, w), and the scene's features followed by each object's (N, 1 + O, W).
        """
        features = self.encoder(image)[-1]
        scene_features = self.pyramid(features).float()
        object_logits, activation_maps, object_features = self.detector(features)
        classifier_input = functional.dropout(scene_features, CLASSIFIER_DROPOUT, self.training)
        scene_logits = self.classify(classifier_input).float()
        object_logits = object_logits + scene_logits.softmax(dim=1) @ self.usual_objects
        return (
            torch.cat([scene_logits, object_logits], dim=1),
            activation_maps,
            torch.cat([scene_features[:, None], object_features], dim=1),
        )
