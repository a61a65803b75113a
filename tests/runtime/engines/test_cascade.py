"""`run_cascade`, on graphs whose outputs a tile's first pixel selects."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model_runtime.core.logit_levels import decode_levels, encode_levels
from model_runtime.core.model_directory import (
    COMPARE_GRAPH,
    ENCODE_GRAPH,
    GATE_GRAPH,
    SEGMENT_GRAPH,
)
from model_runtime.engines.cascade import run_cascade
from model_runtime.engines.vision_outputs import VisionRequest

PLAIN, DOUBTFUL, CHANGED, CLOUDY, SLIVER = CASES = range(5)
OUTPUTS = {
    "cloud": np.array([0, 0, 0, 1, 0]),
    "change": np.array([-9, -1, 3, -9, -9]),
    "border": np.array([-9, -9, -9, -9, 0]),
    "tags": np.array([[-8], [-5], [4], [-8], [-8]]),
    "peak": np.array([-9, -9, 9, -9, 2]),
}
CASE_OUTPUT_NAMES = (
    *("projection_0", "roofs", "covers", "buildings", "cover_probabilities"),
    *("embedding", "masks", "ground_change", "features"),
)
REQUEST = VisionRequest(
    date_pairs=((0, 1),), min_gate_logit=-2, min_measured_logit=-3, min_cloud_probability=0.8
)


class CaseEngine:
    """Outputs that `OUTPUTS` does not list hold the case of the (later) image."""

    to_device = to_host = staticmethod(np.asarray)

    def __init__(self):
        self.row_counts = Counter()

    def run_graph(self, graph_name, inputs):
        cases = inputs[{"image", "roofs", "after_projection_0"}.intersection(inputs).pop()]
        self.row_counts[graph_name] += len(cases)
        outputs = {name: values[cases] for name, values in OUTPUTS.items()}
        return outputs | dict.fromkeys(CASE_OUTPUT_NAMES, cases)


@pytest.fixture
def engine():
    return CaseEngine()


@pytest.fixture
def tiles(engine):
    return run_cascade(engine, np.array([[PLAIN, case] for case in CASES]), REQUEST)


def test_run_cascade_clears_only_a_plain_tile_without_cloud_or_sliver(engine, tiles):
    assert [tile.pairs[0].change_logit for tile in tiles] == [-9, -5, 4, -8, -8]
    assert engine.row_counts[COMPARE_GRAPH] == 4


def test_run_cascade_gives_every_tile_its_embedding(tiles):
    assert [tile.pairs[0].embedding for tile in tiles] == list(CASES)


def test_run_cascade_returns_only_masks_that_are_measured_or_not_empty(tiles):
    masks = [tile.pairs[0].details and tile.pairs[0].details.masks for tile in tiles]
    assert masks == [None, None, CHANGED, None, SLIVER]


def test_run_cascade_segments_only_measured_or_cloudy_dates(tiles):
    buildings = [{date: outputs.buildings for date, outputs in t.dates.items()} for t in tiles]
    assert buildings == [{}, {}, {0: PLAIN, 1: CHANGED}, {1: CLOUDY}, {}]


def test_run_cascade_without_a_gate_threshold_compares_every_tile(engine):
    run_cascade(engine, np.array([[PLAIN, PLAIN]]), replace(REQUEST, min_gate_logit=None))
    assert engine.row_counts == {ENCODE_GRAPH: 2, COMPARE_GRAPH: 1}


def test_run_cascade_encodes_each_date_of_a_series_once(engine):
    request = replace(REQUEST, date_pairs=((0, 1), (1, 2), (0, 2), (2, 3)), returns_all_dates=True)
    run_cascade(engine, np.array([[PLAIN, PLAIN, CHANGED, PLAIN]]), request)
    expected = {ENCODE_GRAPH: 4, SEGMENT_GRAPH: 4, GATE_GRAPH: 4, COMPARE_GRAPH: 2}
    assert engine.row_counts == expected


@settings(derandomize=True, deadline=None)
@given(logit=st.floats(-64, 64, width=32), threshold=st.integers(-15, 15))
def test_logit_levels_keep_comparisons_with_whole_logits(logit, threshold):
    decoded = decode_levels(encode_levels(np.array([logit], np.float32)))
    assert (decoded[0] > threshold) == (logit > threshold)
