"""Exports a network's ONNX graphs, with the vision graphs quantized to int8."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
import torch
from torch import Tensor
from torch.export import Dim

from model_runtime.core.model_directory import (
    COMPARE_GRAPH,
    ENCODE_GRAPH,
    GATE_GRAPH,
    MEMORY_GRAPH,
    SEGMENT_GRAPH,
    STEP_GRAPH,
    VISION_GRAPH,
)
from model_runtime.core.tiles import Pixels
from model_runtime.engines.cascade import Arrays, get_fusion_inputs
from model_runtime.networks.base import Graph
from model_runtime.networks.factory import Network
from model_runtime.training.export.int8_rewrites import rewrite_preprocessing
from model_runtime.training.export.quantization import quantize_graph

# Versions that every supported ONNX Runtime can load.
OPSET = 18
IR_VERSION = 8
# torch.export specializes a dimension whose example size is 0 or 1.
EXAMPLE_BATCH_SIZE = 3
EXAMPLE_CACHE_LENGTH = 2

VisionInputs = dict[str, Pixels]
"""One image (1, H, W, 3) for each argument of the vision network, in their order."""


def export_graphs(
    network: Network, calibration_inputs: Sequence[VisionInputs]
) -> dict[str, onnx.ModelProto]:
    """Return the graphs of `network.get_graphs` by file name.

    Args:
        network: On the CPU, in float32 and in evaluation mode.
        calibration_inputs: Typical inputs, which set the vision graphs' activation ranges.
    """
    graphs = network.get_graphs()
    if VISION_GRAPH in graphs:
        samples: dict[str, Sequence[Arrays]] = {VISION_GRAPH: calibration_inputs}
    else:
        samples = _compute_cascade_inputs(graphs[ENCODE_GRAPH], calibration_inputs)
    models = {
        name: _export_quantized_graph(graph, samples[name], has_dynamic_batch=name == ENCODE_GRAPH)
        for name, graph in graphs.items()
        if name in samples
    }
    if ENCODE_GRAPH in models:
        rewrite_preprocessing(models[ENCODE_GRAPH].graph, network.vision.encoder.input_size)
    with torch.no_grad():
        features = network.vision(*map(torch.tensor, calibration_inputs[0].values()))[-1]
        memory_inputs = [torch.cat([features] * EXAMPLE_BATCH_SIZE)]
        if network.attribute_count:
            memory_inputs.append(torch.zeros(EXAMPLE_BATCH_SIZE, network.attribute_count))
        memory = network.language(*memory_inputs)
    batch_axis = {0: Dim.DYNAMIC}
    memory_shapes = (batch_axis,) * len(memory_inputs)
    memory_model = _export_graph(graphs[MEMORY_GRAPH], memory_inputs, memory_shapes)

    tokens = torch.zeros(EXAMPLE_BATCH_SIZE, 1, dtype=torch.int64)
    cache = memory[:, :, :EXAMPLE_CACHE_LENGTH].clone()
    step_shapes = (batch_axis, batch_axis, batch_axis | {2: Dim.DYNAMIC})
    step_model = _export_graph(graphs[STEP_GRAPH], [tokens, memory, cache], step_shapes)
    return models | {MEMORY_GRAPH: memory_model, STEP_GRAPH: step_model}


@torch.no_grad()
def _compute_cascade_inputs(
    encode: Graph, pairs: Sequence[VisionInputs]
) -> dict[str, Sequence[Arrays]]:
    """Return typical inputs of each of the cascade's graphs, by file name."""
    images = [{"image": pair[date]} for pair in pairs for date in ("before", "after")]
    encodings = []
    for inputs in images:
        outputs = encode.module(torch.tensor(inputs["image"]))
        arrays = (output.contiguous().numpy() for output in outputs)
        encodings.append(dict(zip(encode.output_names, arrays, strict=True)))
    fusion_inputs = list(map(get_fusion_inputs, encodings[::2], encodings[1::2]))
    return {
        # This graph is the slowest to calibrate, and one date of each pair covers its ranges.
        ENCODE_GRAPH: images[1::2],
        SEGMENT_GRAPH: encodings,
        GATE_GRAPH: fusion_inputs,
        COMPARE_GRAPH: fusion_inputs,
    }


def _export_quantized_graph(
    graph: Graph, samples: Sequence[Arrays], *, has_dynamic_batch: bool
) -> onnx.ModelProto:
    inputs = [{name: sample[name] for name in graph.input_names} for sample in samples]
    examples = list(map(torch.tensor, inputs[0].values()))
    shapes = None
    if has_dynamic_batch:
        examples = [torch.cat([example] * EXAMPLE_BATCH_SIZE) for example in examples]
        shapes = ({0: Dim.DYNAMIC},) * len(examples)
    model = _export_graph(graph, examples, shapes)
    with _suppress_warnings():
        return quantize_graph(model, inputs)


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Suppress the exporter's and the quantizer's warnings, which users cannot act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _export_graph(
    graph: Graph, inputs: Sequence[Tensor], dynamic_shapes: tuple[object, ...] | None
) -> onnx.ModelProto:
    with _suppress_warnings():
        program = torch.onnx.export(
            graph.module,
            tuple(inputs),
            input_names=list(graph.input_names),
            output_names=list(graph.output_names),
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET,
            verbose=False,
        )
    if program is None:
        raise RuntimeError("torch.onnx.export returned no program.")
    model: onnx.ModelProto = program.model_proto
    model.ir_version = IR_VERSION
    # The exporter's metadata holds stack traces, with file paths of the exporting machine.
    proto = model.graph
    for part in (proto, *proto.node, *proto.input, *proto.output, *proto.value_info):
        part.ClearField("metadata_props")
    for initializer in proto.initializer:
        initializer.ClearField("metadata_props")
    return model
