"""Generated captions: the templates and the grammar's sentence patterns."""

import numpy as np
import pytest

from model_runtime.core.attributes import ChangeAttributes
from model_runtime.core.change_classes import SEMANTIC_CLASSES
from model_runtime.text.attribute_sampling import sample_attributes
from model_runtime.text.constraints import get_banned_tokens, has_repeated_verb
from model_runtime.text.grammar import build_sentence_patterns, has_sentence_patterns
from model_runtime.text.parser import parse_tags
from model_runtime.text.templates import render_template_caption


@pytest.fixture(scope="module")
def random_attributes():
    rng = np.random.default_rng(0)
    return [sample_attributes(rng, SEMANTIC_CLASSES) for _ in range(2000)]


def test_template_captions_contain_no_banned_token(random_attributes):
    for attributes in random_attributes:
        assert not set(render_template_caption(attributes).split()) & get_banned_tokens(
            attributes, SEMANTIC_CLASSES
        )


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("small", "the ground has changed in a small part of the scene on the left"),
        ("large was_trees now_bare", "trees have been cleared from a large area on the left"),
        ("medium was_grass now_water", "an area of grass on the left is now under water"),
        ("large was_water", "water has receded from a large area on the left"),
        ("small now_bare", "a small area on the left has turned into bare land"),
    ],
)
def test_template_caption_states_what_is_certain_of_the_ground(tags, expected):
    attributes = ChangeAttributes(position="left", tags=frozenset(tags.split()))
    assert render_template_caption(attributes) == expected


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (
            ChangeAttributes(1, 2, "top"),
            "two houses have been removed and a house has been built at the top",
        ),
        (
            ChangeAttributes(0, 2, "top", tags=frozenset({"road_removed"})),
            "two houses at the top and a road have been removed",
        ),
    ],
)
def test_template_caption_attaches_the_position_to_the_buildings(attributes, expected):
    assert render_template_caption(attributes) == expected


def test_sentence_pattern_attaches_the_position_to_the_buildings():
    attributes = ChangeAttributes(2, 0, "top", tags=frozenset({"road_built"}))
    pattern = build_sentence_patterns(attributes)[0]
    sentence = pattern.render([slot[0] for slot in pattern.slots])
    assert sentence == "a road appears and two houses are built at the top"


def test_sentence_patterns_agree_with_their_attributes(random_attributes):
    rng = np.random.default_rng(0)
    for attributes in random_attributes:
        if not has_sentence_patterns(attributes):
            continue
        for pattern in build_sentence_patterns(attributes):
            sentence = pattern.render([rng.choice(slot) for slot in pattern.slots])
            assert not set(sentence.split()) & get_banned_tokens(attributes, SEMANTIC_CLASSES)
            assert not has_repeated_verb(sentence)
            assert ("road_built" in parse_tags(sentence)) == ("road_built" in attributes.tags)
