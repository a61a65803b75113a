"""Sentence patterns, in LEVIR-CC's idiom, that are true of given new buildings and roads."""

from collections.abc import Callable
from dataclasses import dataclass

from model_runtime.core.attributes import MANY, NUMBER_WORDS, ChangeAttributes
from model_runtime.core.records import Kind
from model_runtime.text.constraints import has_repeated_verb
from model_runtime.text.parser import MAX_EXACT_COUNT
from model_runtime.text.rewriting import format_position
from model_runtime.text.templates import PART_OF_LARGE_BUILDING

VERBS = {
    "appears": "appear",
    "is built": "are built",
    "has been built": "have been built",
    "is constructed": "are constructed",
    "has been constructed": "have been constructed",
}
"""The plural form of each singular verb phrase."""
ROAD_CLAUSE_VERBS = ("appears", "is built")
"""The verbs of a road's own clause. The buildings' clause takes a different one."""


@dataclass(frozen=True)
class SentencePattern:
    """A sentence with slots. Any choice of one phrase for each slot is valid.

    Attributes:
        slots: The alternative phrases of each slot. An empty phrase omits the slot.
        arrange: Maps the chosen phrases to the parts of the sentence, inflecting verbs.
    """

    slots: tuple[list[str], ...]
    arrange: Callable[..., tuple[str, ...]] = lambda *phrases: phrases

    def render(self, phrases: list[str]) -> str:
        """Return the sentence for one chosen phrase per slot."""
        return " ".join(filter(None, self.arrange(*phrases)))


def has_sentence_patterns(attributes: ChangeAttributes) -> bool:
    """Return whether `attributes` are only new buildings, a new road, or both."""
    return (
        attributes.kind in (Kind.BUILT, Kind.ROAD)
        and "road_removed" not in attributes.tags
        and not attributes.ground_size
    )


def build_sentence_patterns(attributes: ChangeAttributes) -> list[SentencePattern]:
    """Return the patterns that describe new buildings, a new road, or both."""
    tags = attributes.tags
    verbs = list(VERBS)
    if not attributes.is_count_exact and attributes.appeared == 1:
        # The subject is "new construction", which the other verbs would repeat.
        verbs = ["appears"]
    openings = ["", *_select_phrases({"trees are removed and": "cleared" in tags})]
    grounds = [
        "",
        *_select_phrases({"on the bare land": "bare" in tags, "in the woods": "wooded" in tags}),
    ]
    # New roads are not counted, and "a road" is true of any number.
    roads = ["a road", "a new road", *_select_phrases({"a crossroad": "crossroad" in tags})]
    if not attributes.appeared:
        return [SentencePattern((openings, roads, verbs, grounds))]

    def arrange_clause(opening: str, subject: str, verb: str, *adverbials: str) -> tuple[str, ...]:
        return opening, subject, VERBS[verb] if attributes.appeared > 1 else verb, *adverbials

    def arrange_two_clauses(road: str, verb: str, ground: str, *second: str) -> tuple[str, ...]:
        return road, verb, ground, *arrange_clause("and", *second)

    subjects = _list_subjects(attributes)
    roadsides = _list_roadsides(attributes)
    positions = _list_positions(attributes)
    if "road_built" in tags:
        road_subjects = [f"{road} and" for road in roads]
        patterns = [
            SentencePattern(
                (roads, [road_verb], grounds, subjects, other_verbs, roadsides, positions),
                arrange_two_clauses,
            )
            for road_verb in ROAD_CLAUSE_VERBS
            if (
                other_verbs := [
                    verb for verb in verbs if not has_repeated_verb(f"{road_verb} {verb}")
                ]
            )
        ]
        # The position is that of the buildings, so a verb shared with the road cannot take it.
        if "" in positions:
            plural_verbs = [VERBS[verb] for verb in verbs]
            patterns.append(
                SentencePattern((openings, road_subjects, subjects, plural_verbs, grounds))
            )
    else:
        road_subjects = [""]
        patterns = [
            SentencePattern(
                (openings, subjects, verbs, roadsides, grounds, positions), arrange_clause
            )
        ]
    if "cleared" in tags:
        trees = ["trees are", "the trees are", "the vegetation has been"]
        patterns.append(
            SentencePattern((trees, ["replaced by"], road_subjects, subjects, roadsides, positions))
        )
    return patterns


def _select_phrases(conditions: dict[str, bool]) -> list[str]:
    return [phrase for phrase, is_true in conditions.items() if is_true]


def _list_subjects(attributes: ChangeAttributes) -> list[str]:
    count = attributes.appeared
    if attributes.is_part_of_large_building:
        return [PART_OF_LARGE_BUILDING]
    nouns = ["house", "building"] if attributes.may_be_houses else ["building"]
    if count == 1 and not attributes.is_count_exact:
        return ["new construction"]
    if count == 1:
        adjectives = ["large "] if attributes.has_large_building else ["", "new "]
        return [f"a {adjective}{noun}" for adjective in adjectives for noun in nouns]
    if count in NUMBER_WORDS:
        quantities = [NUMBER_WORDS[count] if attributes.is_count_exact else "some"]
    elif count < MANY:
        quantities = ["some", "several"]
    else:
        quantities = ["many", *_select_phrases({"rows of": "rows" in attributes.tags})]
    return [f"{quantity} {noun}s" for quantity in quantities for noun in nouns]


def _list_roadsides(attributes: ChangeAttributes) -> list[str]:
    if "roadside" not in attributes.tags:
        return [""]
    prepositions = ["along", "beside", "near"]
    if attributes.appeared > 1 and "both_sides" in attributes.tags:
        prepositions.append("on both sides of")
    roads = ["the road"]
    if attributes.appeared >= MANY and "road_built" not in attributes.tags:
        roads.append("the roads")
    return ["", *(f"{preposition} {road}" for preposition in prepositions for road in roads)]


def _list_positions(attributes: ChangeAttributes) -> list[str]:
    """Return the position phrases. They are optional above `MAX_EXACT_COUNT` buildings."""
    position = attributes.position
    if not position:
        return [""]
    short_phrase = format_position(position)
    if " " in position:
        long_phrases = [f"{preposition} the {position} corner" for preposition in ("at", "in")]
    else:
        long_phrases = [f"{short_phrase} side" if position in ("left", "right") else short_phrase]
    phrases = [short_phrase, *long_phrases, *(f"{phrase} of the scene" for phrase in long_phrases)]
    if attributes.appeared > MAX_EXACT_COUNT:
        phrases.append("")
    return phrases
