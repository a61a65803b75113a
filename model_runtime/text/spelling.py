"""Corrects UCM-Captions' spelling and grammar errors in training targets."""

import re

_LINEAR_FEATURE = "(?:road|trail|river|overpass)"
CORRECTIONS = {
    **{"besid": "beside", "containters": "containers", "cornersd": "corners"},
    **{"differenet": "different", "flurish": "flourish", "lugage": "luggage", "othe": "other"},
    **{"parkinglot": "parking lot", "ro": "to", "spase": "sparse", "taxing": "taxiing"},
    **{"sorrounded": "surrounded", "surounded": "surrounded", "treefs": "trees", "withe": "with"},
    # Grammar errors and wrong words.
    "closed(?= to)": "close",
    "compose(?= of)": "composed",
    "a(?= old| air| inter| over| orange| empty| emerald)": "an",
    "another roads": "another road",
    "foams": "foam",
    "(plants|lawn|bushes|trees) surrounded(?! by)": r"\1 around it",
    "are nothing": "is nothing",
    rf"((?:with|and) (?:an?|one|some|two) (?:\w+ )?{_LINEAR_FEATURE}s?) go(?:es)?": r"\1 going",
    rf"({_LINEAR_FEATURE}|water) (go|cross)": r"\1 \2es",
    r"there are (some cars are|(?:\w+ ){1,2}tanks are)": r"\1",
    "(courts?) and surrounded": r"\1 surrounded",
    "another two": "two other",
    "roofs while": "roofs and",
    "in the lawn": "on the lawn",
    "surrounded with": "surrounded by",
    r"(slapping (?:\w+ ){1,4})throw": r"\1throwing",
    "water melt": "water melts",
    "beach melt": "beach melts",
}


def correct_spelling(caption: str) -> str:
    """Apply `CORRECTIONS` to a normalized caption, in order."""
    for pattern, replacement in CORRECTIONS.items():
        caption = re.sub(rf"\b{pattern}\b", replacement, caption)
    return caption
