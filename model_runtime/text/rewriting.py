"""Rewrites the numbers and positions in lower-case captions."""

import re
from dataclasses import replace

from model_runtime.core.attributes import NUMBER_WORDS, ChangeAttributes
from model_runtime.core.change_classes import PARTIAL_TAG
from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.records import Kind
from model_runtime.text.constraints import get_banned_tokens
from model_runtime.text.lexicon import (
    BUILDING_PATTERN,
    COMPASS_PATTERNS,
    COUNT_PATTERNS,
    LARGE_NUMBER_PATTERN,
    PLURAL_BUILDING_NOUNS,
    PLURAL_NUMBER_PATTERN,
    POSITION_SYNONYMS,
)
from model_runtime.text.normalization import split_bare_land
from model_runtime.text.parser import (
    POSITION_PHRASE,
    QUANTITY_PHRASE,
    parse_building_count,
    parse_change_type,
    parse_position,
)

_NON_BUILDING_COUNT = re.compile(
    rf"\b(?:{PLURAL_NUMBER_PATTERN})(?! (?:\w+ )?{BUILDING_PATTERN})(?= (?:\w+ )?\w{{3,}}s\b)"
)
_UNVERIFIABLE_TERM = re.compile(rf"\b(?:\d|{LARGE_NUMBER_PATTERN}|{'|'.join(COMPASS_PATTERNS)})\b")


def flip_caption(caption: str, flip_words: dict[str, str]) -> str:
    """Return the caption of the flipped image, given one of `FLIP_WORD_MAPS`."""
    return re.sub(r"\w+", lambda word: flip_words.get(word[0], word[0]), caption)


def normalize_positions(caption: str) -> str:
    """Reduce position words to "top", "bottom", "left", "right" and "centre"."""
    caption = re.sub(r"-(left|right)\b", r" \1", caption)
    return " ".join(POSITION_SYNONYMS.get(word, word) for word in caption.split())


def format_position(position: str) -> str:
    """Return the prepositional phrase for one of `POSITIONS`, such as "on the left"."""
    preposition = {"left": "on", "right": "on", "centre": "in"}.get(position, "at")
    return f"{preposition} the {position}"


def substitute_attributes(caption: str, count: int, position: str | None) -> str:
    """Replace the quantity and the position that a caption gives its buildings.

    Args:
        caption: The caption. Phrases that it lacks are not added.
        count: The new building count. It is ignored unless it is a key of `NUMBER_WORDS`.
        position: The new position, or None to keep the caption's.
    """
    match = QUANTITY_PHRASE.search(caption)
    if (
        match
        and count in NUMBER_WORDS
        and match["noun"] in PLURAL_BUILDING_NOUNS
        and not match["quantity"].endswith(" of")
    ):
        start, end = match.span("quantity")
        caption = caption[:start] + NUMBER_WORDS[count] + caption[end:]
    if position and parse_position(caption):
        caption = POSITION_PHRASE.sub(lambda phrase: _replace_position(phrase, position), caption)
    return caption


def _replace_position(phrase: re.Match[str], position: str) -> str:
    are_both_corners = len(phrase["position"].split()) == len(position.split()) == 2
    if are_both_corners:
        return phrase[0].replace(phrase["position"], position)
    return format_position(position) + (phrase["scene"] or "")


def align_caption(
    caption: str, measured: ChangeAttributes, classes: ClassSchema | None = None
) -> tuple[ChangeAttributes, str] | None:
    """Turn a user's caption into a training example that passes the decoding constraints.

    The caption is first adapted to `measured`. If that fails, the attributes are taken from
    the caption.

    Args:
        caption: A normalized caption, which may have numerals and compass directions.
        measured: The attributes that the model extracted from the same tile.
        classes: The model's classes, which select the constraints.

    Returns:
        Attributes and a caption that agree, or None if there are none.
    """
    caption = _normalize_terms(caption)
    if classes and classes.covers:
        caption = split_bare_land(caption)
    if _UNVERIFIABLE_TERM.search(caption):
        return None
    kind = parse_change_type(caption)
    count = parse_building_count(caption)
    candidates = []
    if kind in (measured.kind, Kind.ROAD, Kind.LAND_COVER):
        measured_count = measured.appeared or measured.removed
        candidates.append(
            (measured, substitute_attributes(caption, measured_count, measured.position))
        )
    if count and kind in (Kind.BUILT, Kind.REMOVED):
        stated = ChangeAttributes(
            appeared=count if kind is Kind.BUILT else 0,
            removed=count if kind is Kind.REMOVED else 0,
            position=parse_position(caption) or measured.position,
            tags=measured.tags,
        )
        candidates += [
            (replace(stated, has_large_building=measured.has_large_building), caption),
            (replace(stated, tags=stated.tags - {PARTIAL_TAG}), caption),
        ]
    for attributes, candidate in candidates:
        if get_banned_tokens(attributes, classes).isdisjoint(candidate.split()):
            return attributes, candidate
    return None


def _normalize_terms(caption: str) -> str:
    """Reduce counts and compass directions to the decoder's own words."""
    for pattern, replacement in COUNT_PATTERNS.items():
        before_building = rf"\b(?:{pattern})(?= (?:(?!of )\w+ )?{BUILDING_PATTERN})"
        caption = re.sub(before_building, replacement, caption)
    for pattern, replacement in COMPASS_PATTERNS.items():
        relative_to_tile = rf"\b{pattern}\b(?! of (?!the (?:scene|tile|image)))"
        caption = re.sub(relative_to_tile, replacement, caption)
    # The model counts only buildings.
    return _NON_BUILDING_COUNT.sub("some", normalize_positions(caption))
