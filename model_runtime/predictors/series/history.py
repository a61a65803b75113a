"""Decides when each region of a tile changed, from all the dates on which it is clear."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from model_runtime.core.logit_levels import decode_levels
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.engines.vision_outputs import DatePair
from model_runtime.predictors.dates import Mask
from model_runtime.predictors.series.comparisons import Comparison, TileSeries
from model_runtime.predictors.series.regions import (
    Region,
    find_lasting_regions,
    find_transient_regions,
    split_region,
)

MAX_GAP_FRACTION = 0.3
"""A date with more of a region under cloud or without data cannot show that it is empty."""
MAX_SEEN_GAP_FRACTION = 0.6
"""A date with more cannot show a building there either."""
MIN_PRESENT_PROBABILITY = 0.6
MAX_ABSENT_PROBABILITY = 0.25
"""Between these mean building probabilities, a date shows neither a building nor its absence."""
MIN_CONFIRMING_PROBABILITY = 0.6
"""The mean change probability with which a comparison confirms a change that was later reverted."""
MIN_CONTRAST = 0.3
"""The building probabilities date a change only if those of the endpoints differ by this much."""
MIN_STANDING_LEVEL = 0.5
MAX_ABSENT_LEVEL = 0.35
"""Between these values of `_measure_level`, a date is undecided, and widens the interval."""
CERTAIN_LEVEL_MARGIN = 0.3
"""A level of the segmentation this close to 0 or 1 needs no comparison."""
CHANGE_PRIOR = 0.05
"""Makes the level undecided if neither comparison finds the change."""
MIN_TILE_DETAIL_RATIO = 0.7
MIN_LOCAL_DETAIL_RATIO = 0.5
"""A date with less of the endpoints' gradient magnitude is blurred, hazy or dark."""
DETAIL_MARGIN_PIXELS = 16
MISSED_BUILDING_WEIGHT = 0.6
"""The cost of a date that lacks a standing building, relative to one that shows an absent one."""


class RegionEvent(NamedTuple):
    """One change of a region.

    Attributes:
        channel: The index of the mask class, which may be the opposite of the region's.
        dates: The last date before the change, and the first after it.
        ordinal: The number of the region's earlier events of this class.
        is_reported: False if the region can only extend a neighbouring tile's footprint.
    """

    region: Region
    channel: int
    dates: DatePair
    ordinal: int
    is_reported: bool


def find_events(
    series: TileSeries, endpoints: Sequence[tuple[Comparison, Mask]]
) -> list[RegionEvent]:
    """Return the events of a tile, given the results of `compare_endpoints`."""
    events = []
    is_taken = np.zeros((TILE_SIZE, TILE_SIZE), bool)
    for whole_region in find_lasting_regions(endpoints):
        is_taken[whole_region.box] |= whole_region.mask
        for region in split_region(series, whole_region):
            reversals = _find_reversals(series, region)
            is_consistent = len(reversals) % 2 and reversals[0].channel == region.channel
            events += reversals if is_consistent else [_date_lasting_change(series, region)]
    for region in find_transient_regions(series):
        if not region.select_pixels(is_taken).any():
            reversals = _find_reversals(series, region)
            events += reversals
            is_taken[region.box] |= region.mask & bool(reversals)
    return events


def _list_clear_dates(series: TileSeries, region: Region) -> list[int]:
    return [
        date
        for date in series.reliable_dates
        if not series.gap_counts[date]
        or region.select_pixels(series.gaps[date]).mean() <= MAX_GAP_FRACTION
    ]


def _measure_presence(series: TileSeries, region: Region, date: int) -> float:
    """Return the mean building probability of the region on one date."""
    return float(
        expit(decode_levels(region.select_pixels(series.segment_date(date).buildings))).mean()
    )


def _measure_change(series: TileSeries, region: Region, channel: int, dates: DatePair) -> float:
    """Return the mean probability of the class `channel` in the region, between two dates."""
    logits = series.compare_dates(dates).logits
    return 0.0 if logits is None else float(expit(region.select_pixels(logits[channel])).mean())


def _find_reversals(series: TileSeries, region: Region) -> list[RegionEvent]:
    """Return the events of a building that changed more than once, if each of them is confirmed."""
    if region.channel not in series.building_channels:
        return []
    states = []
    for date in _list_clear_dates(series, region):
        presence = _measure_presence(series, region, date)
        if not MAX_ABSENT_PROBABILITY < presence < MIN_PRESENT_PROBABILITY:
            states.append((date, presence >= MIN_PRESENT_PROBABILITY))
    # A building that is absent on one date only was missed there.
    for index in range(len(states) - 2, 0, -1):
        if states[index - 1][1] and states[index + 1][1] and not states[index][1]:
            del states[index]
    transitions = [(before, after) for before, after in pairwise(states) if before[1] != after[1]]
    if len(transitions) < 2:
        return []
    events = []
    for index, ((earlier, was_present), (later, _)) in enumerate(transitions):
        channel = series.building_channels[was_present]
        dates = (earlier, later)
        if _measure_change(series, region, channel, dates) < MIN_CONFIRMING_PROBABILITY:
            return []
        events.append(RegionEvent(region, channel, dates, index // 2, is_reported=True))
    is_reported = all(series.compare_dates(event.dates).evidence for event in events)
    return [event._replace(is_reported=is_reported) for event in events]


def _date_lasting_change(series: TileSeries, region: Region) -> RegionEvent:
    """Return the one change, between the dates of `region.source`, that fits the dates best."""
    first, last = region.source.dates
    middle_dates = [date for date in series.usable_dates if first < date < last]
    clear_dates = _list_clear_dates(series, region)
    dates, gains = [first], [0.0]
    for date in middle_dates:
        if region.select_pixels(series.gaps[date]).mean() > MAX_SEEN_GAP_FRACTION:
            continue
        level = _measure_level(series, region, date)
        # A building that an image shows is there. Only a good image shows that one is not.
        if level >= MIN_STANDING_LEVEL:
            gain = level
        elif level <= MAX_ABSENT_LEVEL and date in clear_dates and _is_sharp(series, region, date):
            gain = -MISSED_BUILDING_WEIGHT * (1 - level)
        else:
            continue
        dates.append(date)
        gains.append(gain if _is_removal(series, region) else -gain)
    intervals = list(pairwise([*dates, last]))
    best_dates = intervals[np.cumsum(gains).argmax()]
    return RegionEvent(region, region.channel, best_dates, 0, region.source.evidence is not None)


def _is_removal(series: TileSeries, region: Region) -> bool:
    return region.channel == series.building_channels[1]


def _measure_level(series: TileSeries, region: Region, date: int) -> float:
    """Return 1 if a middle date is like the endpoint with the building, and 0 if like the other."""
    first, last = region.source.dates
    levels = []
    if region.channel in series.building_channels:
        absent, present = (_measure_presence(series, region, index) for index in (first, last))
        if _is_removal(series, region):
            absent, present = present, absent
        if present - absent >= MIN_CONTRAST:
            level = (_measure_presence(series, region, date) - absent) / (present - absent)
            levels.append(min(max(level, 0.0), 1.0))
            if not CERTAIN_LEVEL_MARGIN < level < 1 - CERTAIN_LEVEL_MARGIN:
                return levels[0]
    # These comparisons are costly, so they run only where the segmentation leaves doubt.
    earlier, later = (
        _measure_change(series, region, region.channel, dates)
        for dates in ((first, date), (date, last))
    )
    changed_level = (earlier + CHANGE_PRIOR) / (earlier + later + 2 * CHANGE_PRIOR)
    levels.append(1 - changed_level if _is_removal(series, region) else changed_level)
    return float(np.mean(levels))


def _is_sharp(series: TileSeries, region: Region, date: int) -> bool:
    """Return whether a date has enough of both endpoints' detail, near the region and overall."""
    margin = DETAIL_MARGIN_PIXELS
    box = (
        slice(max(axis.start - margin, 0) // 2, (axis.stop + margin) // 2) for axis in region.box
    )
    details = series.details[[date, *region.source.dates]]
    windows = (details[:, *box], MIN_LOCAL_DETAIL_RATIO), (details, MIN_TILE_DETAIL_RATIO)
    for window, min_ratio in windows:
        own, *endpoints = window.mean(axis=(1, 2))
        if own < min_ratio * min(endpoints):
            return False
    return True
