"""Template captions, for the changes that reference captions rarely cover."""

from model_runtime.core.attributes import MANY, NUMBER_WORDS, ChangeAttributes
from model_runtime.core.records import Kind, Size
from model_runtime.text.rewriting import format_position

COVER_NAMES = {"bare": "bare land", "open": "open ground"}
"""The covers whose name in a caption differs from that in their tags."""
AREA_PHRASES = {
    Size.SMALL: "a small area",
    Size.MEDIUM: "an area",
    Size.LARGE: "a large area",
    Size.VERY_LARGE: "a very large area",
    None: "an area",
}
FRACTION_PHRASES = {
    Size.SMALL: "a small part of the scene",
    Size.MEDIUM: "about a quarter of the scene",
    Size.LARGE: "about half of the scene",
    Size.VERY_LARGE: "most of the scene",
    None: "part of the scene",
}
"""The phrases for the ranges between `SIZE_BOUNDS`."""
PART_OF_LARGE_BUILDING = "part of a large building"


def render_template_caption(attributes: ChangeAttributes) -> str:
    """Return a lower-case caption that states `attributes`."""
    position = format_position(attributes.position) if attributes.position else ""
    if attributes.kind is Kind.LAND_COVER:
        return _render_ground_clause(attributes, position)
    removal_position = "" if attributes.appeared else position
    clauses = [
        _render_clause(attributes, attributes.removed, "removed", removal_position),
        _render_clause(attributes, attributes.appeared, "built", position),
    ]
    caption = " and ".join(filter(None, clauses))
    if attributes.ground_size:
        return f"{caption} while {_render_ground_clause(attributes, '')}"
    return caption


def _join_phrases(*phrases: str | None) -> str:
    return " ".join(filter(None, phrases))


def _render_clause(attributes: ChangeAttributes, count: int, verb: str, position: str) -> str:
    has_road = f"road_{verb}" in attributes.tags
    if not count:
        return f"a road has been {verb}" if has_road else ""
    subject = _render_subject(attributes, count, "new" if verb == "built" else "earlier")
    # The position is that of the buildings, so it precedes the road.
    if has_road:
        return _join_phrases(subject, position, "and a road have been", verb)
    return _join_phrases(subject, "have been" if count > 1 else "has been", verb, position)


def _render_subject(attributes: ChangeAttributes, count: int, adjective: str) -> str:
    if attributes.is_part_of_large_building:
        return PART_OF_LARGE_BUILDING
    noun = "house" if attributes.may_be_houses else "building"
    if count == 1 and not attributes.is_count_exact:
        return f"{adjective} construction"
    if count == 1:
        is_large = attributes.has_large_building and attributes.kind is not Kind.REPLACED
        return f"a large {noun}" if is_large else f"a {noun}"
    if count in NUMBER_WORDS:
        return f"{NUMBER_WORDS[count] if attributes.is_count_exact else 'some'} {noun}s"
    return f"{'many' if count >= MANY else 'several'} {noun}s"


def _render_ground_clause(attributes: ChangeAttributes, position: str) -> str:
    before, after = (
        cover and COVER_NAMES.get(cover, cover)
        for cover in map(attributes.get_cover, ("was", "now"))
    )
    area = AREA_PHRASES[attributes.ground_size]
    if attributes.is_vegetation_stripped:
        subject = "trees have" if before == "trees" else "vegetation has"
        return _join_phrases(subject, "been cleared from", area, position)
    if after == "water":
        earlier_cover = before if attributes.kind is Kind.LAND_COVER else None
        return _join_phrases(area, earlier_cover and f"of {before}", position, "is now under water")
    if before and after:
        return _join_phrases(area, "of", before, position, "has been replaced by", after)
    if after:
        return _join_phrases(area, position, "has turned into", after)
    if before == "water":
        return _join_phrases("water has receded from", area, position)
    if before:
        verb = "has been altered" if before == "bare land" else "has been lost"
        return _join_phrases(area, "of", before, position, verb)
    if "cleared" in attributes.tags:
        return "some trees have been removed"
    fraction = FRACTION_PHRASES[attributes.ground_size]
    return _join_phrases("the ground has changed in", fraction, position)
