"""Keeps a caption consistent with the reviewed numbers of buildings."""

import re

from model_runtime.core.resources import load_pattern

COUNT_WORDS = (
    *("one", "two", "three", "four", "five", "six"),
    *("seven", "eight", "nine", "ten", "eleven", "twelve"),
)
_BUILDING_COUNT = load_pattern("building_count")


def format_count_caption(appeared: int, removed: int) -> str:
    """Return a sentence that states both counts. With neither, it says that nothing changed."""
    clauses = [
        f"{count} {'building has' if count == 1 else 'buildings have'} been {verb}"
        for count, verb in ((removed, "removed"), (appeared, "built"))
        if count
    ]
    return f"{' and '.join(clauses) or 'The scene is the same as before'}."


def drop_contradicted_counts(caption: str, appeared: int, removed: int) -> str:
    """Remove from `caption` the numbers of buildings that the counts contradict.

    "Three shops are built" becomes "Shops are built" if seven buildings appeared. Numbers stay if
    each one or their sum equals a count or the total.
    """
    stated = [_parse_count(match) for match in _BUILDING_COUNT.finditer(caption)]
    counts = {appeared, removed, appeared + removed}
    if sum(stated) in counts or not stated:
        return caption
    text = _BUILDING_COUNT.sub(lambda m: m[0] if _parse_count(m) in counts else "", caption)
    return text if text[0] == caption[0] else text[0].upper() + text[1:]


def _parse_count(match: re.Match[str]) -> int:
    count = match["count"].lower()
    return int(count) if count.isdigit() else COUNT_WORDS.index(count) + 1
