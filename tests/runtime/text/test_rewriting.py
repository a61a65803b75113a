import pytest

from model_runtime.core.attributes import ChangeAttributes
from model_runtime.text.rewriting import align_caption, substitute_attributes


@pytest.mark.parametrize(
    ("count", "position", "expected"),
    [
        (3, "bottom right", "three houses rose in the bottom right corner of the scene"),
        (7, "left", "some houses rose on the left of the scene"),
    ],
)
def test_substitute_attributes_replaces_count_and_position(count, position, expected):
    caption = "some houses rose in the top left corner of the scene"
    assert substitute_attributes(caption, count, position) == expected


@pytest.mark.parametrize(
    ("caption", "predicted", "expected"),
    [
        (
            "3 houses in the north-east corner",
            ChangeAttributes(3, position="top right"),
            (ChangeAttributes(3, position="top right"), "three houses in the top right corner"),
        ),
        (
            "two houses are built",
            ChangeAttributes(3),
            (ChangeAttributes(3), "three houses are built"),
        ),
        (
            "one warehouse was demolished",
            ChangeAttributes(),
            (ChangeAttributes(removed=1), "a warehouse was demolished"),
        ),
        (
            "two houses were destroyed",
            ChangeAttributes(2),
            (ChangeAttributes(removed=2), "two houses were destroyed"),
        ),
        (
            "twelve houses were built",
            ChangeAttributes(12),
            (ChangeAttributes(12), "many houses were built"),
        ),
        (
            "120 trees were felled",
            ChangeAttributes(),
            (ChangeAttributes(), "some trees were felled"),
        ),
        ("2 yurts appear", ChangeAttributes(3), (ChangeAttributes(3), "some yurts appear")),
        (
            "one old building is gone",
            ChangeAttributes(removed=1),
            (ChangeAttributes(removed=1), "an old building is gone"),
        ),
        ("a canteen appears", ChangeAttributes(1), (ChangeAttributes(1), "a canteen appears")),
        ("a house is built north of the road", ChangeAttributes(1, position="top"), None),
        ("route 66 was paved", ChangeAttributes(), None),
        ("solar panels appear", ChangeAttributes(), (ChangeAttributes(), "solar panels appear")),
        ("sheds on the left and on the right", ChangeAttributes(2), None),
    ],
)
def test_align_caption_returns_consistent_attributes_or_none(caption, predicted, expected):
    assert align_caption(caption, predicted) == expected
