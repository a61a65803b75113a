"""Pairs the rasters of two directories: as mosaics of connected sheets, or by file name."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from model_runtime.core.errors import InvalidOptionError
from model_runtime.core.manifest import PixelSizes
from model_runtime.geo.imagery import list_images
from model_runtime.geo.raster import RasterInput
from model_runtime.geo.sheet_overlaps import (
    compute_cover,
    contradicts,
    find_containers,
    group_by_space,
    label_components,
)
from model_runtime.geo.sheets import Sheet, Skipped, list_raster_paths, scan_sheets

_DATE_OR_ROLE = re.compile(
    r"(?<!\d)(19|20)\d\d([-_.]?[01]\d[-_.]?[0-3]\d)?(?!\d)"
    r"|(?<![a-z])(before|after|pre|post|old|new)(?![a-z])"
)
# Fractions of a raster's area. A smaller overlap is ignored, and a larger remainder is reported.
MIN_OVERLAP_FRACTION = 0.005
MAX_UNREPORTED_FRACTION = 0.1
MIN_SEPARATE_PAIR_COVER = 0.5

_NO_PARTNER = "It has no partner."


class FileMatch(NamedTuple):
    """The sheets of each date that are described together, on one grid."""

    before: list[Sheet]
    after: list[Sheet]

    @property
    def name(self) -> str:
        """The first file of each date, such as "a.tif and 3 more + x.tif"."""
        names = (
            first.path.name + (f" and {len(others)} more" if others else "")
            for first, *others in self
        )
        return " + ".join(dict.fromkeys(names))


def match_files(
    before: RasterInput, after: RasterInput, match: str, pixel_sizes: PixelSizes
) -> tuple[list[FileMatch], list[Skipped]]:
    """Pair the rasters of two directories.

    Args:
        before: The earlier directory as `path`, with the overrides for all its rasters.
        after: The same for the later directory.
        match: "footprint" for one pair of mosaics for each connected area, "name" for pairs of
            single files, or "auto" for mosaics and, for files that fit none, names.
        pixel_sizes: The ground pixel sizes that the model accepts.

    Returns:
        The pairs in path order, and the files that are wholly or partly omitted.

    Raises:
        InvalidOptionError: The directories are the same.
        RasterNotFoundError: A directory is missing or has no raster.
    """
    (earlier, earlier_skipped), (later, later_skipped) = (
        scan_sheets(list_raster_paths(Path(source.path)), source)
        if match == "name"
        else list_images(source, pixel_sizes)
        for source in (before, after)
    )
    if Path(before.path).samefile(after.path):
        raise InvalidOptionError(
            f"Both dates have the same directory, {before.path}; use one for each date."
        )
    skipped = earlier_skipped + later_skipped
    matches = [] if match == "footprint" else _match_by_name(earlier, later)
    if match != "name":
        conflicts = _find_conflicts(earlier) | _find_conflicts(later)
        matches = [pair for pair in matches if _is_separate_pair(pair, conflicts)]
        for sheet in _exclude_matched(conflicts, matches):
            reason = f"It shows other imagery than {conflicts[sheet].path.name} at its position."
            skipped.append(Skipped(sheet.label, reason))
        earlier, later = (
            [sheet for sheet in sheets if sheet not in conflicts] for sheets in (earlier, later)
        )
        matches += _match_by_footprint(
            _exclude_matched(earlier, matches), _exclude_matched(later, matches)
        )
    matches.sort(key=lambda pair: (pair.before[0].path, pair.after[0].path))
    for pair in matches:
        skipped += _list_uncovered(pair)
    unmatched = _exclude_matched(earlier + later, matches)
    return matches, skipped + [Skipped(sheet.label, _NO_PARTNER) for sheet in unmatched]


def _exclude_matched(sheets: Iterable[Sheet], matches: Sequence[FileMatch]) -> list[Sheet]:
    matched = {sheet for pair in matches for sheet in pair.before + pair.after}
    return [sheet for sheet in sheets if sheet not in matched]


def _get_file_name(path: Path) -> str:
    return path.name


def _get_folded_stem(path: Path) -> str:
    return path.stem.casefold()


def _get_undated_stem(path: Path) -> str:
    return " ".join(re.findall(r"[^\W_]+", _DATE_OR_ROLE.sub(" ", _get_folded_stem(path))))


def _match_by_name(earlier: list[Sheet], later: list[Sheet]) -> list[FileMatch]:
    matches: list[FileMatch] = []
    keys: list[Callable[[Path], str]] = [_get_file_name, _get_folded_stem, _get_undated_stem]
    for get_key in keys:
        groups: dict[str, FileMatch] = defaultdict(lambda: FileMatch([], []))
        for date_index, sheets in enumerate((earlier, later)):
            for sheet in _exclude_matched(sheets, matches):
                groups[get_key(sheet.path)][date_index].append(sheet)
        matches += [pair for pair in groups.values() if len(pair.before) == len(pair.after) == 1]
    return matches


def _find_conflicts(sheets: Sequence[Sheet]) -> dict[Sheet, Sheet]:
    """Map each sheet that cannot be part of a mosaic to the sheet that it contradicts."""
    return {
        sheet: container
        for group, outlines in group_by_space(sheets)
        for sheet, container in find_containers(group, outlines).items()
        if contradicts(sheet, container)
    }


def _is_separate_pair(pair: FileMatch, conflicts: dict[Sheet, Sheet]) -> bool:
    """Return whether two files with matching names are a pair, rather than parts of mosaics."""
    (before,), (after,) = pair
    if not (before.has_transform and after.has_transform):
        return True
    if before.is_on_earth != after.is_on_earth:
        return True
    if before not in conflicts and after not in conflicts:
        return False
    return all(covers[0] >= MIN_SEPARATE_PAIR_COVER for covers in _compute_covers(pair))


def _match_by_footprint(earlier: list[Sheet], later: list[Sheet]) -> list[FileMatch]:
    later_sheets = set(later)
    matches: list[FileMatch] = []
    for sheets, outlines in group_by_space(earlier + later):
        components: dict[int, FileMatch] = defaultdict(lambda: FileMatch([], []))
        for sheet, label in zip(sheets, label_components(sheets, outlines), strict=True):
            components[label][sheet in later_sheets].append(sheet)
        matches += filter(all, components.values())
    return matches


def _compute_covers(pair: FileMatch) -> list[list[float]]:
    """Return, for each date, the fraction of each sheet that the other date covers."""
    extents = [[(s.crs, s.transform, s.width, s.height) for s in sheets] for sheets in pair]
    spaces = [] if extents[0] == extents[1] else group_by_space(pair.before + pair.after)
    if not spaces or len(spaces[0][0]) < len(pair.before + pair.after):
        return [[1.0] * len(sheets) for sheets in pair]
    earlier, later = np.split(spaces[0][1], [len(pair.before)])
    return [compute_cover(earlier, later).tolist(), compute_cover(later, earlier).tolist()]


def _list_uncovered(pair: FileMatch) -> list[Skipped]:
    """Report uncovered sheets, and partly covered earlier ones. Planning reports disjoint dates."""
    earlier_covers, later_covers = _compute_covers(pair)
    if max(earlier_covers + later_covers) < MIN_OVERLAP_FRACTION:
        return []
    skipped = [
        Skipped(sheet.label, f"{1 - cover:.0%} of it has no partner.")
        for sheet, cover in zip(pair.before, earlier_covers, strict=True)
        if MIN_OVERLAP_FRACTION <= cover < 1 - MAX_UNREPORTED_FRACTION
    ]
    covers = zip(pair.before + pair.after, earlier_covers + later_covers, strict=True)
    return skipped + [Skipped(sheet.label, _NO_PARTNER) for sheet, cover in covers if cover < 1e-6]
