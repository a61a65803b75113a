"""The network's outputs for the dates of one tile, each computed once and only if it is needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.logit_levels import decode_levels
from model_runtime.core.records import Change
from model_runtime.core.tiles import MIN_COVERAGE, TILE_SIZE, Floats, Pixels
from model_runtime.engines.encoded_dates import EncodedDates
from model_runtime.engines.vision_outputs import (
    DateOutputs,
    DatePair,
    PairOutputs,
    TileVision,
    VisionRequest,
)
from model_runtime.predictors.dates import Mask, find_tile_clouds
from model_runtime.predictors.semantic import MIN_CLEAR_FRACTION
from model_runtime.predictors.semantic_attributes import Evidence, TileOutputs, find_evidence

MIN_STABLE_PIXELS = 1500
MIN_STABLE_RECALL = 0.5
"""A date is poor if it shows less than this fraction of the roofs that both neighbours show."""

RowFactory = Callable[[DatePair, PairOutputs], dict[str, Any]]
"""Returns the record fields of two dates before any measurement."""


@dataclass(frozen=True)
class Comparison:
    """Two dates of a tile, as a run over that pair finds them.

    Attributes:
        row: The record fields before any measurement.
        logits: Those of each mask class (C, 256, 256), with -inf in the gaps of either date. None
            if the pair is plainly unchanged.
        masks: The pixels of each class, in the same form.
        evidence: What changed. None unless the pair is flagged.
    """

    dates: DatePair
    row: dict[str, Any]
    outputs: PairOutputs
    logits: Floats | None = None
    masks: Mask | None = None
    evidence: Evidence | None = None


class TileSeries:
    """The T dates of one tile.

    Args:
        encoded: The encodings of the dates.
        pixels: The dates' images, (T, 256, 256, 3).
        valid: Where each date has data, (T, 256, 256).
        classes: The model's classes.
        request: The thresholds of the gate and of the details.
        create_row: The predictor's change decision.

    Attributes:
        gaps: Each date's pixels (T, 256, 256) without data or under cloud.
        usable_dates: The dates that are clear enough to compare, ascending.
        building_channels: The indices of appeared and of removed buildings among the mask classes.
    """

    def __init__(
        self,
        encoded: EncodedDates,
        pixels: Pixels,
        valid: Mask,
        classes: ClassSchema,
        request: VisionRequest,
        create_row: RowFactory,
    ) -> None:
        self._encoded = encoded
        self._pixels = pixels
        self._classes = classes
        self._request = request
        self._create_row = create_row
        self._date_outputs: dict[int, DateOutputs] = {}
        self._comparisons: dict[DatePair, Comparison] = {}
        self.building_channels = [classes.mask_names.index(name) for name in Change]
        self.valid = valid
        self.gaps = ~valid
        cloudy_dates = filter(encoded.may_have_cloud, range(len(valid)))
        vision = TileVision({date: self.segment_date(date) for date in cloudy_dates}, [])
        for date, cloud in find_tile_clouds(vision, valid, classes).items():
            self.gaps[date] |= cloud
        self.gap_counts = [int(np.count_nonzero(gaps)) for gaps in self.gaps]
        self.usable_dates = list(filter(self._is_usable, range(len(valid))))

    @cached_property
    def reliable_dates(self) -> list[int]:
        """`usable_dates` without the middle ones that lack roofs which stand before and after."""
        dates = self.usable_dates
        triples = zip(dates, dates[1:], dates[2:], strict=False)
        poor_dates = {triple[1] for triple in triples if self._is_poor(*triple)}
        return [date for date in dates if date not in poor_dates]

    @cached_property
    def details(self) -> Floats:
        """The gradient magnitude (T, 127, 127) of each date's green band at half resolution."""
        green = self._pixels[..., 1].astype(np.float32)
        green = green[:, ::2] + green[:, 1::2]
        green = green[..., ::2] + green[..., 1::2]
        diagonals = green[:, 1:, 1:] - green[:, :-1, :-1], green[:, 1:, :-1] - green[:, :-1, 1:]
        return np.asarray(np.abs(diagonals[0]) + np.abs(diagonals[1]))

    def segment_date(self, date: int) -> DateOutputs:
        """Return one date's buildings and land cover."""
        if date not in self._date_outputs:
            self._date_outputs[date] = self._encoded.segment_date(date)
        return self._date_outputs[date]

    def compare_dates(self, dates: DatePair, *, needs_details: bool = False) -> Comparison:
        """Compare two dates. With `needs_details`, the result has logits even if unchanged."""
        known = self._comparisons.get(dates)
        if known and (known.outputs.details or not needs_details):
            return known
        request = self._request
        if needs_details:
            request = replace(request, min_gate_logit=None, min_measured_logit=-np.inf)
        comparison = self._measure_pair(dates, self._encoded.compare_dates(dates, request))
        self._comparisons[dates] = comparison
        return comparison

    def collect_outputs(self, comparison: Comparison, logits: Floats) -> TileOutputs:
        """Return the outputs of a comparison with details, with the mask `logits` (C, 256, 256)."""
        details = comparison.outputs.details
        if details is None:
            raise ValueError(f"The comparison of the dates {comparison.dates} has no details.")
        date_outputs = list(map(self.segment_date, comparison.dates))
        gaps = self._get_pair_gaps(comparison.dates)
        return TileOutputs.from_vision(details, logits, date_outputs, gaps, self._classes)

    def _measure_pair(self, dates: DatePair, outputs: PairOutputs) -> Comparison:
        comparison = Comparison(dates, self._create_row(dates, outputs), outputs)
        if outputs.details is None:
            return comparison
        logits = decode_levels(outputs.details.masks)
        gaps = self._get_pair_gaps(dates)
        if gaps is not None:
            np.copyto(logits, -np.inf, where=gaps.any(axis=0))
        masks = logits > 0
        evidence = None
        if comparison.row["changed"]:
            # The tags respond to a gap that only one date has, as they do to cloud.
            has_cloud = gaps is not None and not np.array_equal(*gaps)
            evidence = find_evidence(self.collect_outputs(comparison, logits), has_cloud=has_cloud)
            if evidence:
                masks[self.building_channels] = evidence.masks
            else:
                comparison.row.update(changed=False, p_change=0.0)
        return replace(comparison, logits=logits, masks=masks, evidence=evidence)

    def _get_pair_gaps(self, dates: DatePair) -> Mask | None:
        return self.gaps[list(dates)] if any(self.gap_counts[date] for date in dates) else None

    def _is_usable(self, date: int) -> bool:
        valid_count = np.count_nonzero(self.valid[date])
        is_clear = TILE_SIZE**2 - self.gap_counts[date] >= MIN_CLEAR_FRACTION * valid_count
        return bool(is_clear and valid_count >= MIN_COVERAGE * TILE_SIZE**2)

    def _is_poor(self, earlier: int, date: int, later: int) -> bool:
        roofs = [self.segment_date(index).buildings > 0 for index in (earlier, date, later)]
        stable = roofs[0] & roofs[2] & ~self.gaps[date]
        stable_count = int(np.count_nonzero(stable))
        found_count = int(np.count_nonzero(stable & roofs[1]))
        return stable_count >= MIN_STABLE_PIXELS and found_count < MIN_STABLE_RECALL * stable_count
