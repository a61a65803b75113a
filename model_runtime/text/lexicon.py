"""English word lists shared by the caption parser, the templates and the decoding constraints."""

from collections.abc import Iterable

SINGULAR_HOUSE_NOUNS = {"house", "villa", "bungalow", "mansion"}
PLURAL_HOUSE_NOUNS = {"houses", "villas", "bungalows", "mansions"}
SINGULAR_BUILDING_NOUNS = SINGULAR_HOUSE_NOUNS | {"building", "warehouse", "factory"}
PLURAL_BUILDING_NOUNS = PLURAL_HOUSE_NOUNS | {"buildings", "warehouses", "constructions"}
LARGE_QUANTITY_WORDS = {"many", "massive", "lots", "residential", "dense"}
APPEARANCE_WORDS = {
    *("built", "constructed", "erected", "added", "new", "newly", "completed"),
    *("appear", "appears", "appeared"),
}
REMOVAL_WORDS = {"removed", "demolished", "disappear", "disappears", "disappeared"}
VERB_FORMS = (
    {"appear", "appears", "appeared"},
    {"disappear", "disappears", "disappeared"},
    {"replace", "replaces", "replaced"},
    *({verb} for verb in ("built", "constructed", "erected", "removed", "demolished", "cleared")),
)
"""The forms of each verb that a caption may use only once."""
SIDE_WORDS = {
    "top": {"top", "upper"},
    "bottom": {"bottom", "lower"},
    "left": {"left"},
    "right": {"right"},
    "centre": {"centre"},
}
UNVERIFIABLE_WORDS = {
    *("one", "single", "five", "six", "seven", "eight", "nine", "ten"),
    *("center", "middle", "central", "lower-left", "lower-right", "upper-left", "upper-right"),
}
"""Numbers and positions that no `ChangeAttributes` value can confirm."""

HORIZONTAL_FLIP_WORDS = {"left": "right", "right": "left"}
VERTICAL_FLIP_WORDS = {"top": "bottom", "bottom": "top", "upper": "lower", "lower": "upper"}
FLIP_WORD_MAPS: tuple[dict[str, str], ...] = (
    {},
    HORIZONTAL_FLIP_WORDS,
    VERTICAL_FLIP_WORDS,
    HORIZONTAL_FLIP_WORDS | VERTICAL_FLIP_WORDS,
)
"""The word substitutions for no flip, a horizontal flip, a vertical flip, and both."""

POSITION_SYNONYMS = {"upper": "top", "lower": "bottom", "center": "centre", "middle": "centre"}
COMPASS_PATTERNS = {
    "(north|south)[ -]?(east|west)(?:ern)?": r"\1 \2",
    "north(?:ern)?": "top",
    "south(?:ern)?": "bottom",
    "west(?:ern)?": "left",
    "east(?:ern)?": "right",
}
"""Substitutions, applied in order, that turn compass directions into sides of a north-up tile."""

NUMBER_VALUES = {
    **dict.fromkeys(("a", "an", "one"), 1),
    **{"two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7},
}
"""Words that state an exact count."""
QUANTITY_VALUES = {
    **{word: count for word, count in NUMBER_VALUES.items() if count <= 4},
    **dict.fromkeys(("five", "six", "a few", "several", "some", "a row of", "a line of"), 6),
    **dict.fromkeys(("many", "lots of", "rows of", "lines of"), 14),
    "massive": 25,
}
"""The typical building count of each quantity phrase. Only counts up to four are exact."""
BUILDING_ADJECTIVES = {"new", "small", "large", "big", "detached", "completed"}


def join_alternatives(words: Iterable[str]) -> str:
    """Return a non-capturing regular expression that matches any of `words`, longest first."""
    return f"(?:{'|'.join(sorted(words, key=lambda word: (-len(word), word)))})"


COUNTABLE_BUILDING_PATTERN = join_alternatives(SINGULAR_BUILDING_NOUNS | PLURAL_BUILDING_NOUNS)
BUILDING_PATTERN = rf"\b(?:{COUNTABLE_BUILDING_PATTERN}|construction|homes?|sheds?)\b"
ROAD_PATTERN = r"(?:roads?|crossroads?|streets?|paths?|tracks?|bypass)"
VEGETATION_PATTERN = r"(?:trees|woods?|forests?|woodland|plants|vegetation|bushes)"
APPEARANCE_VERB_PATTERN = join_alternatives(
    (APPEARANCE_WORDS - {"new", "newly"}) | {r"emerge\w*", r"(?:show|put|go|went)\w* up"}
)
REMOVAL_VERB_PATTERN = join_alternatives(
    REMOVAL_WORDS
    | {"destroyed", "razed", "gone", r"vanish\w*", "cleared", "collapsed"}
    | {r"(?:t[eo]a?r|knock|pull|t[ao]o?k|burn|f[ae]ll|c[ao]me)\w* down"}
)
LARGE_NUMBER_PATTERN = (
    r"\d\d+|ten|eleven|twelve|(?:twen|thir|four|for|fif|six|seven|eigh|nine)(?:teen|ty)"
    "|(?:a )?(?:dozen|hundred)(?:s of)?"
)
PLURAL_NUMBER_PATTERN = f"[2-9]|two|three|four|five|six|seven|eight|nine|{LARGE_NUMBER_PATTERN}"
COUNT_PATTERNS = {
    "(?:a single|one|1)(?= [aeiou])": "an",
    "a single|one|1": "a",
    "2": "two",
    "3": "three",
    "4": "four",
    "[5-9]|five|six|seven|eight|nine": "several",
    LARGE_NUMBER_PATTERN: "many",
}
"""Substitutions, applied in order, that reduce any count to a word that the decoder uses."""

TAG_PATTERNS = {
    "cleared": rf"{VEGETATION_PATTERN} (?:\w+ ){{0,5}}"
    r"(?:removed|replaced|disappear\w*|cut|cleared|developed)"
    rf"|replac\w+ (?:\w+ ){{0,3}}{VEGETATION_PATTERN}",
    "wooded": rf"\b(?:in|among) (?:the )?{VEGETATION_PATTERN}",
    "bare": r"bareland|bare land|desert|wasteland|clearing|open space",
    "roadside": r"(?:along|alongside|beside|near|around|by|next to|sides? of) "
    rf"(?:[\w-]+ ){{0,3}}{ROAD_PATTERN}|roadside|built along|both sides",
    "both_sides": r"both sides|two sides|either side",
    "rows": r"\b(?:rows?|lines?) of",
    "parking": r"(?<!the )\bparking",
    "crossroad": r"cross ?road|crossing|intersect|t-shaped",
}
"""The phrases that assert each context tag."""
