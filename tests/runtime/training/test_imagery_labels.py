import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("torch")

from model_runtime.core.change_classes import SEMANTIC_CLASSES
from model_runtime.datasets.naip import load_sites
from model_runtime.datasets.world import load_masked_scenes
from model_runtime.training.data.imagery.label_rules import get_label_rule
from model_runtime.training.data.imagery.labels import (
    BUILDING,
    COVER_CLASSES,
    GRASS,
    GROUND,
    UNKNOWN,
    WATER,
)
from model_runtime.training.data.imagery.pseudo_labels import label_changes, merge_partial_labels
from model_runtime.training.data.imagery.sample import LabelledImage, Scene
from model_runtime.training.data.imagery.sources import POINT_LABELS

partial_labels = st.integers(1, 255)


def merge_labels(known, predicted):
    return int(merge_partial_labels(np.uint8([known]), np.uint8([predicted]))[0])


def test_cover_bits_follow_the_class_schema():
    assert SEMANTIC_CLASSES.covers == COVER_CLASSES


@given(partial_labels, partial_labels)
def test_merge_partial_labels_keeps_a_known_class_possible(known, predicted):
    assert merge_labels(known, predicted) & known


@pytest.mark.parametrize(
    ("known", "predicted", "expected"),
    [
        (GROUND, GRASS | BUILDING, GRASS),
        (BUILDING, WATER, BUILDING),
        (GROUND, BUILDING, GROUND | BUILDING),
    ],
)
def test_merge_partial_labels_narrows_or_widens(known, predicted, expected):
    assert merge_labels(known, predicted) == expected


@pytest.mark.parametrize(
    ("source", "mask_value", "expected"),
    [
        ("egypt", 1, [0, 1]),
        ("wildfire", 1, [0, 0]),
        ("wildfire", 2, [UNKNOWN, 0]),
        ("wildfire", 3, [1, 0]),
        ("seasons", 1, [UNKNOWN, UNKNOWN]),
    ],
)
def test_label_changes_interprets_the_mask_of_each_source(source, mask_value, expected):
    images = [LabelledImage.from_pixels(np.zeros((32, 32, 3), np.uint8)) for _ in range(2)]
    scene = Scene(source, "0", 0.5, images, np.full((32, 32), mask_value, np.uint8))
    get_label_rule(scene).label_cover(scene)
    label_changes([scene])
    assert [image.change[16, 16] for image in images] == expected


def test_every_point_label_lies_on_a_training_image(real_data):
    paths = list((real_data / "levir_cc/images/train").glob("[AB]/*"))
    for site in load_sites(real_data / "naip", "train", labels=None):
        paths += [site.before, site.after]
    for name in ("world_pairs", "world_buildings"):
        for scene in load_masked_scenes(real_data / name, "train"):
            paths += scene.images
    points = csv.DictReader(POINT_LABELS.read_text(encoding="utf-8").splitlines())
    labelled_images = {point["image"] for point in points}
    assert labelled_images
    assert not labelled_images - {f"{path.parent.name}/{path.name}" for path in paths}
