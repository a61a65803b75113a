"""The argument and the results of `Engine.run_vision`. They hold host arrays and are picklable."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from model_runtime.core.logit_levels import Levels
from model_runtime.core.tiles import Floats

DatePair = tuple[int, int]
"""The indices of the earlier and of the later date in a batch's time axis."""


@dataclass(frozen=True)
class VisionRequest:
    """Selects the work that an engine does for each tile, and the outputs that it returns.

    Attributes:
        date_pairs: The dates to compare.
        change_tag_index: The index of the tag "changed".
        min_gate_logit: A pair is cleared if its `gate_logit` is below this. With None, the gate
            does not run.
        min_measured_logit: From this change logit, a pair gets its details and its dates' outputs.
        min_cloud_probability: A date with a higher peak gets its outputs, and its pairs are never
            cleared.
        returns_all_dates: Whether every date gets its outputs.
    """

    date_pairs: tuple[DatePair, ...] = ()
    change_tag_index: int = 0
    min_gate_logit: float | None = None
    min_measured_logit: float = -math.inf
    min_cloud_probability: float = 1.0
    returns_all_dates: bool = False


class DateOutputs(NamedTuple):
    """The segmentation of one date of one tile.

    Attributes:
        buildings: (256, 256).
        covers: The probability of each land-cover class, (covers, h, w).
    """

    buildings: Levels
    covers: Floats


class PairDetails(NamedTuple):
    """The full network's outputs for one pair of dates.

    Attributes:
        tags: Logits (tags,).
        masks: (mask classes, 256, 256).
        ground_change: The logits (64, 64) of a change of land cover.
        features: The input (C, h, w) of the memory graph.
    """

    tags: Floats
    masks: Levels
    ground_change: Floats
    features: Floats


class PairOutputs(NamedTuple):
    """The comparison of two dates of one tile.

    Attributes:
        change_logit: The full network's, or the gate's estimate if the pair was cleared.
        embedding: The mean (C,) of the coarsest fused features.
        gate_logit: The gate's estimate. It is infinite if the gate did not run, or if cloud or a
            building at the border forbids clearing the pair.
        details: None if the pair was cleared, or if it is below `min_measured_logit` and its masks
            are empty.
    """

    change_logit: float
    embedding: Floats
    gate_logit: float = math.inf
    details: PairDetails | None = None


class TileVision(NamedTuple):
    """The outputs for one tile.

    Attributes:
        dates: The outputs of at least the dates that the request selects, by date index.
        pairs: The outputs of each of the request's `date_pairs`.
    """

    dates: dict[int, DateOutputs]
    pairs: list[PairOutputs]
