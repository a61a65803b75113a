"""Extracts change types, counts, positions and tags from English captions.

Every function takes lower-case text, such as the output of `normalize_caption`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import median_low

from model_runtime.core.attributes import MANY, NUMBER_WORDS, ChangeAttributes
from model_runtime.core.records import Kind, get_building_kind
from model_runtime.text.constraints import get_banned_tokens
from model_runtime.text.lexicon import (
    APPEARANCE_VERB_PATTERN,
    BUILDING_ADJECTIVES,
    BUILDING_PATTERN,
    COUNTABLE_BUILDING_PATTERN,
    NUMBER_VALUES,
    PLURAL_BUILDING_NOUNS,
    QUANTITY_VALUES,
    REMOVAL_VERB_PATTERN,
    ROAD_PATTERN,
    TAG_PATTERNS,
    join_alternatives,
)

MAX_EXACT_COUNT = max(NUMBER_WORDS)
MIN_AGREEING_CAPTIONS = 2


def _compile_count_phrase(quantities: dict[str, int], adjectives: set[str]) -> re.Pattern[str]:
    return re.compile(
        rf"\b(?P<quantity>{join_alternatives(quantities)}) "
        rf"(?:{join_alternatives(adjectives)} )*(?P<noun>{COUNTABLE_BUILDING_PATTERN})\b"
    )


QUANTITY_PHRASE = _compile_count_phrase(
    QUANTITY_VALUES, BUILDING_ADJECTIVES | {"neatly", "arranged"}
)
POSITION_PHRASE = re.compile(
    r"\b(?:at|in|on) the (?P<position>(?:top|bottom) (?:left|right)|top|bottom|left|right|centre)"
    r"(?: corner| side| part| area| edge)?(?P<scene> of the scene)?(?! of| (?:and|corner|side)\b)"
)
_NUMBER_PHRASE = _compile_count_phrase(NUMBER_VALUES, BUILDING_ADJECTIVES)
_LARGE_BUILDING = re.compile(
    rf"\b(?:large|big|huge|giant) {COUNTABLE_BUILDING_PATTERN}|warehouse|factory"
)
_CHANGE_VERB = rf"\b(?:{APPEARANCE_VERB_PATTERN}|{REMOVAL_VERB_PATTERN}|replace[sd]?)\b"
# A clause ends at the first conjunction after its verb.
_CLAUSE = re.compile(
    rf".*?{_CHANGE_VERB}.*?(?: (?:and(?=.*{_CHANGE_VERB})|while|but|where|after) |$)|.+"
)
# Buildings in a prepositional phrase ("beside the house") or a negation did not change.
_UNCHANGED_BUILDING = re.compile(
    r"\b(?:(?:beside|near|around|behind|between|among|along|on|to|(?<!part )of) (?:the|an?)|no) "
    rf"(?:\w+ )?{BUILDING_PATTERN}"
)
# A participle that describes a location ("on the cleared lot") is not an event.
_LOCATION_PARTICIPLE = re.compile(
    rf"\b(?:on|in|at) (?:the |an? )?(?:\w+ly )?{REMOVAL_VERB_PATTERN} \w+"
)
# A definite road after a preposition ("beside the road") existed on both dates.
_EXISTING_ROAD = re.compile(
    r"\b(?:along|alongside|beside|by|near|around|of|on|at|to|across|between|among|from|with|and)"
    rf" the (?!new)(?:[\w-]+ ){{0,2}}?{ROAD_PATTERN}\b"
)


def parse_change_type(caption: str) -> Kind:
    """Classify the change that a caption describes.

    Returns:
        A building kind if the caption says that buildings appeared or were removed;
        otherwise `Kind.ROAD` if it names a road, and `Kind.LAND_COVER` if not.
    """
    has_appeared = False
    has_removed = False
    events = _LOCATION_PARTICIPLE.sub("", _UNCHANGED_BUILDING.sub("", caption))
    for clause in _CLAUSE.findall(events):
        passive = re.sub(r"(.*) replaces? (.*)", r"\2 replaced by \1", clause)
        subject, _, replacement = passive.partition(" replaced ")
        if re.search(BUILDING_PATTERN, replacement):
            has_appeared = True
        if not re.search(BUILDING_PATTERN, subject):
            continue
        if replacement or re.search(rf"\b(?:{REMOVAL_VERB_PATTERN}|demolition|removal)\b", subject):
            has_removed = True
        elif re.search(rf"\b(?:{APPEARANCE_VERB_PATTERN}|new)\b", subject):
            has_appeared = True
    if kind := get_building_kind(has_appeared, has_removed):
        return kind
    return Kind.ROAD if re.search(r"road|street|path", caption) else Kind.LAND_COVER


def parse_building_count(caption: str) -> int | None:
    """Return the building count that a caption states or implies ("several" is 6), or None."""
    return _sum_quantities(QUANTITY_PHRASE, QUANTITY_VALUES, caption)


def parse_exact_count(caption: str) -> int | None:
    """Return the building count that a caption states in number words, or None."""
    return _sum_quantities(_NUMBER_PHRASE, NUMBER_VALUES, caption)


def _sum_quantities(phrase: re.Pattern[str], values: dict[str, int], caption: str) -> int | None:
    return sum(values[match["quantity"]] for match in phrase.finditer(caption)) or None


def parse_sides(caption: str) -> set[str]:
    """Return which of "top", "bottom", "left" and "right" occur in a caption."""
    return {"top", "bottom", "left", "right"}.intersection(caption.split())


def parse_position(caption: str) -> str | None:
    """Return the position of a caption's buildings, or None unless it gives exactly one."""
    positions = list(POSITION_PHRASE.finditer(caption))
    noun = re.search(rf"\b{COUNTABLE_BUILDING_PATTERN}\b", caption)
    if len(positions) != 1 or not noun or positions[0].start() < noun.end():
        return None
    if " and " in caption[noun.end() : positions[0].start()]:
        return None
    return positions[0]["position"]


def parse_tags(caption: str) -> set[str]:
    """Return the tags that a caption asserts: keys of `TAG_PATTERNS`, and "road_built"."""
    tags = {tag for tag, pattern in TAG_PATTERNS.items() if re.search(pattern, caption)}
    if re.search(rf"\b{ROAD_PATTERN}\b", _EXISTING_ROAD.sub("", caption)):
        tags.add("road_built")
    return tags


def parse_tag_labels(captions: Sequence[str]) -> dict[str, float]:
    """Derive soft tag labels from the reference captions of one changed pair.

    Returns:
        For each tag, 0 if no caption asserts it, 0.5 if one does, and 1 if several do.
    """
    counts = Counter(tag for caption in captions for tag in parse_tags(caption))
    return {
        tag: min(1.0, counts[tag] / MIN_AGREEING_CAPTIONS) for tag in ("road_built", *TAG_PATTERNS)
    }


def parse_attributes(captions: Sequence[str]) -> ChangeAttributes:
    """Return the attributes on which the reference captions of one changed pair agree."""
    tags = frozenset(tag for tag, label in parse_tag_labels(captions).items() if label == 1)
    counts = [count for count in map(parse_building_count, captions) if count]
    if len(counts) < MIN_AGREEING_CAPTIONS:
        return ChangeAttributes(tags=tags)
    # Exact counts take precedence over vague quantities such as "some".
    exact_counts = [count for count in counts if count <= MAX_EXACT_COUNT]
    if len(exact_counts) >= MIN_AGREEING_CAPTIONS:
        counts = exact_counts
    positions = Counter(filter(None, map(parse_position, captions)))
    large_count = sum(bool(_LARGE_BUILDING.search(caption)) for caption in captions)
    return ChangeAttributes(
        appeared=median_low(counts),
        position=positions.most_common(1)[0][0] if len(positions) in (1, 2) else None,
        has_large_building=large_count >= MIN_AGREEING_CAPTIONS,
        tags=tags,
    )


def is_unspecific(caption: str) -> bool:
    """Return whether a caption calls what changed only "something" or "other cover"."""
    return bool(re.search(r"\b(?:something|other cover)\b", caption))


def is_consistent(caption: str, attributes: ChangeAttributes) -> bool:
    """Return whether a caption reports the new buildings in `attributes` and claims no more."""
    words = set(caption.split())
    if words & get_banned_tokens(attributes) or not parse_tags(caption) <= attributes.tags:
        return False
    count = parse_building_count(caption)
    if count is None:
        return not attributes.appeared or bool(words & PLURAL_BUILDING_NOUNS)
    if min(count, attributes.appeared) <= MAX_EXACT_COUNT:
        return count == attributes.appeared
    return count < MANY or attributes.appeared >= MANY
