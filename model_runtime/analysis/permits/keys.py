"""Joins a permit table to parcels by id, even after a spreadsheet has made numbers of the ids."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any

from model_runtime.analysis.permits.table import PARCEL_KEY_NAME, Table, format_cell, format_names
from model_runtime.core.errors import InvalidPermitsError

ROW_NUMBER_NAME = re.compile(r"(ogc_|object_?)?f?id(_\d+)?|gid", re.IGNORECASE)
SEPARATORS = re.compile(r"[\W_]+")
SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?e\+\d+")
MAX_EXACT_FLOAT = 1e15
"""A spreadsheet keeps 15 digits of a number."""

MAX_MATCH_RATIO = 2
"""Pairs of fields compete for the key if their counts of common ids are within this factor."""

ZoneKeys = dict[str, set[str]]
"""The normalised ids of zones, by their numeric form."""


@dataclass(frozen=True)
class KeyJoin:
    """The result of joining a table to zones.

    Attributes:
        permit_field: The table's key column.
        zone_field: The zones' key field.
        rows_by_key: The indices of the table's rows, by the normalised id of their zone.
        unmatched_ids: The id of each row that joins no zone. It may be empty.
    """

    permit_field: str
    zone_field: str
    rows_by_key: dict[str, list[int]]
    unmatched_ids: list[str]


def normalise_key(value: Any) -> str:
    """Return an id as text, without letter case, padding, or a spreadsheet's marks of text."""
    text = unicodedata.normalize("NFKC", format_cell(value))
    return " ".join(text.casefold().split()).lstrip("'=").strip('"')


def _get_numeric_form(key: str) -> str:
    """Return what remains of an id in a numeric cell: no separators and no leading zeros."""
    integer = re.fullmatch(r"(\d+)[.,]00?", key)
    return re.sub(r"^0+(?=.)", "", SEPARATORS.sub("", integer[1] if integer else key))


def join_by_key(
    table: Table,
    permit_field: str | None,
    zone_batches: Iterable[dict[str, list[Any]]],
    zones_name: str,
) -> KeyJoin:
    """Find the key fields of a table and of zones, and match their ids.

    Args:
        table: The permits.
        permit_field: The table's key column, or None to find it.
        zone_batches: The values of the zones' fields that may be the key, batch by batch.
        zones_name: The zones' name in error messages.

    Raises:
        InvalidPermitsError: No pair of fields has common ids, several have, or an id is damaged.
    """
    named_fields = [permit_field] if permit_field else filter(PARCEL_KEY_NAME.search, table.columns)
    permit_fields = list(named_fields) or list(table.columns)
    forms = {
        field: {_get_numeric_form(normalise_key(cell)) for cell in table.columns[field]} - {""}
        for field in permit_fields
    }
    header_forms = {_get_numeric_form(normalise_key(field)) for field in permit_fields}
    zone_keys = _collect_zone_keys(zone_batches, header_forms.union(*forms.values()))
    match_counts = {
        (field, zone_field): len(forms[field] & keys.keys())
        for field in permit_fields
        for zone_field, keys in zone_keys.items()
    }
    if len(permit_fields) == 1:
        _check_undamaged(table, permit_fields[0])
    else:
        # Unless a column is named as the key, a few common values are a coincidence.
        match_counts = {
            pair: count for pair, count in match_counts.items() if 2 * count >= len(forms[pair[0]])
        }
    if not any(match_counts.values()):
        raise InvalidPermitsError(
            f"No id in {format_names(permit_fields)} of {table.name} is in "
            f"{format_names(list(zone_keys))} of {zones_name}; name the permit key and the "
            "zone key."
        )
    permit_field, zone_field = _choose_fields(match_counts, table.name)
    _check_undamaged(table, permit_field)
    if _get_numeric_form(normalise_key(permit_field)) in zone_keys[zone_field]:
        raise InvalidPermitsError(
            f"{table.name} has no header row, since '{permit_field}' is a parcel id; add one."
        )
    return _match_rows(table, permit_field, zone_field, zone_keys[zone_field])


def _collect_zone_keys(
    zone_batches: Iterable[dict[str, list[Any]]], forms: set[str]
) -> dict[str, ZoneKeys]:
    """Return each field's ids whose numeric form is in `forms`, which bounds the memory."""
    zone_keys: dict[str, ZoneKeys] = {}
    for batch in zone_batches:
        for field, values in batch.items():
            keys = zone_keys.setdefault(field, defaultdict(set))
            for key in set(map(normalise_key, values)):
                if (form := _get_numeric_form(key)) in forms:
                    keys[form].add(key)
    return zone_keys


def _choose_fields(match_counts: dict[tuple[str, str], int], table_name: str) -> tuple[str, str]:
    """Return the pair of fields whose names, and then whose matches, single it out as the key."""

    def rank_names(pair: tuple[str, str]) -> int:
        permit_name, zone_name = (SEPARATORS.sub("", name).casefold() for name in pair)
        if ROW_NUMBER_NAME.fullmatch(pair[1]):
            return 0
        return 1 + bool(PARCEL_KEY_NAME.search(pair[1])) + (permit_name == zone_name)

    pairs = [pair for pair, count in match_counts.items() if count]
    min_count = max(match_counts.values()) / MAX_MATCH_RATIO
    # Small ids match a row number by coincidence, so a field that is named as the key wins.
    pairs = [pair for pair in pairs if match_counts[pair] >= min_count or rank_names(pair) > 1]
    best_rank = max(map(rank_names, pairs))
    pairs = [pair for pair in pairs if rank_names(pair) == best_rank]
    if len(pairs) > 1:
        listed = ", ".join(f"'{permit}' to '{zone}'" for permit, zone in pairs)
        raise InvalidPermitsError(
            f"{table_name} can be joined to the zones in several ways ({listed}); name the permit "
            "key and the zone key."
        )
    return pairs[0]


def _check_undamaged(table: Table, field: str) -> None:
    """Raise for an id of which a spreadsheet has lost a part."""
    for index, cell in enumerate(table.columns[field]):
        is_rounded = isinstance(cell, float) and abs(cell) >= MAX_EXACT_FLOAT
        if is_rounded or isinstance(cell, date) or SCIENTIFIC_NOTATION.fullmatch(str(cell).lower()):
            raise InvalidPermitsError(
                f"{table.format_location(index)} has '{cell}' in '{field}': a spreadsheet has "
                "turned the id into a date or a rounded number. Export the column again as text."
            )


def _match_rows(table: Table, permit_field: str, zone_field: str, zone_keys: ZoneKeys) -> KeyJoin:
    keys = list(map(normalise_key, table.columns[permit_field]))
    has_leading_zeros = any(key.startswith("0") for key in keys)
    rows_by_key = defaultdict(list)
    unmatched_ids = []
    for index, key in enumerate(keys):
        candidates = zone_keys.get(_get_numeric_form(key), set())
        matches = sorted(other for other in candidates if _are_compatible(key, other))
        may_have_lost_zeros = key.isdigit() and not has_leading_zeros
        if key in matches and not (may_have_lost_zeros and any(m[0] == "0" for m in matches)):
            matches = [key]
        if len(matches) > 1:
            raise InvalidPermitsError(
                f"{table.format_location(index)} has the id '{key}', which may be any of the "
                f"parcels {format_names(matches)}; export '{permit_field}' again as text."
            )
        if matches:
            rows_by_key[matches[0]].append(index)
        else:
            unmatched_ids.append(format_cell(table.columns[permit_field][index]))
    return KeyJoin(permit_field, zone_field, dict(rows_by_key), unmatched_ids)


def _are_compatible(first: str, second: str) -> bool:
    """Return whether ids of one numeric form can be the same: 1-23 can be 123, but not 12-3."""
    groups = [SEPARATORS.split(key.lstrip("0")) for key in (first, second)]
    return groups[0] == groups[1] or min(map(len, groups)) == 1
