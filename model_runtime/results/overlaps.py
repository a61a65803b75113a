"""Removes the duplicate footprints that overlapping raster stacks produce."""

import numpy as np
import shapely

from model_runtime.geo.features import Features
from model_runtime.results.metadata import Job

MIN_OVERLAP_FRACTION = 0.5
"""Two footprints are duplicates if their intersection is this fraction of the smaller one."""


def can_have_duplicates(job: Job) -> bool:
    """Return whether `job` has several stacks with map positions, which may share ground."""
    return len(job.stacks) > 1 and job.has_crs and not job.distinct_pairs


def deduplicate_footprints(footprints: Features, job: Job) -> Features:
    """Keep the largest of the footprints of one class that different stacks have at one place."""
    if not can_have_duplicates(job):
        return footprints
    outlines = shapely.from_wkb(footprints.geometries)
    areas = shapely.area(outlines)
    class_names = footprints.columns["change"].data
    stacks = np.searchsorted(job.first_tile_ids, footprints.columns["tile_id"].data, side="right")
    ranks = np.argsort(np.argsort(-areas, kind="stable"))
    first, second = shapely.STRtree(outlines).query(outlines)
    is_candidate = stacks[first] != stacks[second]
    is_candidate &= class_names[first] == class_names[second]
    is_candidate &= ranks[first] > ranks[second]
    smaller = first[is_candidate]
    larger = second[is_candidate]
    overlap_areas = shapely.area(shapely.intersection(outlines[smaller], outlines[larger]))
    duplicates = smaller[overlap_areas >= MIN_OVERLAP_FRACTION * areas[smaller]]
    return footprints.select_rows(~np.isin(np.arange(len(outlines)), duplicates))
