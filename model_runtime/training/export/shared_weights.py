"""Moves the graphs' weights into the weights file; see `core.weights_file` for the layout.

The ONNX exporter renames, transposes and rescales weights, so they are matched by value.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save

from model_runtime.core.manifest import WEIGHTS
from model_runtime.core.weights_file import GRAPHS_KEY, SCALE_SUFFIX, WeightsFile

# A smaller tensor takes less space than a reference to it, and adds no node to fold at start-up.
MIN_SHARED_SIZE = 1024
# The squared error relative to the filter's energy: about 0.001 for a match, and near 1 otherwise.
MAX_QUANTIZATION_ERROR = 0.02

Arrays = dict[str, NDArray[Any]]


def write_shared_weights(
    weights: Arrays, graphs: Mapping[str, onnx.ModelProto], directory: Path
) -> None:
    """Write the weights file, and graphs that refer to it. The graphs' outputs do not change.

    Args:
        weights: The network's state, in float16.
        graphs: The graphs that were exported from `weights`, by file name. They are modified.
        directory: An existing directory.
    """
    stored = dict(weights)
    names = {name: _replace_initializers(model.graph, stored) for name, model in graphs.items()}
    content = save(stored, {GRAPHS_KEY: json.dumps(names)})
    (directory / WEIGHTS).write_bytes(content)
    weights_file = WeightsFile(content)
    for graph_name, model in graphs.items():
        for name in names[graph_name]:
            tensor = model.graph.initializer.add(
                name=name,
                dims=stored[name].shape,
                data_type=helper.np_dtype_to_tensor_dtype(stored[name].dtype),
                data_location=TensorProto.EXTERNAL,
            )
            offset, length = weights_file.locate_tensor(name)
            for key, value in {"location": WEIGHTS, "offset": offset, "length": length}.items():
                tensor.external_data.add(key=key, value=str(value))
        (directory / graph_name).write_bytes(model.SerializeToString())


def _replace_initializers(graph: onnx.GraphProto, stored: Arrays) -> list[str]:
    """Make `graph` read tensors of `stored` instead of its own copies, and return their names."""
    names = set()
    for initializer in list(graph.initializer):
        values = numpy_helper.to_array(initializer)
        if values.size < MIN_SHARED_SIZE:
            continue
        share_tensor = _share_filter if values.dtype == np.int8 else _share_floats
        if name := share_tensor(graph, initializer.name, values, stored):
            names.add(name)
            graph.initializer.remove(initializer)
    return sorted(names)


def _share_filter(
    graph: onnx.GraphProto, initializer_name: str, values: NDArray[Any], stored: Arrays
) -> str | None:
    """Replace the filter that was quantized to `values` in `stored`, and return its name.

    Batch normalization was folded into `values`, which only rescales each output channel. A
    least-squares scale for each channel therefore restores the original filter.
    """
    levels = values.astype(np.float64)
    axes = tuple(range(1, values.ndim))
    energy = np.maximum(np.square(levels).sum(axes, keepdims=True), 1)
    for name, original in stored.items():
        if original.shape != values.shape:
            continue
        if original.dtype == np.int8:
            # Another graph has the same layer.
            if np.array_equal(original, values):
                return _rename_input(graph, initializer_name, name)
            continue
        target = original.astype(np.float64)
        scale = (target * levels).sum(axes, keepdims=True) / energy
        error = np.square(target - scale * levels).sum()
        if error < MAX_QUANTIZATION_ERROR * np.square(target).sum():
            stored |= {name: values, name + SCALE_SUFFIX: scale.astype(np.float32)}
            return _rename_input(graph, initializer_name, name)
    return None


def _rename_input(graph: onnx.GraphProto, old_name: str, new_name: str) -> str:
    for node in graph.node:
        node.input[:] = [new_name if name == old_name else name for name in node.input]
    return new_name


def _share_floats(
    graph: onnx.GraphProto, initializer_name: str, values: NDArray[Any], stored: Arrays
) -> str | None:
    """Derive the initializer from an equal or transposed tensor, and return that one's name.

    ONNX Runtime folds the added nodes when it loads the graph.
    """
    for name, original in stored.items():
        if original.dtype != np.float16 or values.dtype != np.float32:
            continue
        if np.array_equal(original, values):
            nodes = [helper.make_node("Cast", [name], [initializer_name], to=TensorProto.FLOAT)]
        elif np.array_equal(original.T, values):
            cast_name = f"{initializer_name}_transposed"
            nodes = [
                helper.make_node("Cast", [name], [cast_name], to=TensorProto.FLOAT),
                helper.make_node("Transpose", [cast_name], [initializer_name]),
            ]
        else:
            continue
        for node in reversed(nodes):
            graph.node.insert(0, node)
        return name
    return None
