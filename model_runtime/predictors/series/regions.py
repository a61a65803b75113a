"""Finds the regions of a tile that may have changed at some time in a series.

Lasting changes come from the comparison of each pixel's first and last clear date, which no middle
date can disturb. Consecutive dates add the candidates for buildings that came and went.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from model_runtime.core.tiles import TILE_SIZE, Floats
from model_runtime.predictors.dates import Mask
from model_runtime.predictors.postprocess import MIN_BUILDING_PIXELS
from model_runtime.predictors.series.comparisons import Comparison, TileSeries

MIN_ZONE_PIXELS = 2000
"""The pixels with the same first and last clear date get a comparison from this number."""
MAX_ZONE_COUNT = 4
MIN_PART_PIXELS = 150
MIN_PART_FRACTION = 0.2
"""A region is split if two intervals each changed this fraction of it, and `MIN_PART_PIXELS`."""


@dataclass(frozen=True)
class Region:
    """A connected set of pixels of one mask class.

    Attributes:
        channel: The index of the mask class.
        box: The rows and columns that contain the region.
        mask: Its pixels within `box`.
        logits: The logits (P,) of those pixels.
        source: The comparison that found most of it.
    """

    channel: int
    box: tuple[slice, slice]
    mask: Mask
    logits: Floats
    source: Comparison

    def select_pixels(self, image: NDArray[Any]) -> NDArray[Any]:
        """Return the values (P,) of `image` (256, 256) in the region."""
        return np.asarray(image[self.box][self.mask])


def compare_endpoints(series: TileSeries) -> list[tuple[Comparison, Mask]]:
    """Return the comparisons of first and last clear dates, each with its pixels, largest first."""
    dates = np.array(series.usable_dates)
    if len(dates) < 2:
        return []
    if not (series.gap_counts[dates[0]] or series.gap_counts[dates[-1]]):
        everywhere = np.ones((TILE_SIZE, TILE_SIZE), bool)
        return [(series.compare_dates((int(dates[0]), int(dates[-1]))), everywhere)]
    is_clear = ~series.gaps[dates]
    first = is_clear.argmax(axis=0)
    last = len(dates) - 1 - is_clear[::-1].argmax(axis=0)
    zones = np.where(is_clear.any(axis=0) & (first < last), first * len(dates) + last, 0)
    areas = np.bincount(zones.ravel())
    areas[0] = 0
    comparisons = []
    for zone in np.argsort(-areas, kind="stable")[:MAX_ZONE_COUNT]:
        if areas[zone] >= MIN_ZONE_PIXELS:
            earlier, later = dates[list(divmod(zone, len(dates)))].tolist()
            comparisons.append((series.compare_dates((earlier, later)), zones == zone))
    return comparisons


def find_lasting_regions(endpoints: Sequence[tuple[Comparison, Mask]]) -> list[Region]:
    """Return the regions that differ between the dates of `compare_endpoints`."""
    masks = logits = None
    zones = np.zeros((TILE_SIZE, TILE_SIZE), np.uint8)
    for index, (comparison, zone) in enumerate(endpoints):
        if comparison.masks is None or comparison.logits is None:
            continue
        if masks is None or logits is None:
            masks, logits = np.zeros_like(comparison.masks), np.zeros_like(comparison.logits)
        masks |= comparison.masks & zone
        np.copyto(logits, comparison.logits, where=zone)
        zones[zone] = index
    if masks is None or logits is None:
        return []
    regions = []
    for region in _label_regions(masks, logits, endpoints[0][0]):
        source = endpoints[int(np.bincount(region.select_pixels(zones)).argmax())][0]
        regions.append(replace(region, source=source))
    return list(filter(_is_candidate, regions))


def find_transient_regions(series: TileSeries) -> Iterator[Region]:
    """Yield the buildings that consecutive dates show to change, and later to change back."""
    dates = series.usable_dates
    if len(dates) < 3:
        return
    comparisons = [series.compare_dates(pair) for pair in pairwise(dates)]
    # The opposite class of each building channel, in the comparisons after the current one.
    reverted = np.zeros((2, TILE_SIZE, TILE_SIZE), bool)
    for comparison in reversed(comparisons):
        if comparison.masks is None or comparison.logits is None:
            continue
        masks = comparison.masks[series.building_channels]
        if (masks & reverted).any():
            logits = comparison.logits[series.building_channels]
            for region in filter(_is_candidate, _label_regions(masks, logits, comparison)):
                if region.select_pixels(reverted[region.channel]).any():
                    yield replace(region, channel=series.building_channels[region.channel])
        reverted |= masks[::-1]


def split_region(series: TileSeries, region: Region) -> list[Region]:
    """Split a region whose parts changed in different intervals, such as adjoining buildings."""
    min_area = max(MIN_PART_PIXELS, MIN_PART_FRACTION * len(region.logits))
    if len(region.logits) < 2 * min_area:
        return [region]
    comparisons = map(series.compare_dates, pairwise(series.reliable_dates))
    masks = [c.masks for c in comparisons if c.masks is not None and c.evidence]
    if len(masks) < 2:
        return [region]
    parts = np.stack([mask[region.channel][region.box] & region.mask for mask in masks])
    parts &= parts.sum(axis=0) == 1
    parts = parts[parts.sum(axis=(1, 2)) >= min_area]
    if len(parts) < 2:
        return [region]
    labels = np.argmin([ndimage.distance_transform_edt(~part) for part in parts], axis=0)
    return [
        replace(region, mask=region.mask & is_part, logits=region.logits[is_part[region.mask]])
        for is_part in (labels == label for label in range(len(parts)))
    ]


def _label_regions(masks: Mask, logits: Floats, source: Comparison) -> Iterator[Region]:
    for channel in np.flatnonzero(masks.any(axis=(1, 2))).tolist():
        labels = ndimage.label(masks[channel])[0]
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            mask = labels[box] == label
            yield Region(channel, box, mask, logits[channel][box][mask], source)


def _is_candidate(region: Region) -> bool:
    """Return whether the region can be a footprint, or can extend a neighbouring tile's."""
    is_at_border = any(axis.start == 0 or axis.stop == TILE_SIZE for axis in region.box)
    is_large = len(region.logits) >= MIN_BUILDING_PIXELS
    return is_at_border or (is_large and region.source.evidence is not None)
