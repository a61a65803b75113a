"""Finds the status column of a permit table, and reads whether each permit was granted."""

import re
from collections import Counter

from model_runtime.analysis.permits.dates import holds_dates
from model_runtime.analysis.permits.table import Table, format_cell, format_names
from model_runtime.core.errors import InvalidPermitsError

STATUS_NAME = re.compile(
    r"statu[st]|decision|outcome|disposition|(?<![a-z])(estado|stato|stat)(?![a-z])", re.IGNORECASE
)
OTHER_SUBJECT_NAME = re.compile(
    r"inspect|pay|fee|tax|owner|occup|parcel|contractor|licen[cs]e|appeal|geocod|marital"
    r"|note|comment|remark|reason|level|maker|(?<![a-z])by$",
    re.IGNORECASE,
)
MAX_SAMPLED_VALUES = 100

GRANTED_WORD = re.compile(
    r"\b(grant(ed)?|approved?|conditional approval|issued|permitted|allowed|authori[sz]ed|active"
    r"|valid|final(l?ed|i[sz]ed)?|completed?|erteilt|genehmigt|accordée?|(aprobad|concedid)[oa]"
    r"|verleend)\b"
)
NOT_GRANTED_WORD = re.compile(
    r"\b(refus(ed?|al|ée?)|denied|rejected|declined|dismissed|(dis|un)approved|withdrawn"
    r"|cancell?ed|revoked|void(ed)?|invalid|expired|lapsed|pending|awaiting|applied|submitted"
    r"|(in|under) review|abgelehnt|zurückgezogen|denegad[oa]|geweigerd"
    r"|not (yet )?(granted|approved|issued|permitted))\b"
)
NEUTRAL_WORD = re.compile(
    r"\b(permit|permission|planning|application|full|with|subject|to|and|condition(s|al|ally)?)\b"
)
"""Any other word beside a `GRANTED_WORD` may reverse it, as in "to be issued"."""
FLAG_VALUES = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
"""The cells of a column whose name is a `GRANTED_WORD`, such as "Approved"."""


def parse_status(text: str, column_name: str) -> bool | None:
    """Return whether a cell's `text` says that the permit was granted, or None if it is unknown."""
    words = " ".join(re.findall(r"[^\W\d_]+", text.casefold()))
    if words in FLAG_VALUES:
        return FLAG_VALUES[words] if parse_status(column_name, "") else None
    other_words, not_granted_count = NOT_GRANTED_WORD.subn("", words)
    other_words, granted_count = GRANTED_WORD.subn("", other_words)
    if not_granted_count:
        return None if granted_count else False
    return True if granted_count and not NEUTRAL_WORD.sub("", other_words).strip() else None


def find_status_column(table: Table) -> str | None:
    """Return the column that says whether the permits were granted, or None if there is none.

    Raises:
        InvalidPermitsError: Several columns may be meant.
    """
    named, recognised = [], []
    for name, cells in table.columns.items():
        counts = Counter(format_cell(cell) for cell in cells if cell is not None)
        if not counts or OTHER_SUBJECT_NAME.search(name) or holds_dates(table, name):
            continue
        if STATUS_NAME.search(name):
            named.append(name)
        frequent = counts.most_common(MAX_SAMPLED_VALUES)
        known_count = sum(n for text, n in frequent if parse_status(text, name) is not None)
        if 2 * known_count > counts.total():
            recognised.append(name)
    candidates = [name for name in named if name in recognised] or [*recognised, *named]
    if len(candidates) > 1:
        raise InvalidPermitsError(
            f"It is not clear which of the fields of {table.name} ({format_names(candidates)}) "
            "says whether a permit was granted; name it as the permit status, or give 'none' to "
            "ignore statuses."
        )
    return candidates[0] if candidates else None
