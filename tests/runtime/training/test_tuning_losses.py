from copy import deepcopy

import pytest

pytest.importorskip("torch")

import torch

from model_runtime.core.change_classes import CHANGE_CLASSES, SEMANTIC_CLASSES
from model_runtime.networks.config import NetworkConfig
from model_runtime.networks.vision import build_vision
from model_runtime.training.data.imagery.labels import ANY_COVER, UNKNOWN
from model_runtime.training.tasks.fine_tuning.losses import TuningLoss


def compute_losses_after_shift(bias_name, date_widths, classes, presence=torch.nan, label=None):
    """Return the losses with one bias moved away from the base model's. `label` maps its masks."""
    torch.manual_seed(0)
    config = NetworkConfig("resnet18", 32, [8, 8], 2, 8, 1, 1, 8, 0, 2, date_widths=date_widths)
    vision = build_vision(config, classes).eval()
    loss = TuningLoss(vision)
    base_vision = deepcopy(vision)
    vision.get_parameter(bias_name).data[1] += 3
    tags = torch.full((1, len(loss.tag_names)), torch.nan)
    tags[0, -1] = presence
    cover = torch.full((1, 2, 256, 256), ANY_COVER, dtype=torch.uint8)
    change = torch.full_like(cover, UNKNOWN)
    pixels = torch.randint(256, (1, 2, 256, 256, 3), dtype=torch.uint8)
    ground_change = change[:, 0].clone()
    if label:
        base_masks = base_vision(*pixels.unbind(dim=1))[1] > 0
        change[:] = label(base_masks.any(1, keepdim=True))
    losses = loss((pixels, cover, change, ground_change, tags))
    return {name for name, value in losses.items() if value > 1e-3}


@pytest.mark.parametrize(
    ("bias_name", "expected"),
    [
        ("change_head.classify.2.bias", {"tag_drift"}),
        ("date_decoder.classify_buildings.bias", {"segmentation_drift"}),
        ("date_decoder.classify_cover.bias", {"segmentation_drift"}),
    ],
)
def test_tuning_loss_penalizes_drift_of_unlabelled_outputs(bias_name, expected):
    assert compute_losses_after_shift(bias_name, [8, 8, 8], SEMANTIC_CLASSES) == expected


def test_tuning_loss_does_not_distil_buildings_that_the_masks_contradict():
    bias_name = "date_decoder.classify_buildings.bias"
    losses = compute_losses_after_shift(
        bias_name, [8, 8, 8], SEMANTIC_CLASSES, label=torch.logical_not
    )
    assert "segmentation_drift" not in losses


def test_tuning_loss_asks_a_network_without_date_decoder_for_a_named_building():
    losses = compute_losses_after_shift("change_head.classify.2.bias", None, CHANGE_CLASSES, 1)
    assert losses == {"tag_drift", "presence"}
