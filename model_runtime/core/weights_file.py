"""The layout of `weights.safetensors`, which PyTorch and the ONNX graphs share.

The graphs refer to its tensors as ONNX external data, so each weight is stored once. Convolution
filters are int8, with a scale for each output channel, and other weights are float16. In formats
1 and 2, all weights are float16, and the graphs hold copies of their own.
"""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

SCALE_SUFFIX = "_scale"
"""Appended to the name of an int8 tensor, it names the factor that restores its values."""
GRAPHS_KEY = "graphs"
"""The metadata entry that lists each graph's tensor names, as JSON."""

_LENGTH_BYTES = 8
_DTYPES = {"I8": "i1", "F16": "<f2"}


class WeightsFile:
    """The header of a safetensors file. The CPU runtime does not have the safetensors package."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._data_start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
        self._header = json.loads(content[_LENGTH_BYTES : self._data_start])

    def locate_tensor(self, name: str) -> tuple[int, int]:
        """Return the tensor's offset in the file and its length, in bytes."""
        start, stop = self._header[name]["data_offsets"]
        return self._data_start + start, stop - start

    def read_graph_tensors(self, graph_name: str) -> dict[str, NDArray[Any]]:
        """Return read-only views of the tensors that a graph refers to, by name."""
        graphs = json.loads(self._header.get("__metadata__", {}).get(GRAPHS_KEY, "{}"))
        return {name: self._read_tensor(name) for name in graphs.get(graph_name, ())}

    def _read_tensor(self, name: str) -> NDArray[Any]:
        offset, length = self.locate_tensor(name)
        entry = self._header[name]
        data = memoryview(self._content)[offset : offset + length]
        return np.frombuffer(data, _DTYPES[entry["dtype"]]).reshape(entry["shape"])
