import pytest

from model_runtime.core.attributes import ChangeAttributes
from model_runtime.core.records import Kind
from model_runtime.text.parser import is_consistent, parse_attributes, parse_change_type, parse_tags
from model_runtime.text.rewriting import normalize_positions


@pytest.mark.parametrize(
    ("caption", "is_new"),
    [
        ("a hut now stands beside the road", False),
        ("a hut now stands beside the newly built road", True),
        ("a street now leads to the hut", True),
    ],
)
def test_parse_tags_distinguishes_new_roads_from_existing_ones(caption, is_new):
    assert ("road_built" in parse_tags(caption)) == is_new


def test_parse_attributes_combines_the_captions():
    captions = [
        "two villas rose in the lower-left corner",
        "two new houses rose",
        "some houses rose",
    ]
    attributes = parse_attributes(list(map(normalize_positions, captions)))
    assert attributes == ChangeAttributes(2, position="bottom left")


def test_is_consistent_accepts_a_matching_caption():
    assert is_consistent("two houses rose at the top", ChangeAttributes(2, position="top"))


@pytest.mark.parametrize(
    "caption",
    [
        "a house rose at the top",
        "three houses rose at the top",
        "many houses rose",
        "two houses rose on the left",
        "two houses and a parking lot rose",
        "two houses were removed",
        "the field is greener",
    ],
)
def test_is_consistent_rejects_a_contradicting_caption(caption):
    assert not is_consistent(caption, ChangeAttributes(2, position="top"))


@pytest.mark.parametrize(
    ("sentence", "kind"),
    [
        ("trees are removed and two houses are built", Kind.BUILT),
        ("a road and some houses are built", Kind.BUILT),
        ("the woods are replaced by villas", Kind.BUILT),
        ("many houses replace the trees", Kind.BUILT),
        ("four houses were built on cleared land", Kind.BUILT),
        ("two houses are built down the street", Kind.BUILT),
        ("a house was built where trees were cleared", Kind.BUILT),
        ("a house was built where a shed was knocked down", Kind.REPLACED),
        ("a house and a road have been removed", Kind.REMOVED),
        ("the building is replaced by grass", Kind.REMOVED),
        ("a house is demolished and two villas are built", Kind.REPLACED),
        ("two houses were destroyed", Kind.REMOVED),
        ("a house was torn down", Kind.REMOVED),
        ("demolition of two houses", Kind.REMOVED),
        ("trees were cleared next to a house", Kind.LAND_COVER),
        ("the houses were painted", Kind.LAND_COVER),
        ("a road appears", Kind.ROAD),
        ("a road is built beside the houses", Kind.ROAD),
        ("solar panels were installed on the house", Kind.LAND_COVER),
        ("a pond appears", Kind.LAND_COVER),
    ],
)
def test_parse_change_type_classifies_the_sentence(sentence, kind):
    assert parse_change_type(sentence) is kind
