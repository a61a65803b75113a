"""Measures how sheets overlap, in extent and in content."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.enums import Resampling

from model_runtime.core.runs import label_graph_components
from model_runtime.geo import frames
from model_runtime.geo.mosaic_dataset import find_fill
from model_runtime.geo.sheet_reading import read_thumbnail
from model_runtime.geo.sheets import Sheet

Outlines = NDArray[Any]
"""(N,) polygons, in WGS 84 or else in the sheets' own map coordinates."""

MIN_NESTED_FRACTION = 0.9
MAX_SEAM_PIXELS = 16
"""Sheets up to this far apart are adjacent."""
THUMBNAIL_SIZE = 64
MIN_SHARED_PIXELS = 100
MIN_COPY_CORRELATION = 0.98
MIN_SAME_GROUND_CORRELATION = 0.4


def group_by_space(sheets: Sequence[Sheet]) -> list[tuple[list[Sheet], Outlines]]:
    """Group the sheets with a geotransform by comparable coordinates, those on Earth first."""
    groups = defaultdict(list)
    for sheet in sheets:
        if sheet.has_transform:
            groups[sheet.is_on_earth].append(sheet)
    wgs84 = CRS.from_string(frames.WGS84)
    return [
        (group, frames.compute_outlines(group, wgs84 if is_on_earth else None))
        for is_on_earth, group in sorted(groups.items(), reverse=True)
    ]


def compute_cover(outlines: Outlines, covers: Outlines) -> NDArray[np.float64]:
    """Return the fraction (N,) of each of `outlines` that the union of `covers` covers."""
    covers = covers[_find_distinct(covers)[0]]
    rows, cover_rows, box_fractions = _intersect_boxes(outlines, covers)
    fractions = np.zeros(len(outlines))
    np.maximum.at(fractions, rows, box_fractions)
    starts = np.searchsorted(rows, np.arange(len(outlines) + 1))
    for row in np.flatnonzero((fractions > 0) & (fractions < 0.999)):
        union = shapely.union_all(covers[cover_rows[starts[row] : starts[row + 1]]])
        fractions[row] = (outlines[row] & union).area / outlines[row].area
    return fractions


def find_containers(sheets: Sequence[Sheet], outlines: Outlines) -> dict[Sheet, Sheet]:
    """Map each sheet that lies within a larger or equal one to the largest such sheet."""
    distinct, representatives = _find_distinct(outlines)
    ranks = np.argsort(np.argsort(-shapely.area(outlines), kind="stable"))
    rows, other_rows, fractions = _intersect_boxes(outlines[distinct], outlines[distinct])
    is_nested = fractions >= MIN_NESTED_FRACTION
    container_ranks = ranks[distinct]
    np.minimum.at(container_ranks, rows[is_nested], ranks[distinct][other_rows[is_nested]])
    containers = np.argsort(ranks)[container_ranks[representatives]]
    return {sheets[row]: sheets[other] for row, other in enumerate(containers) if row != other}


def label_components(sheets: Sequence[Sheet], outlines: Outlines) -> NDArray[np.intp]:
    """Return a label (N,) that is equal for sheets that a chain of adjacent sheets connects."""
    distinct, representatives = _find_distinct(outlines)
    pixel_sizes = np.sqrt(shapely.area(outlines) / [sheet.width * sheet.height for sheet in sheets])
    edges = shapely.STRtree(outlines[distinct]).query(
        outlines[distinct], "dwithin", MAX_SEAM_PIXELS * pixel_sizes[distinct]
    )
    return label_graph_components(len(distinct), *edges)[representatives]


def contradicts(sheet: Sheet, container: Sheet) -> bool:
    """Return whether `sheet` shows other content than `container` where both have imagery."""
    (values, valid), (other_values, other_valid) = (
        read_thumbnail(source, sheet, THUMBNAIL_SIZE, Resampling.average)
        for source in (sheet, container)
    )
    valid &= ~find_fill(values)
    other_valid &= ~find_fill(other_values)
    is_shared = valid & other_valid
    # A sheet that adds imagery, as a strip does in another's nodata corner, belongs to the mosaic.
    if is_shared.sum() < max(MIN_SHARED_PIXELS, MIN_NESTED_FRACTION * valid.sum()):
        return False
    grey, other_grey = (bands[:, is_shared].mean(axis=0) for bands in (values, other_values))
    if not grey.std() or not other_grey.std():
        return False
    is_twin = (sheet.width, sheet.height) == (container.width, container.height) and (
        (valid == other_valid).mean() >= MIN_COPY_CORRELATION
    )
    threshold = MIN_COPY_CORRELATION if is_twin else MIN_SAME_GROUND_CORRELATION
    return bool(np.corrcoef(grey, other_grey)[0, 1] < threshold)


def _find_distinct(outlines: Outlines) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the first row of each distinct extent, and each row's index among those.

    Thousands of files may have one extent, and their intersections would be quadratic in number.
    """
    bounds = shapely.bounds(outlines)
    _, rows, inverse = np.unique(bounds, axis=0, return_index=True, return_inverse=True)
    return rows, inverse.ravel()


def _intersect_boxes(
    outlines: Outlines, others: Outlines
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
    """Return the rows of overlapping bounding boxes, and the first box's covered fraction."""
    rows, other_rows = shapely.STRtree(others).query(outlines)
    boxes, other_boxes = shapely.bounds(outlines)[rows], shapely.bounds(others)[other_rows]
    sizes = np.minimum(boxes, other_boxes)[:, 2:] - np.maximum(boxes, other_boxes)[:, :2]
    return rows, other_rows, (sizes / (boxes[:, 2:] - boxes[:, :2])).prod(axis=1)
