import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("torch")

import torch

from model_runtime.training.data.imagery.labels import ANY_COVER, BUILDING, CLEAR, GROUND, UNKNOWN
from model_runtime.training.tasks.segmentation_losses import (
    compute_cover_loss,
    compute_mask_loss,
    get_building_labels,
)


def compute_mask_gradient(labels):
    logits = torch.zeros(labels.shape, requires_grad=True)
    compute_mask_loss(logits, labels, tile_weight=1).backward()
    return logits.grad


@given(st.lists(st.sampled_from([0, 1, UNKNOWN]), min_size=16, max_size=16))
def test_mask_loss_has_a_gradient_only_on_known_pixels(values):
    labels = torch.tensor(values, dtype=torch.uint8).view(1, 1, 4, 4)
    expected_signs = (labels == 0).float() - (labels == 1).float()
    assert torch.equal(compute_mask_gradient(labels).sign(), expected_signs)


def test_mask_loss_weights_the_gap_between_buildings_more():
    labels = torch.zeros(1, 1, 32, 32, dtype=torch.uint8)
    labels[..., 4:16, 4:10] = labels[..., 4:16, 12:18] = 1
    gradient = compute_mask_gradient(labels)[0, 0]
    assert gradient[10, 11] > 2 * gradient[26, 26]


@given(st.integers(1, ANY_COVER))
def test_cover_loss_of_uniform_logits_depends_on_the_allowed_class_count(label):
    cover = torch.full((1, 32, 32), label, dtype=torch.uint8)
    loss = compute_cover_loss(torch.zeros(1, 8, 16, 16), cover)
    assert loss.item() == pytest.approx(math.log(8 / label.bit_count()), abs=1e-3)


def test_get_building_labels_is_unknown_where_both_fit():
    cover = torch.tensor([BUILDING, GROUND, CLEAR], dtype=torch.uint8)
    assert get_building_labels(cover).tolist() == [1, 0, UNKNOWN]
