import pytest

from model_runtime.text.normalization import is_no_change_caption
from model_runtime.text.spelling import correct_spelling


@pytest.mark.parametrize(
    "sentence",
    [
        *("There is no difference.", "the two scenes seem identical", "no change has occurred"),
        *("Almost nothing has changed", "No change", "no real changes here", "Unchanged!"),
        *("Same as before", "No change, only shadows", "False alarm", "Nothing was built"),
        *("No new buildings", "The houses are unchanged", "No change detected."),
        *("No change in this tile", "No change (shadow)", "The scene hasn't changed"),
        *("There are no new buildings", "Same, just shadows"),
    ],
)
def test_is_no_change_caption_accepts_a_plain_denial(sentence):
    assert is_no_change_caption(sentence)


@pytest.mark.parametrize(
    "sentence",
    [
        "No change, only the road was paved",
        "nothing changed apart from a pool",
        "no new houses, a road appears",
        "the forest is gone",
        "no buildings remain",
        "nothing left of the house",
        "same house with an extension",
        "no change, only a new shed",
        "no change to the road but a house appears",
        "the scene is the same as before except for a shed",
    ],
)
def test_is_no_change_caption_rejects_a_sentence_that_reports_a_change(sentence):
    assert not is_no_change_caption(sentence)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a old diamond compose of sand", "an old diamond composed of sand"),
        ("homes closed to each othe", "homes close to each other"),
        ("an area with a road goes through it", "an area with a road going through it"),
        ("a road goes by withered plants", "a road goes by withered plants"),
    ],
)
def test_correct_spelling_fixes_ucm_typos(caption, expected):
    assert correct_spelling(caption) == expected
