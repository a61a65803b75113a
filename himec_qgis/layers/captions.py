"""Keeps captions consistent with reviewed counts, as the runtime's `text.building_counts` does."""

from __future__ import annotations

import re

from himec_qgis.bundle import load_pattern

COUNT_WORDS = "one two three four five six seven eight nine ten eleven twelve"
BUILDING_COUNT = load_pattern("building_count")


def format_count_caption(appeared: int, removed: int) -> str:
    """Return a sentence that states both counts. Like the model's captions, it is English."""
    clauses = []
    for count, verb in ((removed, "removed"), (appeared, "built")):
        if count:
            subject = "1 building has" if count == 1 else f"{count} buildings have"
            clauses.append(f"{subject} been {verb}")
    return f"{' and '.join(clauses) or 'The scene is the same as before'}."


def drop_contradicted_counts(caption: str, appeared: int, removed: int) -> str:
    """Remove from `caption` the numbers of buildings that the counts contradict."""

    def parse_count(match: re.Match[str]) -> int:
        word = match["count"].lower()
        return int(word) if word.isdigit() else COUNT_WORDS.split().index(word) + 1

    counts = {appeared, removed, appeared + removed}
    if sum(map(parse_count, BUILDING_COUNT.finditer(caption))) in counts:
        return caption
    text = BUILDING_COUNT.sub(lambda m: m[0] if parse_count(m) in counts else "", caption)
    return text if text[0] == caption[0] else text[0].upper() + text[1:]
