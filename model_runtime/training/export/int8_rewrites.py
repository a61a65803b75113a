"""Replaces the slow operators of a quantized graph with equivalent ones on 8-bit integers.

The new operators work on arrays with their channels last, as ONNX Runtime's int8 convolutions do,
so that it removes the transposes around them when it loads the graph.
"""

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from model_runtime.core.tiles import TILE_SIZE
from model_runtime.networks.encoder import PIXEL_MEAN, PIXEL_STD

PIXEL_BLOCKS = "pixel_blocks"
"""The name of the normalised image's 2 x 2 pixel blocks, (N, 12, size / 2, size / 2)."""
TO_CHANNELS_LAST = (0, 2, 3, 1)
TO_CHANNELS_FIRST = (0, 3, 1, 2)
RESIZE_PERIOD = 32
"""The bilinear weights of a reduction to a multiple of 16 pixels repeat after this many pixels."""


class _Replacement:
    """Builds the nodes that take over the output of `node`."""

    def __init__(self, graph: onnx.GraphProto, node: onnx.NodeProto) -> None:
        self._graph = graph
        self._node = node
        self._nodes: list[onnx.NodeProto] = []

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node whose `inputs` are tensor names or constants, and return its output."""
        output = f"{self._node.output[0]}_{len(self._nodes)}"
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}_input_{index}")
            if not isinstance(value, str):
                constant = numpy_helper.from_array(np.asarray(value), names[-1])
                self._graph.initializer.append(constant)
        self._nodes.append(helper.make_node(op_type, names, [output], output, **attributes))
        return output

    def apply(self) -> None:
        """Replace the node with the added ones, and remove whatever only it needed."""
        self._nodes[-1].output[0] = self._node.output[0]
        index = list(self._graph.node).index(self._node)
        del self._graph.node[index]
        for node in reversed(self._nodes):
            self._graph.node.insert(index, node)
        _remove_unused_values(self._graph)


def rewrite_preprocessing(graph: onnx.GraphProto, input_size: int) -> None:
    """Resample and normalise the graph's one uint8 image in integers, as `ImageEncoder` does.

    A matrix product resamples the rows. A convolution then resamples the columns, normalises, and
    arranges `PIXEL_BLOCKS`. The graph is left as it is if it has no such tensor, or if
    `input_size` is not a multiple of 16 up to the tile's size.
    """
    quantize = next((node for node in graph.node if node.input[0] == PIXEL_BLOCKS), None)
    if quantize is None or input_size > TILE_SIZE or input_size % 16:
        return
    weights, weight_scale = _compute_resize_weights(input_size * RESIZE_PERIOD // TILE_SIZE)
    unit = (np.float32(1), np.uint8(0))
    nodes = _Replacement(graph, quantize)
    image = nodes.add_node("Reshape", graph.input[0].name, [-1, RESIZE_PERIOD, 3 * TILE_SIZE])
    row_weights = (weights.astype(np.uint8), np.float32(weight_scale), np.uint8(0))
    image = nodes.add_node("QLinearMatMul", *row_weights, image, *unit, *unit)
    shape = [-1, input_size, TILE_SIZE // RESIZE_PERIOD, 3 * RESIZE_PERIOD]
    image = nodes.add_node("Reshape", image, shape)
    image = nodes.add_node("Transpose", image, perm=TO_CHANNELS_FIRST)

    # Output channels: block b, row offset y, column offset x, colour c. Input: pixel p, colour d.
    block_weights = weights.reshape(-1, 2, RESIZE_PERIOD)
    filters = np.einsum("bxp,cd,yk->byxcpdk", block_weights, np.eye(3), np.eye(2))
    filters = filters.reshape(-1, 3 * RESIZE_PERIOD, 2, 1).astype(np.int8)
    scales = np.resize(weight_scale / np.array(PIXEL_STD), len(filters)).astype(np.float32)
    biases = np.resize(-np.array(PIXEL_MEAN) / weight_scale, len(filters)).round().astype(np.int32)
    column_weights = (filters, scales, np.zeros(len(filters), np.int8))
    image = nodes.add_node(
        "QLinearConv", image, *unit, *column_weights, *quantize.input[1:], biases, strides=[2, 1]
    )
    image = nodes.add_node("Transpose", image, perm=TO_CHANNELS_LAST)
    image = nodes.add_node("Reshape", image, [0, 0, -1, 12])
    nodes.add_node("Transpose", image, perm=TO_CHANNELS_FIRST)
    nodes.apply()


def rewrite_nearest_upsampling(graph: onnx.GraphProto) -> None:
    """Replace each quantized doubling of height and width with copies of whole pixels and rows."""
    shapes = {
        value.name: [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
        for value in graph.value_info
    }
    constants = {tensor.name: tensor for tensor in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    replacements = []
    for quantize in (node for node in graph.node if node.op_type == "QuantizeLinear"):
        resize = producers.get(quantize.input[0])
        if resize is None or resize.op_type != "Resize":
            continue
        dequantize = producers[resize.input[0]]
        scales = constants.get(resize.input[2])
        if (
            helper.get_node_attr_value(resize, "mode") == b"nearest"
            and dequantize.input[1:] == quantize.input[1:]
            and scales is not None
            and numpy_helper.to_array(scales).tolist() == [1, 1, 2, 2]
        ):
            replacements.append((quantize, dequantize.input[0], shapes[resize.output[0]][2:]))
    for quantize, source, (height, width) in replacements:
        nodes = _Replacement(graph, quantize)
        features = nodes.add_node("Transpose", source, perm=TO_CHANNELS_LAST)
        features = nodes.add_node("Gather", features, np.arange(width) // 2, axis=2)
        features = nodes.add_node("Gather", features, np.arange(height) // 2, axis=1)
        nodes.add_node("Transpose", features, perm=TO_CHANNELS_FIRST)
        nodes.apply()


def _compute_resize_weights(output_count: int) -> tuple[NDArray[np.float64], float]:
    """Return whole bilinear weights (`output_count`, `RESIZE_PERIOD`), and their scale."""
    centres = (np.arange(output_count) + 0.5) * RESIZE_PERIOD / output_count - 0.5
    weights = np.maximum(1 - np.abs(centres[:, None] - np.arange(RESIZE_PERIOD)), 0)
    scale = math.gcd(output_count, RESIZE_PERIOD) / (2 * output_count)
    return (weights / scale).round(), scale


def _remove_unused_values(graph: onnx.GraphProto) -> None:
    used_names = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if used_names.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used_names.update(graph.node[index].input)
    for values in (graph.initializer, graph.value_info):
        for index in reversed(range(len(values))):
            if values[index].name not in used_names:
                del values[index]
