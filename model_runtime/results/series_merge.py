"""Merges the tiles that an added date affects into a stored series, in one transaction.

A stored feature keeps its id, its outline and its review. One that is no longer found is deleted,
unless it holds anything of the user's.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely
from msgspec.structs import replace

from model_runtime.core.records import Footprint, Revision, TileRecord
from model_runtime.geo.geopackage_tables import get_edit_log_name
from model_runtime.results.edit_log import parse_geometry, start_edit_log, suspend_edit_log
from model_runtime.results.metadata import FootprintProgress, RunMetadata
from model_runtime.results.schema import (
    ACCEPTED,
    CORRECTED,
    DATE_FIELDS,
    FOOTPRINTS,
    HAS_CHANGE_FIELD,
    OFFSET_FIELDS,
    RECOUNT_FIELDS,
    REJECTED,
    REVIEW_FIELD,
    REVISION_FIELD,
    TILE_REVIEW_FIELD,
    TILES,
    get_record_fields,
)
from model_runtime.results.series_matching import (
    Row,
    get_interval,
    match_footprints,
    match_tile_rows,
)
from model_runtime.results.sql_tables import SqlTable, open_tables

RowKey = tuple[int | None, tuple[str, str]]
"""The `tile_id` and the interval, which link a footprint to a row of `tiles`."""

_COMPARED_FIELDS = (*DATE_FIELDS, "kind", "appeared", "removed")
_OWN_FIELDS = {
    *("fid", "geom", "outline", TILE_REVIEW_FIELD, *RECOUNT_FIELDS),
    *get_record_fields(TileRecord, include_optional=True),
    *get_record_fields(Footprint, include_optional=True),
}


@dataclass(frozen=True)
class RevisedEvent:
    """A footprint that an added date made new, revised or withdrew.

    Attributes:
        fid: Its id in `footprints`. A withdrawn one without a review is no longer stored.
        date_from: An ISO date, as is `date_to`.
    """

    revision: Revision
    fid: int
    change: str
    date_from: str
    date_to: str
    area_m2: float | None
    tile_id: int

    def __str__(self) -> str:
        """Return the event as the command lists it."""
        area = "" if self.area_m2 is None else f", {self.area_m2:.0f} m2"
        return (
            f"{self.revision}: {self.change} from {self.date_from} to {self.date_to}{area}, "
            f"tile {self.tile_id}, fid {self.fid}"
        )


def merge_series(
    path: Path, described_path: Path, unchanged_rows: Iterable[Row], metadata: RunMetadata
) -> tuple[list[RevisedEvent], int]:
    """Update the series at `path`. After a failure or a crash it has its earlier content.

    Args:
        path: The stored series.
        described_path: A result over all dates, of the tiles that the new date affects.
        unchanged_rows: For each other tile that the new date shows unchanged, the row of its
            comparison with the adjacent date.
        metadata: That of the extended series.

    Returns:
        The footprints that are new, revised or withdrawn; and the number of such tile rows.
    """
    with open_tables(path, described_path) as database:
        tiles = SqlTable(database, TILES)
        described_rows = _group_by_tile(tiles.read_rows(schema="source"))
        stored_rows = _group_by_tile(
            tiles.read_rows("tile_id IN (SELECT tile_id FROM source.tiles)")
        )
        _clear_revisions(tiles)
        events = []
        footprint_keys: set[RowKey] = set()
        if metadata.job.options["footprints"]:
            footprints = SqlTable(database, FOOTPRINTS)
            suspend_edit_log(database, FOOTPRINTS)
            _clear_revisions(footprints)
            events = _merge_footprints(footprints, stored_rows, set(described_rows))
            start_edit_log(database, FOOTPRINTS)
            footprint_keys = set(map(_get_row_key, footprints.iterate_rows("1")))
            last_id = tiles.find_maximum("tile_id", "main", "source")
            progress = FootprintProgress(footprints.count_rows(), last_id, last_id + 1)
            footprints.store_metadata(replace(metadata, progress=progress))
        revised_count = sum(
            _merge_tile(tiles, stored_rows[tile_id], rows, footprint_keys)
            for tile_id, rows in described_rows.items()
        )
        _extend_unchanged_rows(tiles, unchanged_rows)
        tiles.store_metadata(metadata)
    return events, revised_count


def _group_by_tile(rows: Iterable[Row]) -> defaultdict[int, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["tile_id"]].append(row)
    return groups


def _has_user_data(row: Row) -> bool:
    return any(row[name] not in (None, "") for name in row.keys() - _OWN_FIELDS)


def _clear_revisions(table: SqlTable) -> None:
    for row in table.read_rows(f"{REVISION_FIELD} <> '{Revision.WITHDRAWN}'"):
        table.update_row(row["fid"], {REVISION_FIELD: None})


def _get_row_key(row: Row) -> RowKey:
    return row["tile_id"], get_interval(row)


def _merge_tile(
    table: SqlTable, stored: Sequence[Row], described: Sequence[Row], footprint_keys: set[RowKey]
) -> int:
    """Merge the rows of one tile, and return how many became new, revised or withdrawn.

    An unchanged row whose key is in `footprint_keys` stays, since a drawn footprint counts in it.
    """
    matches, new_rows = match_tile_rows(stored, described)
    count = 0
    for index, row in enumerate(stored):
        match = matches.get(index)
        is_withdrawn = row[REVISION_FIELD] == Revision.WITHDRAWN
        if match is None:
            count += bool(row["changed"]) and not is_withdrawn
            has_drawn_footprint = row["changed"] == 0 and _get_row_key(row) in footprint_keys
            if not (_has_user_data(row) or has_drawn_footprint):
                table.delete_row(row["fid"])
            elif row["changed"]:
                table.update_row(row["fid"], {REVISION_FIELD: Revision.WITHDRAWN})
        elif not row["changed"]:
            # A decision on an unchanged tile holds only for the dates that were reviewed.
            if not (row.get(REVIEW_FIELD) and row["changed"] is not None):
                table.update_row(row["fid"], match)
        elif is_withdrawn or any(row[name] != match[name] for name in _COMPARED_FIELDS):
            count += 1
            table.update_row(row["fid"], match | {REVISION_FIELD: Revision.REVISED})
    for row in new_rows:
        count += bool(row["changed"])
        table.insert_row(row | {REVISION_FIELD: Revision.NEW if row["changed"] else None})
    return count


def _extend_unchanged_rows(table: SqlTable, comparisons: Iterable[Row]) -> None:
    """Extend the unreviewed rows of tiles that never changed to the dates of `comparisons`."""
    by_tile = {row["tile_id"]: row for row in comparisons}
    for row in table.iterate_rows("changed = 0"):
        if row["tile_id"] not in by_tile or row.get(REVIEW_FIELD):
            continue
        comparison = by_tile[row["tile_id"]]
        dates = [*get_interval(row), *get_interval(comparison)]
        values: Row = {"date_from": min(dates), "date_to": max(dates)}
        if row["date_to"] == comparison["date_from"]:
            for name in row.keys() & OFFSET_FIELDS:
                offsets = row[name], comparison[name]
                values[name] = None if None in offsets else sum(offsets)
        table.update_row(row["fid"], values)


def _merge_footprints(
    table: SqlTable, tile_rows: dict[int, list[Row]], described_tile_ids: set[int]
) -> list[RevisedEvent]:
    log = SqlTable(table.database, get_edit_log_name(FOOTPRINTS))
    originals = {row["fid"]: row for row in log.read_rows()} if log.field_names else {}
    current = {row["fid"]: row for row in table.read_rows()}
    # The model's version of an edited or deleted footprint prevents its return as a new one.
    versions = current | {fid: row for fid, row in originals.items() if row["geom"]}
    stored = _add_outlines(row for row in versions.values() if row["geom"])
    matches, new_rows = match_footprints(stored, _add_outlines(table.read_rows(schema="source")))
    events = []
    for index, version in enumerate(stored):
        fid = version["fid"]
        is_drawn = fid in originals and not originals[fid]["geom"]
        if is_drawn or version["tile_id"] not in described_tile_ids:
            continue
        match = matches.get(index)
        values = {name: match[name] for name in (*DATE_FIELDS, "tile_id")} if match else {}
        if fid in originals and values:
            log.update_row(fid, values)
        if fid not in current:
            continue
        row = current[fid]
        revision = _find_revision(row, match)
        is_moved = revision or any(row[name] != value for name, value in values.items())
        if is_moved and not row.get(REVIEW_FIELD) and fid not in originals:
            values |= _inherit_verdict(row, tile_rows[row["tile_id"]])
        if revision:
            values[REVISION_FIELD] = revision
            events.append(_create_event(row | values))
        if match is None and not (fid in originals or _has_user_data(row | values)):
            table.delete_row(fid)
        elif is_moved:
            table.update_row(fid, values)
    for row in new_rows:
        row[REVISION_FIELD] = Revision.NEW
        del row["outline"]
        events.append(_create_event(row | {"fid": table.insert_row(row)}))
    return events


def _find_revision(stored: Row, match: Row | None) -> Revision | None:
    was_withdrawn = stored[REVISION_FIELD] == Revision.WITHDRAWN
    if match is None:
        return None if was_withdrawn else Revision.WITHDRAWN
    is_revised = was_withdrawn or get_interval(stored) != get_interval(match)
    return Revision.REVISED if is_revised else None


def _inherit_verdict(footprint: Row, tile_rows: Sequence[Row]) -> Row:
    """Return the verdict that a footprint takes from its tile's row, as its own."""
    for row in tile_rows:
        if get_interval(row) == get_interval(footprint):
            review = row.get(REVIEW_FIELD)
            if review == CORRECTED and row.get(HAS_CHANGE_FIELD) == 0:
                review = REJECTED
            if review in (ACCEPTED, REJECTED):
                return {REVIEW_FIELD: review}
    return {}


def _add_outlines(rows: Iterable[Row]) -> list[Row]:
    return [row | {"outline": shapely.make_valid(parse_geometry(row["geom"]))} for row in rows]


def _create_event(row: Row) -> RevisedEvent:
    return RevisedEvent(**{name: row[name] for name in RevisedEvent.__dataclass_fields__})
