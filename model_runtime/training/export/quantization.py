"""Quantizes the vision graph to int8, in a form that ONNX Runtime runs fast."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from model_runtime.core.tiles import Pixels
from model_runtime.training.export.int8_rewrites import PIXEL_BLOCKS, rewrite_nearest_upsampling

QUANTIZED_OPERATORS = ["Conv", "Relu", "Add", "MaxPool", "Concat", "Resize", "Split"]
RESNET_STEM = {"strides": [2, 2], "pads": [3, 3, 3, 3]}
RESNET_STEM_SHAPE = (3, 7, 7)


class _CalibrationReader(CalibrationDataReader):
    def __init__(self, inputs: Sequence[Mapping[str, Pixels]]) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> Mapping[str, Pixels] | None:
        return next(self._inputs, None)


def quantize_graph(
    model: onnx.ModelProto, calibration_inputs: Sequence[Mapping[str, Pixels]]
) -> onnx.ModelProto:
    """Return `model` in int8, with the activation ranges of `calibration_inputs`."""
    rewrite_resnet_stem(model.graph)
    with tempfile.TemporaryDirectory() as temporary_directory:
        float_path = Path(temporary_directory, "float.onnx")
        int8_path = Path(temporary_directory, "int8.onnx")
        onnx.save(model, float_path)
        quantize_static(
            float_path,
            int8_path,
            _CalibrationReader(calibration_inputs),
            op_types_to_quantize=QUANTIZED_OPERATORS,
            nodes_to_exclude=_list_head_nodes(model.graph),
            per_channel=True,
            # CPUs without VNNI overflow on full-range 8-bit weights.
            reduce_range=True,
            activation_type=QuantType.QUInt8,
        )
        quantized = onnx.load(int8_path)
    rewrite_nearest_upsampling(quantized.graph)
    return quantized


def rewrite_resnet_stem(graph: onnx.GraphProto) -> None:
    """Replace a ResNet's first convolution by an equal one on the image's 2 x 2 pixel blocks.

    ONNX Runtime's fast int8 kernel needs a multiple of four input channels. With three, this one
    convolution takes over a quarter of the graph's time. Other backbones are left as they are.
    """
    index, node = next(entry for entry in enumerate(graph.node) if entry[1].op_type == "Conv")
    initializer = next(tensor for tensor in graph.initializer if tensor.name == node.input[1])
    attributes = {field.name: helper.get_attribute_value(field) for field in node.attribute}
    filters = numpy_helper.to_array(initializer)
    if filters.shape[1:] != RESNET_STEM_SHAPE or (attributes | RESNET_STEM) != attributes:
        return
    padded = np.pad(filters, ((0, 0), (0, 0), (1, 0), (1, 0)))
    # SpaceToDepth orders its channels by row offset, column offset and colour.
    blocks = padded.reshape(-1, 3, 4, 2, 4, 2).transpose(0, 3, 5, 1, 2, 4).reshape(-1, 12, 4, 4)
    initializer.CopyFrom(numpy_helper.from_array(blocks, initializer.name))
    for value in [value for value in graph.value_info if value.name == initializer.name]:
        graph.value_info.remove(value)
    rearrange = helper.make_node("SpaceToDepth", node.input[:1], [PIXEL_BLOCKS], blocksize=2)
    inputs = [*rearrange.output, *node.input[1:]]
    node.CopyFrom(helper.make_node("Conv", inputs, node.output, node.name, pads=[2, 2, 1, 1]))
    graph.node.insert(index, rearrange)


def _list_head_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the nodes that feed no convolution, and so gain nothing from int8.

    They compute statistics whose range, such as that of a pixel count, 8 bits cannot resolve.
    """
    convolution_inputs: set[str] = set()
    names = []
    for node in reversed(graph.node):
        if node.op_type == "Conv" or not convolution_inputs.isdisjoint(node.output):
            convolution_inputs.update(node.input)
        elif node.op_type != "Relu":
            names.append(node.name)
    return names
