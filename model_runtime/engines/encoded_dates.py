"""Keeps the encodings of one tile's dates, so that any two can be compared on demand."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from model_runtime.core.manifest import Manifest
from model_runtime.core.model_directory import ENCODE_GRAPH
from model_runtime.core.tiles import Pixels
from model_runtime.engines.base import Engine
from model_runtime.engines.cascade import (
    Arrays,
    compare_dates,
    get_fusion_inputs,
    segment_date,
)
from model_runtime.engines.vision_outputs import DateOutputs, DatePair, PairOutputs, VisionRequest

CPU_DATES_PER_CALL = 2
"""The CPU engine splits a larger batch, and would copy the encodings to join them."""


class EncodedDates(Protocol):
    """The T dates of one tile."""

    def may_have_cloud(self, date: int) -> bool:
        """Return False only if the date is certainly clear."""

    def segment_date(self, date: int) -> DateOutputs:
        """Return one date's buildings and land cover."""

    def compare_dates(self, dates: DatePair, request: VisionRequest) -> PairOutputs:
        """Compare two dates with the thresholds of `request`."""


def encode_dates(
    manifest: Manifest, engine: Engine, pixels: Pixels, min_cloud_probability: float
) -> EncodedDates:
    """Encode one tile's dates (T, 256, 256, 3) with a model that segments each date."""
    if ENCODE_GRAPH in manifest.sha256:
        return _CascadeDates(engine, pixels, min_cloud_probability)
    return _PairGraphDates(engine, pixels)


class _CascadeDates:
    def __init__(self, engine: Engine, pixels: Pixels, min_cloud_probability: float) -> None:
        self._engine = engine
        self._encodings: list[Arrays] = []
        self._may_have_cloud: list[bool] = []
        step = CPU_DATES_PER_CALL if engine.device == "cpu" else len(pixels)
        for start in range(0, len(pixels), step):
            encoded = engine.run_graph(ENCODE_GRAPH, {"image": pixels[start : start + step]})
            for row, peak in enumerate(engine.to_host(encoded["cloud"]).ravel().tolist()):
                self._encodings.append({name: encoded[name][row : row + 1] for name in encoded})
                self._may_have_cloud.append(peak > min_cloud_probability)

    def may_have_cloud(self, date: int) -> bool:
        return self._may_have_cloud[date]

    def segment_date(self, date: int) -> DateOutputs:
        return segment_date(self._engine, self._encodings[date], np.ones(1, bool))[0]

    def compare_dates(self, dates: DatePair, request: VisionRequest) -> PairOutputs:
        inputs = get_fusion_inputs(*(self._encodings[date] for date in dates))
        may_have_cloud = np.array([any(map(self.may_have_cloud, dates))])
        return compare_dates(self._engine, inputs, may_have_cloud, request)[0]


class _PairGraphDates:
    """For a format 3 model, whose only vision graph encodes both dates of each pair anew."""

    def __init__(self, engine: Engine, pixels: Pixels) -> None:
        self._engine = engine
        self._pixels = pixels
        request = VisionRequest(returns_all_dates=True)
        self._dates = engine.run_vision(pixels[None], request)[0].dates

    def may_have_cloud(self, date: int) -> bool:
        return True

    def segment_date(self, date: int) -> DateOutputs:
        return self._dates[date]

    def compare_dates(self, dates: DatePair, request: VisionRequest) -> PairOutputs:
        request = replace(request, date_pairs=((0, 1),))
        return self._engine.run_vision(self._pixels[None, list(dates)], request)[0].pairs[0]
