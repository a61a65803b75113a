"""Runs a model's ONNX graphs on the CPU."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from model_runtime.core.manifest import MANIFEST, WEIGHTS
from model_runtime.core.model_directory import ENCODE_GRAPH, STEP_GRAPH, ModelDirectory
from model_runtime.core.tiles import Floats, Pixels
from model_runtime.core.tokens import START
from model_runtime.core.weights_file import WeightsFile
from model_runtime.engines.cascade import run_cascade
from model_runtime.engines.greedy_search import GreedySearch, SearchRules
from model_runtime.engines.pair_graph import run_pair_graph
from model_runtime.engines.vision_outputs import TileVision, VisionRequest

MAX_ROWS = {ENCODE_GRAPH: 2}
"""Two images share one pass over the weights, and their activations still fit the CPU's cache.
The other vision graphs have a fixed batch size of 1."""


class OnnxEngine:
    """An `Engine` for every ONNX file that the manifest lists. Its arrays are NumPy arrays."""

    device = "cpu"
    batch_size = 16

    def __init__(self, model: ModelDirectory) -> None:
        # For a program that imported onnxruntime before ORT_DISABLE_TELEMETRY was set.
        onnxruntime.disable_telemetry_events()
        self._model = model
        self._sessions = {}
        # The sessions borrow the memory of these tensors.
        self._initializers: list[onnxruntime.OrtValue] = []
        if graph_names := [name for name in model.manifest.sha256 if name.endswith(".onnx")]:
            weights = WeightsFile(model.read_file(WEIGHTS))
            self._sessions = {name: self._create_session(name, weights) for name in graph_names}

    def _create_session(
        self, graph_name: str, weights: WeightsFile
    ) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        # One single-threaded call on each core is faster than one call on all cores.
        options.intra_op_num_threads = 1
        if tensors := weights.read_graph_tensors(graph_name):
            values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, tensors.values()))
            options.add_external_initializers(list(tensors), values)
            self._initializers += values
        graph = self._model.read_file(graph_name)
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def run_vision(self, pixels: Pixels, request: VisionRequest) -> list[TileVision]:
        """See `Engine.run_vision`. Tiles run singly, so that their features stay in the cache."""
        run = run_cascade if ENCODE_GRAPH in self._sessions else run_pair_graph
        return [run(self, tile_pixels[None], request)[0] for tile_pixels in pixels]

    def search_tokens(
        self, memory: Floats, penalties: Floats, rules: SearchRules
    ) -> NDArray[np.int64]:
        """See `Engine.search_tokens`."""
        tables = rules.build_group_tables(penalties.shape[1])
        search = GreedySearch(self._run_step, rules.max_length, *tables, stop_early=True)
        start_tokens = np.full((len(memory), 1), START, np.int64)
        return np.concatenate(search.select_tokens(start_tokens, memory, penalties), axis=1)

    def _run_step(
        self, tokens: NDArray[np.int64], memory: Floats, cache: Floats
    ) -> tuple[Floats, Floats]:
        outputs = self.run_graph(STEP_GRAPH, {"words": tokens, "memory": memory, "past": cache})
        return outputs["logits"], outputs["present"]

    def run_graph(
        self, graph_name: str, inputs: Mapping[str, NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        """See `Engine.run_graph`."""
        if graph_name not in self._sessions:
            raise self._model.make_corruption_error(MANIFEST, f"it does not list {graph_name}")
        session = self._sessions[graph_name]
        first_input = session.get_inputs()[0]
        row_count = len(inputs[first_input.name])
        max_rows = 1 if first_input.shape[0] == 1 else MAX_ROWS.get(graph_name, row_count)
        if row_count > max_rows:
            parts = [
                session.run(None, {name: array[row:][:max_rows] for name, array in inputs.items()})
                for row in range(0, row_count, max_rows)
            ]
            outputs = [np.concatenate(rows) for rows in zip(*parts, strict=True)]
        else:
            outputs = session.run(None, dict(inputs))
        output_names = [output.name for output in session.get_outputs()]
        return dict(zip(output_names, outputs, strict=True))

    def to_device(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return `array` unchanged."""
        return array

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return `array` unchanged."""
        return array
