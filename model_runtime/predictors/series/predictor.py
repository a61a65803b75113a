"""The predictor of a series: one captioned row for each interval in which a tile changed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from model_runtime.core.attributes import ChangeAttributes
from model_runtime.core.batches import (
    Event,
    EventMask,
    MaskBatch,
    Offset,
    PredictionBatch,
    TileBatch,
)
from model_runtime.core.logit_levels import LEVELS_PER_LOGIT
from model_runtime.core.manifest import Manifest
from model_runtime.core.options import Settings
from model_runtime.core.records import Status, TileRecord
from model_runtime.core.tiles import TILE_SIZE, Floats
from model_runtime.engines.base import Engine
from model_runtime.engines.encoded_dates import encode_dates
from model_runtime.engines.vision_outputs import DatePair, PairOutputs
from model_runtime.predictors.base import Predictor
from model_runtime.predictors.clouds import MIN_PEAK_CLOUD_PROBABILITY
from model_runtime.predictors.postprocess import MIN_BUILDING_PIXELS, find_buildings
from model_runtime.predictors.semantic import MIN_CLEAR_FRACTION, SemanticPredictor
from model_runtime.predictors.semantic_attributes import Evidence, describe_evidence
from model_runtime.predictors.series.comparisons import Comparison, TileSeries
from model_runtime.predictors.series.ground import find_ground_changes
from model_runtime.predictors.series.history import RegionEvent, find_events
from model_runtime.predictors.series.regions import compare_endpoints
from model_runtime.predictors.was_now import MAX_CLOUD_FRACTION

BACKGROUND_LOGIT = -8.0
"""The logit of the pixels that belong to no event of an interval."""

Row = dict[str, Any]


@dataclass(frozen=True)
class SeriesTile(TileRecord):
    """A tile before it is expanded to one record for each interval.

    Attributes:
        intervals: The fields that each of those records overrides.
        offsets: The offset of each date after the first, if the dates were registered.
    """

    intervals: Sequence[Row] = ()
    offsets: Sequence[Offset | None] = ()


class _PendingCaption(NamedTuple):
    row: Row
    features: Floats
    attributes: ChangeAttributes


class SeriesPredictor(SemanticPredictor):
    """Describes tiles on three or more dates, each of which it encodes once.

    Args:
        manifest: That of a model which segments each date.
        engine: The model's engine.
        settings: The run's settings.
        dates: The date of each image, ascending.
        scene_predictor: If given, it fills `was` and `now`.
    """

    record_type = SeriesTile

    def __init__(
        self,
        manifest: Manifest,
        engine: Engine,
        settings: Settings,
        dates: Sequence[date],
        scene_predictor: Predictor | None = None,
    ) -> None:
        super().__init__(manifest, engine, settings)
        self.date_count = len(dates)
        self._dates = dates
        self._scene_predictor = scene_predictor

    def predict(self, tiles: TileBatch) -> PredictionBatch:
        """See `Predictor.predict`. The result has `event_masks`, and the column `intervals`."""
        all_rows: list[list[Row]] = []
        event_masks = []
        captions: list[_PendingCaption] = []
        for index in range(len(tiles)):
            rows = slice(index, index + 1)
            tile = TileBatch(tiles.pixels[rows], tiles.valid[rows], tiles.pixel_areas[rows])
            series = self._encode_tile(tile)
            endpoints = compare_endpoints(series)
            coverage = _measure_coverage(series, series.usable_dates, range(self.date_count))
            is_obscured = coverage["coverage"] < MIN_CLEAR_FRACTION * sum(coverage.values())
            if is_obscured or not endpoints:
                all_rows.append([{"status": Status.OBSCURED, **coverage}])
                continue
            events = find_events(series, endpoints)
            comparisons = [comparison for comparison, _ in endpoints]
            changed_rows = self._describe_intervals(tile, series, comparisons, events, captions)
            unchanged_row = self._create_unchanged_row(series, comparisons[0]) | coverage
            all_rows.append(changed_rows or [unchanged_row])
            event_masks += self._create_event_masks(index, series, events)
        if captions:
            texts: list[Any] = [None] * len(captions)
            attributes = dict(enumerate(caption.attributes for caption in captions))
            self._fill_captions(texts, np.stack([c.features for c in captions]), attributes)
            for caption, text in zip(captions, texts, strict=True):
                caption.row["caption"] = text
        statuses = [rows[0]["status"] for rows in all_rows]
        return PredictionBatch({"status": statuses, "intervals": all_rows}, event_masks=event_masks)

    def _encode_tile(self, tile: TileBatch) -> TileSeries:
        encoded = encode_dates(
            self.manifest, self.engine, tile.pixels[0], MIN_PEAK_CLOUD_PROBABILITY
        )
        create_row = partial(self._create_row, tile)
        return TileSeries(
            encoded, tile.pixels[0], tile.valid[0], self.manifest.classes, self._request, create_row
        )

    def _create_row(self, tile: TileBatch, dates: DatePair, outputs: PairOutputs) -> Row:
        logits = np.array([outputs.change_logit], np.float32)
        columns = self._create_columns(tile, logits, outputs.embedding[None], dates)
        row = {name: values[0] for name, values in columns.items()}
        return row | {"date_from": self._dates[dates[0]], "date_to": self._dates[dates[1]]}

    def _create_unchanged_row(self, series: TileSeries, comparison: Comparison) -> Row:
        return comparison.row | {
            "changed": False,
            "p_change": 0.0 if comparison.row["changed"] else comparison.row["p_change"],
            "changed_fraction": 0.0,
            "date_from": self._dates[series.usable_dates[0]],
            "date_to": self._dates[series.usable_dates[-1]],
        }

    def _describe_intervals(
        self,
        tile: TileBatch,
        series: TileSeries,
        endpoints: Sequence[Comparison],
        events: Sequence[RegionEvent],
        captions: list[_PendingCaption],
    ) -> list[Row]:
        """Return the rows of the changed intervals, and append their captions to `captions`."""
        ground_changes = find_ground_changes(series, endpoints)
        events_by_dates = defaultdict(list)
        for event in events:
            if event.is_reported:
                events_by_dates[event.dates].append(event)
        rows = []
        for dates in sorted({*events_by_dates, *ground_changes}):
            kept_events = events_by_dates[dates]
            is_counted = any(len(e.region.logits) >= MIN_BUILDING_PIXELS for e in kept_events)
            if not (is_counted or dates in ground_changes):
                continue
            comparison = series.compare_dates(dates, needs_details=True)
            logits = np.full((len(self.mask_classes), TILE_SIZE, TILE_SIZE), BACKGROUND_LOGIT, "f4")
            logits[:, series.gaps[dates[0]] | series.gaps[dates[1]]] = -np.inf
            for event in kept_events:
                values = np.maximum(event.region.logits, 1 / LEVELS_PER_LOGIT)
                logits[event.channel][event.region.box][event.region.mask] = values
            outputs = series.collect_outputs(comparison, logits)
            evidence = _collect_evidence(outputs.change_logits, ground_changes.get(dates))
            change = describe_evidence(evidence, outputs)
            columns: dict[str, list[Any]] = defaultdict(lambda: [None])
            self._fill_measurements(columns, tile, 0, change)
            # The comparison that found a building may be surer than that of its interval.
            sources = [comparison, *(event.region.source for event in kept_events)]
            row = comparison.row | {name: values[0] for name, values in columns.items()}
            row |= {"changed": True, "p_change": max(source.row["p_change"] for source in sources)}
            row |= _measure_coverage(series, dates, dates)
            self._add_scene_captions(row, tile, dates)
            if details := comparison.outputs.details:
                captions.append(_PendingCaption(row, details.features, change.attributes))
            rows.append(row)
        return rows

    def _add_scene_captions(self, row: Row, tile: TileBatch, dates: DatePair) -> None:
        if self._scene_predictor and row["cloud"] <= MAX_CLOUD_FRACTION:
            scenes = self._scene_predictor.predict(
                TileBatch.from_dates(tile.pixels[0, list(dates)])
            )
            row["was"], row["now"] = scenes.columns["caption"]

    def _create_event_masks(
        self, row: int, series: TileSeries, events: Sequence[RegionEvent]
    ) -> list[EventMask]:
        groups = defaultdict(list)
        for region, channel, dates, ordinal, is_reported in events:
            groups[channel, dates, ordinal, is_reported].append(region)
        event_masks = []
        for (channel, (earlier, later), ordinal, is_reported), regions in sorted(groups.items()):
            binary = np.zeros((1, TILE_SIZE, TILE_SIZE), bool)
            logits = np.zeros(binary.shape, np.float32)
            for region in regions:
                binary[0][region.box] |= region.mask
                logits[0][region.box][region.mask] = region.logits
            # An outline is clipped only where no date before, or none after, shows the ground.
            gaps = series.gaps[: earlier + 1].all(axis=0) | series.gaps[later:].all(axis=0)
            logits[gaps & ~binary] = -np.inf
            masks = MaskBatch(logits, binary, np.array([is_reported]), MIN_BUILDING_PIXELS)
            event = Event(self._dates[earlier], self._dates[later], ordinal)
            event_masks.append(EventMask(row, self.mask_classes[channel].name, event, masks))
        return event_masks


def _collect_evidence(change_logits: Floats, ground_evidence: Evidence | None) -> Evidence:
    masks = change_logits > 0
    appeared, removed = map(find_buildings, masks)
    if ground_evidence:
        return ground_evidence._replace(masks=masks, appeared=appeared, removed=removed)
    return Evidence(masks, appeared, removed, None, set(), is_weak=False)


def _measure_coverage(
    series: TileSeries, clear_dates: Sequence[int], valid_dates: Sequence[int]
) -> dict[str, float]:
    """Return the fraction that is clear on two `clear_dates`, and what cloud takes from it."""
    if sum(not series.gap_counts[date] for date in clear_dates) >= 2:
        return {"coverage": 1.0, "cloud": 0.0}
    clear = float(((~series.gaps[list(clear_dates)]).sum(axis=0) >= 2).mean())
    valid = float((series.valid[list(valid_dates)].sum(axis=0) >= 2).mean())
    return {"coverage": round(clear, 4), "cloud": round(valid - clear, 4)}
