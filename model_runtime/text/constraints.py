"""Decoding constraints: the words that contradict a tile's measured attributes."""

from model_runtime.core.attributes import MANY, NUMBER_WORDS, ChangeAttributes
from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.records import Kind, Size
from model_runtime.text.lexicon import (
    APPEARANCE_WORDS,
    LARGE_QUANTITY_WORDS,
    PLURAL_BUILDING_NOUNS,
    PLURAL_HOUSE_NOUNS,
    REMOVAL_WORDS,
    SIDE_WORDS,
    SINGULAR_BUILDING_NOUNS,
    SINGULAR_HOUSE_NOUNS,
    UNVERIFIABLE_WORDS,
    VERB_FORMS,
)


def get_banned_tokens(attributes: ChangeAttributes, classes: ClassSchema | None = None) -> set[str]:
    """Return the words that a caption of a tile with these `attributes` must not contain.

    Args:
        attributes: The tile's attributes.
        classes: The model's classes. If it segments land cover, the words for the direction of
            water and for the size of a change are constrained too.
    """
    tags = attributes.tags
    counts = {attributes.appeared, attributes.removed}
    exact_counts = counts if attributes.is_count_exact else set()
    sides = attributes.position.split() if attributes.position else []
    # A fine-tuned model may describe objects other than buildings and roads, in either direction.
    is_unmeasured = attributes.kind is Kind.LAND_COVER
    has_appearance = attributes.appeared > 0 or "road_built" in tags
    has_removal = attributes.removed > 0 or bool(tags & {"road_removed", "cleared"})
    rules = [
        (SINGULAR_BUILDING_NOUNS, 1 in exact_counts),
        (PLURAL_BUILDING_NOUNS, max(counts) > 1),
        (SINGULAR_HOUSE_NOUNS | PLURAL_HOUSE_NOUNS, attributes.may_be_houses),
        (LARGE_QUANTITY_WORDS, max(counts) >= MANY),
        ({"several", "few"}, max(counts) > max(NUMBER_WORDS)),
        (APPEARANCE_WORDS, is_unmeasured or has_appearance),
        (REMOVAL_WORDS, is_unmeasured or has_removal),
        ({"corner"}, len(sides) == 2),
        ({"parking"}, "parking" in tags),
        ({"water"}, bool(tags & {"was_water", "now_water"})),
        *(({word}, count in exact_counts) for count, word in NUMBER_WORDS.items()),
        *((words, side in sides) for side, words in SIDE_WORDS.items()),
    ]
    if classes and classes.covers:
        rules += [
            ({"something", "bareland"}, False),
            ({"under", "flooded"}, "now_water" in tags),
            ({"receded"}, "was_water" in tags),
            ({"lost", "receded", "replaced"}, "now_water" not in tags),
            ({"quarter"}, attributes.ground_size is Size.MEDIUM),
            ({"half"}, attributes.ground_size is Size.LARGE),
        ]
    return UNVERIFIABLE_WORDS.union(*(words for words, is_allowed in rules if not is_allowed))


def has_repeated_verb(caption: str) -> bool:
    """Return whether a lower-case caption uses one of `VERB_FORMS` more than once."""
    words = caption.split()
    return any(sum(word in forms for word in words) > 1 for forms in VERB_FORMS)
