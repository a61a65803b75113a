"""Extracts the attributes of one changed tile from the network's masks and tags."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from model_runtime.core.attributes import NUMBER_WORDS, ChangeAttributes
from model_runtime.core.change_classes import CONTEXT_TAGS, LAND_COVERS, ROAD_TAGS
from model_runtime.core.runs import Runs
from model_runtime.core.tiles import TILE_SIZE, Floats

MIN_BUILDING_PIXELS = 60
MAX_HOUSE_PIXELS = 3200

# Distances from the tile's centre, in half-widths of the tile.
MIN_SIDE_OFFSET = 0.4
MAX_CENTRE_OFFSET = 0.45

# A changed tile without a building above the mask threshold falls back to its peak logit.
MIN_FALLBACK_PROBABILITY = 0.1
FALLBACK_LOGIT_DROP = 1.0

TAG_THRESHOLD = 0.5
STRICT_TAG_THRESHOLD = 0.7
STRICT_CONTEXT_TAGS = ("cleared", "rows", "parking", "crossroad")
"""Tags that add an event or an object to the caption, and do not only select its wording."""
ROAD_WITH_BUILDINGS_THRESHOLD = 0.8
"""New estates mostly include a new road, so the road tags are biased upwards there."""

COUNT_CHECK_THRESHOLDS = (-2.0, 1.0)
"""A count is exact if it is the same at these mask logit thresholds as at 0."""


@dataclass(frozen=True)
class Building:
    """A connected component of a mask.

    Attributes:
        pixel_count: Its area in pixels.
        x: Its centroid, from -1 at the tile's left edge to 1 at the right edge.
        y: The same, from the top edge to the bottom edge.
    """

    pixel_count: int
    x: float
    y: float


def find_buildings(mask: NDArray[np.bool_]) -> list[Building]:
    """Return the components of `mask` (256, 256) that have at least `MIN_BUILDING_PIXELS`."""
    if np.count_nonzero(mask) < MIN_BUILDING_PIXELS:
        return []
    runs = Runs.from_masks([mask])
    sizes = runs.count_pixels()
    xs, ys = (
        np.bincount(runs.labels, centres * runs.lengths) / sizes / (TILE_SIZE / 2) - 1
        for centres in ((runs.starts + runs.stops) / 2, runs.rows + 0.5)
    )
    buildings = map(Building, sizes.tolist(), xs.tolist(), ys.tolist())
    return [building for building in buildings if building.pixel_count >= MIN_BUILDING_PIXELS]


def locate_buildings(
    buildings: list[Building], min_side_offset: float = MIN_SIDE_OFFSET
) -> str | None:
    """Return the entry of `POSITIONS` that contains all `buildings`, or None if none does."""
    if not buildings:
        return None
    sizes = [building.pixel_count for building in buildings]
    ys = [building.y for building in buildings]
    xs = [building.x for building in buildings]
    sides = []
    for offsets, names in ((ys, ("top", "bottom")), (xs, ("left", "right"))):
        mean_offset = fmean(offsets, sizes)
        is_one_sided = all(offset * mean_offset > 0 for offset in offsets)
        if abs(mean_offset) > min_side_offset and is_one_sided:
            sides.append(names[int(mean_offset > 0)])
    if sides:
        return " ".join(sides)
    return "centre" if max(map(abs, xs + ys)) < MAX_CENTRE_OFFSET else None


def extract_change_attributes(
    tags: Mapping[str, float], mask_logits: Floats
) -> tuple[ChangeAttributes, int, NDArray[np.bool_]]:
    """Measure a tile that the model has classified as changed.

    Args:
        tags: The probability of each of the model's tags. A tag that it lacks counts as 0.
        mask_logits: The logits (2, 256, 256) of appeared and of removed buildings, -inf in gaps.

    Returns:
        The attributes, the number of pixels of the counted buildings, and the binary masks
        (2, 256, 256), which include components that are too small to be counted.
    """
    tags = defaultdict(float, tags)
    masks = mask_logits > 0
    appeared, removed = map(find_buildings, masks)
    # Before the fallback, whose building is seldom where the change is.
    position = locate_buildings(appeared + removed)
    if not appeared and not removed:
        other_probability = max(tags[tag] for tag in (*ROAD_TAGS, "land_cover"))
        if expit(float(mask_logits.max())) > max(other_probability, MIN_FALLBACK_PROBABILITY):
            masks = segment_peak(mask_logits)
            appeared, removed = map(find_buildings, masks)
    buildings = appeared + removed
    attributes = ChangeAttributes(
        appeared=len(appeared),
        removed=len(removed),
        position=position,
        has_large_building=any(building.pixel_count > MAX_HOUSE_PIXELS for building in buildings),
        tags=frozenset(_select_tags(tags, has_buildings=bool(buildings))),
        is_count_exact=are_counts_stable(
            mask_logits, [len(appeared), len(removed)], COUNT_CHECK_THRESHOLDS
        ),
    )
    return attributes, sum(building.pixel_count for building in buildings), masks


def segment_peak(mask_logits: Floats) -> NDArray[np.bool_]:
    """Return masks with only the component around the peak logit, unless it exceeds a house."""
    channel, row, column = np.unravel_index(mask_logits.argmax(), mask_logits.shape)
    threshold = min(float(mask_logits[channel, row, column]), 0) - FALLBACK_LOGIT_DROP
    labels = ndimage.label(mask_logits[channel] > threshold)[0]
    component = labels == labels[row, column]
    masks = np.zeros(mask_logits.shape, bool)
    if component.sum() <= MAX_HOUSE_PIXELS:
        masks[channel] = component
    return masks


def select_context_tags(tags: Mapping[str, float]) -> set[str]:
    """Return the context tags that apply, given the probability of every tag."""
    context_tags = {
        tag
        for tag in CONTEXT_TAGS
        if tags[tag] > (STRICT_TAG_THRESHOLD if tag in STRICT_CONTEXT_TAGS else TAG_THRESHOLD)
    }
    if context_tags & {"cleared", "wooded"}:
        context_tags.discard("bare")
    return context_tags


def _select_tags(tags: Mapping[str, float], *, has_buildings: bool) -> set[str]:
    context_tags = select_context_tags(tags)
    road_tag = max(ROAD_TAGS, key=lambda tag: tags[tag])
    if has_buildings:
        road_threshold = ROAD_WITH_BUILDINGS_THRESHOLD
    else:
        road_threshold = max(tags["land_cover"], 1 - STRICT_TAG_THRESHOLD)
    if tags[road_tag] > road_threshold:
        return context_tags | {road_tag}
    if has_buildings:
        return context_tags
    if tags["land_cover"] > TAG_THRESHOLD:
        return _select_land_cover_tags(tags)
    return context_tags & {"cleared"}


def _select_land_cover_tags(tags: Mapping[str, float]) -> set[str]:
    cover_before = max(LAND_COVERS, key=lambda cover: tags[f"was_{cover}"])
    cover_after = max(LAND_COVERS, key=lambda cover: tags[f"now_{cover}"])
    if cover_before == cover_after:
        return set()
    candidates = (f"was_{cover_before}", f"now_{cover_after}")
    return {tag for tag in candidates if tags[tag] > STRICT_TAG_THRESHOLD}


def are_counts_stable(mask_logits: Floats, counts: list[int], thresholds: Sequence[float]) -> bool:
    """Return whether the counts that a caption could state hold at the logit `thresholds`."""
    return all(
        len(find_buildings(logits > threshold)) == count
        for logits, count in zip(mask_logits, counts, strict=True)
        if 0 < count <= max(NUMBER_WORDS)
        for threshold in thresholds
    )
