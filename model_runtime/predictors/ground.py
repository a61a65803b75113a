"""Measures a tile's change of land cover: its extent, position, and earlier and later cover."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from model_runtime.core.change_classes import GROUND_COVERS
from model_runtime.core.tiles import Floats
from model_runtime.predictors.grids import resample_grid

MIN_GROUND_FRACTION = 0.01
"""The minimum area of a changed region, as a fraction of the tile."""
MIN_COVER_PROBABILITY = 0.6
"""A cover is named if its mean probability in the changed regions is at least this."""
MIN_WATER_PROBABILITY = 0.8
MAX_OTHER_DATE_PROBABILITY = 0.3
"""A cover is not named if it is more probable than this on the other date."""
STABLE_COVERS = {"bare": 0.85, "water": 0.8}
"""A region is unchanged if one of these covers has this mean probability on both dates."""
MIN_ROAD_FRACTION = 0.35
"""The changed ground is a road if this fraction of it has become, or ceased to be, road."""
MIN_POSITION_FRACTION = 0.9
"""A stated position contains at least this fraction of the changed ground."""
MIN_SIDE_OFFSET = 0.3
"""The minimum offset of the centroid towards a stated side, in half-widths of the tile."""

_EIGHT_NEIGHBOURS = np.ones((3, 3), bool)

CoverMaps = Mapping[str, Floats]
"""The probability (2, h, w) of each land-cover class on both dates, by its name."""


@dataclass(frozen=True)
class GroundChange:
    """The changed ground of a tile.

    Attributes:
        mask: The changed cells, (H, W).
        position: The entry of `POSITIONS` that contains them, if there is one.
        cover_tags: "was_COVER" and "now_COVER", for the dates whose cover is certain.
        road_tag: The entry of `ROAD_TAGS` that explains the change, if one does.
    """

    mask: NDArray[np.bool_]
    position: str | None
    cover_tags: frozenset[str]
    road_tag: str | None


def measure_ground_change(mask: NDArray[np.bool_], covers: CoverMaps) -> GroundChange | None:
    """Describe the regions of `mask` (H, W) that are large enough, or return None if none is."""
    min_cell_count = MIN_GROUND_FRACTION * mask.size
    if np.count_nonzero(mask) < min_cell_count:
        return None
    # The cover maps are coarser than the mask, so their cells are weighted, and not resampled.
    cover_maps = np.stack(list(covers.values()))
    cover_side = cover_maps.shape[-1]
    cover_cells = resample_grid(np.arange(cover_side**2).reshape(cover_side, -1), len(mask))
    labels, label_count = ndimage.label(mask, _EIGHT_NEIGHBOURS)
    cell_counts = np.bincount(labels[mask], minlength=label_count + 1)
    is_changed = cell_counts >= min_cell_count
    for label in np.flatnonzero(is_changed):
        means = _average_covers(covers.keys(), cover_maps, cover_cells[labels == label])
        is_changed[label] = all(means[name].min() < limit for name, limit in STABLE_COVERS.items())
    if not is_changed.any():
        return None
    mask = is_changed.take(labels)
    changed_cells = cover_cells[mask]
    return GroundChange(
        mask,
        _locate_mask(mask),
        _name_covers(_average_covers(covers.keys(), cover_maps, changed_cells)),
        _find_road_tag(covers["road"].reshape(2, -1).take(changed_cells, axis=1)),
    )


def sum_covers(covers: CoverMaps, names: Sequence[str]) -> Floats:
    """Return the probability of any of the classes `names`."""
    return reduce(np.add, (covers[name] for name in names))


def _average_covers(
    names: Iterable[str], cover_maps: Floats, cells: NDArray[np.intp]
) -> dict[str, Floats]:
    """Return each cover's mean (2,) in `cover_maps` (covers, 2, h, w) at the flat `cells`."""
    weights = np.bincount(cells, minlength=cover_maps[0, 0].size) / len(cells)
    means = cover_maps.reshape(len(cover_maps), 2, -1) @ weights.astype(np.float32)
    return dict(zip(names, means, strict=True))


def _name_covers(means: CoverMaps) -> frozenset[str]:
    tags = set()
    for date, order in (("was", 1), ("now", -1)):
        for cover, names in GROUND_COVERS.items():
            own, other = sum_covers(means, names)[::order]
            threshold = MIN_WATER_PROBABILITY if cover == "water" else MIN_COVER_PROBABILITY
            if own >= threshold and other <= MAX_OTHER_DATE_PROBABILITY:
                tags.add(f"{date}_{cover}")
                break
    return frozenset(tags)


def _find_road_tag(probabilities: Floats) -> str | None:
    """Classify the road probabilities (2, cells) of the changed ground."""
    for tag, (other, own) in (("road_built", probabilities), ("road_removed", probabilities[::-1])):
        is_changed_road = (own >= MIN_COVER_PROBABILITY) & (other <= MAX_OTHER_DATE_PROBABILITY)
        if is_changed_road.mean() >= MIN_ROAD_FRACTION:
            return tag
    return None


def _locate_mask(mask: NDArray[np.bool_]) -> str | None:
    offsets = 2 * (np.arange(len(mask)) + 0.5) / len(mask) - 1
    cell_count = np.count_nonzero(mask)
    sides = []
    for axis, names in ((1, ("top", "bottom")), (0, ("left", "right"))):
        fractions = mask.sum(axis=axis) / cell_count
        for name, towards in zip(names, (-offsets, offsets), strict=True):
            is_contained = fractions @ (towards > 0) >= MIN_POSITION_FRACTION
            if is_contained and fractions @ towards > MIN_SIDE_OFFSET:
                sides.append(name)
    if sides:
        return " ".join(sides)
    is_central = np.abs(offsets) < 0.5
    central_count = np.count_nonzero(mask[is_central][:, is_central])
    return "centre" if central_count / cell_count >= MIN_POSITION_FRACTION else None
