"""Extracts the attributes of one changed tile from the outputs of `SemanticVision`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit, logit, softmax

from model_runtime.core.attributes import NUMBER_WORDS, ChangeAttributes, get_size
from model_runtime.core.change_classes import PARTIAL_TAG, ROAD_TAGS
from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.records import Change, Kind
from model_runtime.core.runs import Runs
from model_runtime.core.tiles import TILE_SIZE, Floats
from model_runtime.engines.vision_outputs import DateOutputs, PairDetails
from model_runtime.predictors import postprocess
from model_runtime.predictors.grids import resample_grid
from model_runtime.predictors.ground import (
    CoverMaps,
    GroundChange,
    measure_ground_change,
    sum_covers,
)
from model_runtime.predictors.postprocess import (
    MAX_HOUSE_PIXELS,
    MIN_BUILDING_PIXELS,
    Building,
    find_buildings,
)

GROUND_LOGIT_THRESHOLD = 0.0
COUNT_CHECK_THRESHOLDS = (-1.0, 1.0)
"""A count of one to four is stated if it is the same at these mask logits as at 0."""
POSITION_CHECK_THRESHOLD = -2.0
"""A side is stated only if it also contains the buildings at this mask logit."""
MIN_SIDE_OFFSET = 0.45
"""The minimum offset of the centroid towards a stated side, in half-widths of the tile."""
MAX_HOUSE_CUT_PIXELS = 70
"""A building is large if the tile's border or a gap cuts it over a greater length."""
MIN_FALLBACK_PROBABILITY = 0.02
"""A tile without any region above the thresholds is unchanged if no peak reaches this."""
ROAD_THRESHOLD = 0.5
ROAD_WITH_BUILDINGS_THRESHOLD = 0.9
"""Beside changed buildings the tag alone decides, since driveways are segmented as road."""
MIN_MAJOR_GROUND_FRACTION = 0.38
"""From this area, new water or stripped vegetation is described beside buildings and roads, and a
change of ground that is not segmented as road outweighs a road tag."""
CONTEXT_COVERS = {
    "bare": (0, ("bare", "grass"), 0.4),
    "cleared": (0, ("trees",), 0.05),
    "wooded": (0, ("trees",), 0.15),
    "roadside": (1, ("road", "paving"), 0.02),
}
"""The date index, the covers and their minimum fraction of the tile that each tag requires."""

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class TileOutputs:
    """The vision network's outputs for one tile.

    Attributes:
        tags: The probability of each tag.
        change_logits: Appeared and removed buildings, (2, 256, 256), with -inf in gaps.
        buildings: The buildings of each date, (2, 256, 256).
        covers: The land cover of each date.
        ground_logits: The change of land cover, (H, W), with -inf in gaps.
    """

    tags: Mapping[str, float]
    change_logits: Floats
    buildings: Mask
    covers: CoverMaps
    ground_logits: Floats

    @classmethod
    def from_batch(cls, logits: Mapping[str, Floats], row: int, classes: ClassSchema) -> Self:
        """Select one `row` of the named outputs of `SemanticVision`, for a tile without gaps."""
        cover_probabilities = softmax(logits["covers"][row], axis=1).swapaxes(0, 1)
        return cls(
            dict(zip(classes.tags, expit(logits["tags"][row]), strict=True)),
            _select_building_channels(logits["masks"][row], classes),
            logits["buildings"][row] > 0,
            dict(zip(classes.covers, cover_probabilities, strict=True)),
            logits["ground_change"][row, 0],
        )

    @classmethod
    def from_vision(
        cls,
        details: PairDetails,
        mask_logits: Floats,
        dates: Sequence[DateOutputs],
        gaps: Mask | None,
        classes: ClassSchema,
    ) -> Self:
        """Combine an engine's outputs for a pair of dates.

        Args:
            details: The pair's outputs.
            mask_logits: The decoded `details.masks`, with -inf in gaps.
            dates: The earlier and the later date's outputs.
            gaps: Each date's pixels (2, 256, 256) without data or under cloud, if there are any.
            classes: The model's classes.
        """
        buildings = np.stack([date.buildings for date in dates]) > 0
        ground_logits = details.ground_change
        if gaps is not None:
            buildings &= ~gaps
            is_gap = resample_grid(gaps, len(ground_logits)).any(axis=0)
            ground_logits = np.where(is_gap, -np.inf, ground_logits)
        cover_probabilities = np.stack([date.covers for date in dates], axis=1)
        return cls(
            dict(zip(classes.tags, expit(details.tags).tolist(), strict=True)),
            _select_building_channels(mask_logits, classes),
            buildings,
            dict(zip(classes.covers, cover_probabilities, strict=True)),
            ground_logits,
        )


class Evidence(NamedTuple):
    """What shows that a tile changed.

    Attributes:
        masks: Appeared and removed buildings (2, 256, 256), also those too small to be counted.
        appeared: The counted buildings of the first mask.
        removed: Those of the second.
        ground: The change of land cover, if any.
        road_tags: The entry of `ROAD_TAGS` that applies, if one does.
        is_weak: Whether no region is above the thresholds, so that only a peak was segmented.
    """

    masks: Mask
    appeared: list[Building]
    removed: list[Building]
    ground: GroundChange | None
    road_tags: set[str]
    is_weak: bool


class TileChange(NamedTuple):
    """The change that was measured in a tile.

    Attributes:
        attributes: What the caption states.
        masks: Appeared and removed buildings (2, 256, 256), also those too small to be counted.
        building_pixel_count: The area of the counted buildings.
        changed_fraction: The fraction of the tile with changed buildings or ground.
    """

    attributes: ChangeAttributes
    masks: Mask
    building_pixel_count: int
    changed_fraction: float


def measure_change(outputs: TileOutputs) -> TileChange | None:
    """Measure a clear tile whose tag says that it changed, or return None without evidence."""
    evidence = find_evidence(outputs, has_cloud=False)
    return describe_evidence(evidence, outputs) if evidence else None


def find_evidence(outputs: TileOutputs, *, has_cloud: bool) -> Evidence | None:
    """Return the changed buildings, ground and roads of a tile, or None if there are none.

    Args:
        outputs: The network's outputs.
        has_cloud: Whether part of the tile is obscured. The tags may then respond to the cloud,
            so only regions above the thresholds are evidence.
    """
    masks = outputs.change_logits > 0
    appeared, removed = map(find_buildings, masks)
    ground = measure_ground_change(outputs.ground_logits > GROUND_LOGIT_THRESHOLD, outputs.covers)
    is_weak = not (appeared or removed or ground)
    if is_weak:
        if has_cloud:
            return None
        masks, ground = _segment_weak_change(outputs)
        appeared, removed = map(find_buildings, masks)
    road_tags = _select_road_tags(outputs.tags, ground, has_buildings=bool(appeared or removed))
    if not (appeared or removed or ground or road_tags):
        return None
    return Evidence(masks, appeared, removed, ground, road_tags, is_weak)


def describe_evidence(evidence: Evidence, outputs: TileOutputs) -> TileChange:
    """Measure the attributes of a change that `find_evidence` found in `outputs`."""
    masks, appeared, removed, ground, road_tags, is_weak = evidence
    buildings = appeared + removed
    # The peak of a weak change is seldom where the change is.
    position = None if is_weak else _locate_buildings(buildings, outputs.change_logits)
    attributes = ChangeAttributes(
        appeared=len(appeared),
        removed=len(removed),
        position=position,
        tags=frozenset(road_tags | _select_context_tags(outputs)),
        is_count_exact=postprocess.are_counts_stable(
            outputs.change_logits, [len(appeared), len(removed)], COUNT_CHECK_THRESHOLDS
        ),
    )
    if buildings:
        attributes = _add_building_size(attributes, masks, outputs)
    changed_mask = masks.any(axis=0)
    if ground:
        attributes = _add_ground_change(attributes, ground)
        changed_mask |= resample_grid(ground.mask, TILE_SIZE)
    pixel_count = sum(building.pixel_count for building in buildings)
    return TileChange(attributes, masks, pixel_count, np.count_nonzero(changed_mask) / TILE_SIZE**2)


def _select_building_channels(mask_logits: Floats, classes: ClassSchema) -> Floats:
    if classes.mask_names == tuple(Change):
        return mask_logits
    return mask_logits[[classes.mask_names.index(name) for name in Change]]


def _locate_buildings(buildings: list[Building], change_logits: Floats) -> str | None:
    position = postprocess.locate_buildings(buildings, MIN_SIDE_OFFSET)
    if not position:
        return None
    candidates = find_buildings(change_logits.max(axis=0) > POSITION_CHECK_THRESHOLD)
    confirmed_sides = (postprocess.locate_buildings(candidates) or "").split()
    return " ".join(side for side in position.split() if side in confirmed_sides) or None


def _segment_weak_change(outputs: TileOutputs) -> tuple[Mask, GroundChange | None]:
    """Return the region around the more probable peak, of buildings or of ground."""
    masks = outputs.change_logits > 0
    min_logit = logit(MIN_FALLBACK_PROBABILITY)
    building_peak = float(outputs.change_logits.max())
    ground_peak = float(outputs.ground_logits.max())
    road_probability = max(outputs.tags[tag] for tag in ROAD_TAGS)
    if building_peak > max(min_logit, ground_peak) and expit(building_peak) > road_probability:
        peak_masks = postprocess.segment_peak(outputs.change_logits)
        if np.count_nonzero(peak_masks) >= MIN_BUILDING_PIXELS:
            return peak_masks, None
    if ground_peak <= min_logit:
        return masks, None
    threshold = min(ground_peak, GROUND_LOGIT_THRESHOLD) - postprocess.FALLBACK_LOGIT_DROP
    return masks, measure_ground_change(outputs.ground_logits > threshold, outputs.covers)


def _select_road_tags(
    tags: Mapping[str, float], ground: GroundChange | None, *, has_buildings: bool
) -> set[str]:
    if ground and ground.cover_tags & {"was_water", "now_water"}:
        # A flooded road was not removed, and one that the water uncovers was not built.
        return set()
    if ground and not has_buildings:
        if ground.road_tag:
            return {ground.road_tag}
        if ground.mask.mean() >= MIN_MAJOR_GROUND_FRACTION:
            return set()
    road_tag = max(ROAD_TAGS, key=lambda tag: tags[tag])
    threshold = ROAD_WITH_BUILDINGS_THRESHOLD if has_buildings else ROAD_THRESHOLD
    return {road_tag} if tags[road_tag] > threshold else set()


def _select_context_tags(outputs: TileOutputs) -> set[str]:
    """Return the context tags that the land cover supports."""
    tags = postprocess.select_context_tags(outputs.tags)
    return tags - {
        tag
        for tag, (date_index, names, min_fraction) in CONTEXT_COVERS.items()
        if tag in tags and sum_covers(outputs.covers, names)[date_index].mean() < min_fraction
    }


def _add_building_size(
    attributes: ChangeAttributes, masks: Mask, outputs: TileOutputs
) -> ChangeAttributes:
    """Measure the whole roofs that the changed buildings are parts of."""
    is_border = outputs.change_logits[0] == -np.inf
    if is_border.any():
        is_border = ndimage.maximum_filter(is_border, 3)
    is_border[[0, -1]] = is_border[:, [0, -1]] = True
    is_large = False
    partial_count = 0
    # A building that appeared is in the later date's mask, and a removed one in the earlier.
    for mask, buildings in zip(masks, outputs.buildings[::-1], strict=True):
        if not mask.any():
            continue
        roof_mask = mask | buildings
        changed_runs = Runs.from_masks([mask])
        roof_runs = Runs.from_masks([roof_mask])
        areas = changed_runs.count_pixels()
        is_counted = areas >= MIN_BUILDING_PIXELS
        roofs = np.empty_like(areas)
        roofs[changed_runs.labels] = roof_runs.find_labels(changed_runs.rows, changed_runs.starts)
        roofs = roofs[is_counted]
        all_roof_areas = roof_runs.count_pixels()
        roof_areas = all_roof_areas[roofs]
        cut_pixels = np.divmod(np.flatnonzero(roof_mask & is_border), TILE_SIZE)
        cut_roofs = roof_runs.find_labels(*cut_pixels)
        cut_lengths = np.bincount(cut_roofs, minlength=len(all_roof_areas))[roofs]
        is_roof_large = (roof_areas > MAX_HOUSE_PIXELS) | (cut_lengths > MAX_HOUSE_CUT_PIXELS)
        is_extension = is_roof_large & (roof_areas > 2 * areas[is_counted])
        is_large |= bool(is_roof_large.any())
        partial_count += int(np.count_nonzero((cut_lengths > 0) | is_extension))
    count = attributes.appeared + attributes.removed
    # Among many whole houses, a cut one of the same size is a house too.
    is_partial = partial_count > (0 if count <= max(NUMBER_WORDS) else count / 2)
    tags = attributes.tags | {PARTIAL_TAG} if is_partial else attributes.tags
    attributes = replace(attributes, has_large_building=is_large, tags=tags)
    if attributes.is_part_of_large_building:
        return replace(attributes, is_count_exact=True)
    return attributes


def _add_ground_change(attributes: ChangeAttributes, ground: GroundChange) -> ChangeAttributes:
    fraction = float(ground.mask.mean())
    ground_tags = ground.cover_tags | {get_size(fraction).value}
    ground_attributes = ChangeAttributes(position=ground.position, tags=ground_tags)
    if attributes.kind is Kind.LAND_COVER:
        return ground_attributes
    is_notable = "now_water" in ground_tags or ground_attributes.is_vegetation_stripped
    if not is_notable or fraction < MIN_MAJOR_GROUND_FRACTION:
        return attributes
    return attributes.add_major_ground_change(ground_tags)
