import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model_runtime import Kind
from model_runtime.core.change_classes import TAGS
from model_runtime.predictors.postprocess import (
    Building,
    extract_change_attributes,
    find_buildings,
    locate_buildings,
)

ABSENT_TAGS = dict.fromkeys(TAGS, 0.01)
OFFSETS = st.floats(-1, 1)
BUILDING_LISTS = st.lists(st.builds(Building, st.integers(60, 5000), OFFSETS, OFFSETS), min_size=1)


@pytest.fixture
def logits():
    return np.full((2, 256, 256), -9, np.float32)


def extract_attributes(logits, **tags):
    attributes, _, _ = extract_change_attributes(ABSENT_TAGS | tags, logits)
    return attributes


def test_find_buildings_drops_components_under_sixty_pixels():
    mask = np.zeros((256, 256), bool)
    mask[0:6, 246:256] = True
    mask[100, 100:159] = True
    assert find_buildings(mask) == [Building(60, 251 / 128 - 1, 3 / 128 - 1)]


@given(BUILDING_LISTS)
def test_locate_buildings_names_only_a_side_that_contains_all(buildings):
    sides = (locate_buildings(buildings) or "").split()
    for building in buildings:
        vertical_side = "top" if building.y < 0 else "bottom"
        horizontal_side = "left" if building.x < 0 else "right"
        assert set(sides) <= {vertical_side, horizontal_side, "centre"}


def test_extract_change_attributes_counts_each_mask_class_separately(logits):
    logits[0, 10:30, 10:30] = 5
    logits[0, 10:30, 40:60] = 5
    logits[1, 50:70, 10:40] = 5
    attributes, pixel_count, _ = extract_change_attributes(ABSENT_TAGS, logits)
    assert attributes.appeared == 2
    assert attributes.removed == 1
    assert attributes.position == "top left"
    assert attributes.kind is Kind.REPLACED
    assert pixel_count == 1400


def test_extract_change_attributes_accepts_a_model_that_lacks_tags(logits):
    attributes, _, _ = extract_change_attributes({"road_built": 0.9}, logits)
    assert attributes.tags == {"road_built"}


@pytest.mark.parametrize(
    ("tags", "kind"),
    [({}, Kind.REMOVED), ({"road_built": 0.9}, Kind.ROAD), ({"land_cover": 0.9}, Kind.LAND_COVER)],
)
def test_kind_follows_the_highest_probability_without_a_clear_building(logits, tags, kind):
    logits[1, 120:140, 120:140] = -0.5
    assert extract_attributes(logits, **tags).kind is kind


@pytest.mark.parametrize(("second_logit", "expected"), [(-9, True), (-0.5, False), (5, True)])
def test_count_is_exact_unless_a_component_is_near_the_threshold(logits, second_logit, expected):
    logits[0, 10:30, 10:30] = 5
    logits[0, 10:30, 40:60] = second_logit
    assert extract_attributes(logits).is_count_exact == expected


@pytest.mark.parametrize(("region", "logit"), [(np.s_[10:30, 10:30], -4), (np.s_[:, :], -1)])
def test_fallback_ignores_a_weak_or_diffuse_peak(logits, region, logit):
    logits[0][region] = logit
    assert extract_attributes(logits).appeared == 0


def test_fallback_building_has_no_position_and_no_exact_count(logits):
    logits[0, 10:30, 10:30] = -0.5
    attributes = extract_attributes(logits)
    assert attributes.appeared == 1
    assert attributes.position is None
    assert not attributes.is_count_exact


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"road_built": 0.7, "cleared": 0.6, "bare": 0.6}, {"bare"}),
        ({"road_built": 0.9, "cleared": 0.9, "bare": 0.9}, {"road_built", "cleared"}),
    ],
)
def test_event_tags_beside_buildings_need_a_high_probability(logits, tags, expected):
    logits[0, 10:30, 10:30] = 5
    assert extract_attributes(logits, **tags).tags == expected
