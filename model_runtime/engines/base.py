"""The interface behind which ONNX Runtime and PyTorch run a model's graphs."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.tiles import Floats, Pixels
from model_runtime.engines.greedy_search import SearchRules
from model_runtime.engines.vision_outputs import TileVision, VisionRequest

DeviceArray = Any
"""An engine's own array type, batch first. It supports NumPy-style indexing and arithmetic."""


class Engine(Protocol):
    """Runs the named graphs of one model. Safe to call from several threads at once.

    Attributes:
        device: "cpu", "cuda" or "mps".
        batch_size: The preferred number of tiles for each call.
    """

    device: str
    batch_size: int

    def run_vision(self, pixels: Pixels, request: VisionRequest) -> list[TileVision]:
        """Run a model that segments each date on N tiles of T dates, (N, T, 256, 256, 3)."""

    def search_tokens(
        self, memory: DeviceArray, penalties: Floats, rules: SearchRules
    ) -> NDArray[np.int64]:
        """Decode one sentence of at least one token for each row, greedily.

        Args:
            memory: The output of the memory graph, for N tiles.
            penalties: Added to the logits at every position, (N, V).
            rules: The length limit and the exclusive groups.

        Returns:
            The token ids (N, L), padded with `END`.
        """

    def run_graph(
        self, graph_name: str, inputs: Mapping[str, DeviceArray]
    ) -> dict[str, DeviceArray]:
        """Run one graph on a batch.

        Args:
            graph_name: The graph's file name in the model directory.
            inputs: NumPy arrays or device arrays of N rows, by input name.

        Returns:
            Every output of the graph, with N rows, by output name.
        """

    def to_device(self, array: NDArray[Any]) -> DeviceArray:
        """Convert a NumPy array to a device array."""

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        """Convert a device array to a NumPy array, waiting for the device."""
