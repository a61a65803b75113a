"""Runs a vision network on a training batch."""

from torch import Tensor

from model_runtime.networks.vision import SemanticVision, Vision
from model_runtime.training.precision import create_autocast

GroundedVision = Vision | SemanticVision


def compute_logits(vision: GroundedVision, pixels: Tensor) -> dict[str, Tensor]:
    """Return the outputs by name for uint8 `pixels` (N, 2, 256, 256, 3), in mixed precision."""
    with create_autocast(pixels.device):
        return dict(zip(vision.output_names, vision(*pixels.unbind(dim=1)), strict=True))
