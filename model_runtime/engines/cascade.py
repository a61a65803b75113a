"""Runs the cascade's graphs: each date is encoded once, and only uncleared pairs are compared."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.model_directory import (
    COMPARE_GRAPH,
    ENCODE_GRAPH,
    GATE_GRAPH,
    PROJECTION_PREFIX,
    SEGMENT_GRAPH,
)
from model_runtime.core.tiles import Pixels
from model_runtime.engines.base import Engine
from model_runtime.engines.vision_outputs import (
    DateOutputs,
    PairDetails,
    PairOutputs,
    TileVision,
    VisionRequest,
)

MIN_BORDER_LOGIT = -2.0
"""A pair is not cleared if the gate predicts a higher mask logit at the tile's border, where a
sliver of a building may extend a neighbouring tile's footprint."""

Arrays = Mapping[str, Any]


def run_cascade(engine: Engine, pixels: Pixels, request: VisionRequest) -> list[TileVision]:
    """See `Engine.run_vision`. Outputs that `request` does not select stay on the device."""
    tile_count, date_count = pixels.shape[:2]
    images = pixels.reshape(tile_count * date_count, *pixels.shape[2:])
    encoded = engine.run_graph(ENCODE_GRAPH, {"image": images})
    encodings = [
        {name: array[date::date_count] for name, array in encoded.items()}
        for date in range(date_count)
    ]
    cloud_peaks = engine.to_host(encoded["cloud"]).reshape(tile_count, date_count).T
    may_have_cloud = cloud_peaks > request.min_cloud_probability
    needs_outputs = may_have_cloud | request.returns_all_dates
    tiles = [TileVision({}, []) for _ in pixels]
    for earlier, later in request.date_pairs:
        inputs = get_fusion_inputs(encodings[earlier], encodings[later])
        pairs = compare_dates(
            engine, inputs, may_have_cloud[earlier] | may_have_cloud[later], request
        )
        for row, pair in enumerate(pairs):
            tiles[row].pairs.append(pair)
            if pair.details and pair.change_logit >= request.min_measured_logit:
                needs_outputs[[earlier, later], row] = True
    for date, encoding in enumerate(encodings):
        for row, outputs in segment_date(engine, encoding, needs_outputs[date]).items():
            tiles[row].dates[date] = outputs
    return tiles


def get_fusion_inputs(before: Arrays, after: Arrays) -> dict[str, Any]:
    """Return the inputs of the gate and compare graphs, given two outputs of the encode graph."""
    return {
        f"{date}_{name}": array
        for date, encoding in (("before", before), ("after", after))
        for name, array in encoding.items()
        if name.startswith(PROJECTION_PREFIX)
    }


def compare_dates(
    engine: Engine, inputs: Arrays, may_have_cloud: NDArray[np.bool_], request: VisionRequest
) -> list[PairOutputs]:
    """Compare N pairs of encodings, given by `get_fusion_inputs`, unless the gate clears them."""
    if request.min_gate_logit is None:
        return _run_comparison(engine, inputs, request)
    gate = _copy_to_host(engine, engine.run_graph(GATE_GRAPH, inputs))
    is_exempt = may_have_cloud | (gate["border"] >= MIN_BORDER_LOGIT)
    gate_logits = np.where(is_exempt, np.inf, gate["change"])
    pairs = list(map(PairOutputs, gate["change"].tolist(), gate["embedding"], gate_logits.tolist()))
    is_passed = gate_logits >= request.min_gate_logit
    if is_passed.any():
        passed = _run_comparison(engine, _select_rows(engine, inputs, is_passed), request)
        for row, pair in zip(np.flatnonzero(is_passed), passed, strict=True):
            pairs[row] = pair._replace(gate_logit=pairs[row].gate_logit)
    return pairs


def _run_comparison(engine: Engine, inputs: Arrays, request: VisionRequest) -> list[PairOutputs]:
    outputs = engine.run_graph(COMPARE_GRAPH, inputs)
    small = _copy_to_host(
        engine, {name: outputs.pop(name) for name in ("tags", "embedding", "peak")}
    )
    change_logits = small["tags"][:, request.change_tag_index]
    pairs = list(map(PairOutputs, change_logits.tolist(), small["embedding"]))
    needs_details = (change_logits >= request.min_measured_logit) | (small["peak"] > 0)
    if needs_details.any():
        large = _copy_to_host(engine, _select_rows(engine, outputs, needs_details))
        details = map(
            PairDetails,
            small["tags"][needs_details],
            large["masks"],
            large["ground_change"],
            large["features"],
        )
        for row, row_details in zip(np.flatnonzero(needs_details), details, strict=True):
            pairs[row] = pairs[row]._replace(details=row_details)
    return pairs


def segment_date(
    engine: Engine, encoding: Arrays, is_selected: NDArray[np.bool_]
) -> dict[int, DateOutputs]:
    """Return the outputs of the rows of `encoding` that `is_selected` (N,) selects, by row."""
    if not is_selected.any():
        return {}
    arrays = {name: encoding[name] for name in ("roofs", "covers")}
    outputs = _copy_to_host(
        engine, engine.run_graph(SEGMENT_GRAPH, _select_rows(engine, arrays, is_selected))
    )
    dates = map(DateOutputs, outputs["buildings"], outputs["cover_probabilities"])
    return dict(zip(np.flatnonzero(is_selected).tolist(), dates, strict=True))


def _select_rows(engine: Engine, arrays: Arrays, is_selected: NDArray[np.bool_]) -> Arrays:
    if is_selected.all():
        return arrays
    rows = engine.to_device(np.flatnonzero(is_selected))
    return {name: array[rows] for name, array in arrays.items()}


def _copy_to_host(engine: Engine, arrays: Arrays) -> dict[str, NDArray[Any]]:
    return {name: engine.to_host(array) for name, array in arrays.items()}
