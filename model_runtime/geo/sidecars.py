"""Tells the images of a directory from the masks, previews and indexes beside them."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from model_runtime.geo import frames
from model_runtime.geo.sheet_overlaps import (
    MIN_NESTED_FRACTION,
    THUMBNAIL_SIZE,
    Outlines,
    compute_cover,
    find_containers,
    group_by_space,
)
from model_runtime.geo.sheet_reading import read_thumbnail
from model_runtime.geo.sheets import Sheet, Skipped

MAX_MASK_VALUES = 12
MIN_PREVIEW_FACTOR = 3.5
"""A file under sheets with pixels this many times finer is a preview, whatever its name."""
MIN_NAMED_COVER = 0.5

_SIDECAR_WORD = re.compile(
    r"(cloud|data|water|shadow)?(masks?|msk)|clouds?|udm|qa|quality|scl|labels?|alpha|footprint"
    r"|browse|preview|thumb(nail)?|quicklook|ql|overview"
)
_MASK = "It is a mask, not an image."
_PREVIEW = "It is a preview of finer imagery."
_NAMED = "It is named as a mask or preview of another file."

_Reasons = Iterator[tuple[Sheet, str]]


def remove_sidecars(sheets: Sequence[Sheet]) -> tuple[list[Sheet], list[Skipped]]:
    """Return the images among the sheets of one directory, and the other files with the reasons."""
    reasons = dict(_find_index_vrts(sheets))
    remaining = [sheet for sheet in sheets if sheet not in reasons]
    reasons |= _find_ungeoreferenced_sidecars(remaining)
    for group, outlines in group_by_space(remaining):
        reasons |= _find_covered_sidecars(group, outlines)
    images = [sheet for sheet in sheets if sheet not in reasons]
    return images, [Skipped(sheet.label, reasons[sheet]) for sheet in sheets if sheet in reasons]


def _find_index_vrts(sheets: Sequence[Sheet]) -> _Reasons:
    paths = {sheet.path for sheet in sheets if sheet.is_color and sheet.is_on_earth}
    for sheet in sheets:
        if len(sheet.sources) > 1 and paths.issuperset(sheet.sources):
            yield sheet, "It only lists the other files, which are read instead."


def _find_ungeoreferenced_sidecars(sheets: Sequence[Sheet]) -> _Reasons:
    has_color = any(sheet.is_color for sheet in sheets)
    images = [sheet for sheet in sheets if not _has_sidecar_name(sheet)]
    image_words = map(_split_name, images)
    prefixes = {words[:length] for words in image_words for length in range(len(words) + 1)}
    largest = {sheet.path.stem: sheet for sheet in sorted(images, key=lambda sheet: sheet.width)}
    for sheet in sheets:
        if sheet.has_transform:
            continue
        words = tuple(word for word in _split_name(sheet) if not _SIDECAR_WORD.fullmatch(word))
        if _has_sidecar_name(sheet) and words in prefixes:
            yield sheet, _NAMED
        elif sheet.width < largest.get(sheet.path.stem, sheet).width:
            yield sheet, _PREVIEW
        elif has_color and not sheet.is_color and _has_few_values(sheet):
            yield sheet, _MASK


def _find_covered_sidecars(sheets: Sequence[Sheet], outlines: Outlines) -> _Reasons:
    is_named = np.array([_has_sidecar_name(sheet) for sheet in sheets])
    is_color = np.array([sheet.is_color or sheet.has_palette for sheet in sheets])
    sizes = np.array([s.pixel_size or frames.get_pixel_size(s.transform)[0] for s in sheets])
    is_fine = sizes < sizes.min() * MIN_PREVIEW_FACTOR
    name_cover, color_cover, fine_cover = covers = np.zeros((3, len(sheets)))
    for cover, is_image in zip(covers, (~is_named, is_color, is_fine), strict=True):
        cover[~is_image] = compute_cover(outlines[~is_image], outlines[is_image])
    containers = find_containers(sheets, outlines)
    nested = {*containers, *containers.values()}
    for row, sheet in enumerate(sheets):
        if name_cover[row] >= MIN_NAMED_COVER:
            yield sheet, _NAMED
        elif (sheet in nested or color_cover[row] > 1 - MIN_NESTED_FRACTION) and (
            _has_few_values(sheet)
        ):
            yield sheet, _MASK
        elif color_cover[row] >= MIN_NESTED_FRACTION:
            yield sheet, "It has one band, and colour imagery covers its area."
        elif fine_cover[row] >= MIN_NESTED_FRACTION and sheet.is_color:
            yield sheet, _PREVIEW


def _split_name(sheet: Sheet) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", sheet.path.stem.casefold()))


def _has_sidecar_name(sheet: Sheet) -> bool:
    return any(map(_SIDECAR_WORD.fullmatch, _split_name(sheet)))


def _has_few_values(sheet: Sheet) -> bool:
    values, valid = read_thumbnail(sheet, sheet, THUMBNAIL_SIZE)
    return bool(valid.any()) and len(np.unique(values[:, valid])) <= MAX_MASK_VALUES
