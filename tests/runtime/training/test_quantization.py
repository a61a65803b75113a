import numpy as np
import pytest

pytest.importorskip("onnx")

import onnxruntime
import torch
from onnx import numpy_helper, parser

from model_runtime.networks.encoder import PIXEL_MEAN, PIXEL_STD
from model_runtime.training.export.int8_rewrites import rewrite_preprocessing
from model_runtime.training.export.quantization import quantize_graph, rewrite_resnet_stem

GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
counter (float[1, 3, 64, 64] image) => (float[1, 8, 32, 32] logits, float log_count) {
    [stem] logits = Conv <strides = [2, 2], pads = [3, 3, 3, 3]> (image, filters)
    [magnitude] magnitudes = Abs (logits)
    [total] count = ReduceSum <keepdims = 0> (magnitudes)
    [smooth] smoothed = Add (count, smoothing)
    [log] log_count = Log (smoothed)
}
"""
PREPROCESSING_GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
blocks (uint8[2, 256, 256, 3] image) => (float[2, 12, H, W] normalised)
<float scale = {0.02}, uint8 zero = {114}> {
    pixel_blocks = Cast <to = 1> (image)
    levels = QuantizeLinear (pixel_blocks, scale, zero)
    normalised = DequantizeLinear (levels, scale, zero)
}
"""
UPSAMPLING_GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
upsample (float[1, 3, 64, 64] image) => (float[1, 8, 64, 64] output)
<float[4] scales = {1, 1, 2, 2}> {
    [stem] coarse = Conv <strides = [2, 2], pads = [3, 3, 3, 3]> (image, filters)
    [resize] fine = Resize <mode = "nearest"> (coarse, , scales)
    [last] output = Conv (fine, identity)
}
"""
IMAGE = np.random.default_rng(0).random((1, 3, 64, 64), np.float32)


@pytest.fixture
def model():
    model = parser.parse_model(GRAPH)
    filters = np.random.default_rng(1).standard_normal((8, 3, 7, 7), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(filters, "filters"))
    model.graph.initializer.append(numpy_helper.from_array(np.array(0.1, "f4"), "smoothing"))
    return model


def run_model(model, image):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": image})


def test_rewrite_resnet_stem_keeps_the_output(model):
    expected = run_model(model, IMAGE)[0]
    rewrite_resnet_stem(model.graph)
    assert model.graph.node[0].op_type == "SpaceToDepth"
    np.testing.assert_allclose(run_model(model, IMAGE)[0], expected, atol=1e-4)


def test_quantize_graph_keeps_a_small_statistic_finite(model):
    quantized = quantize_graph(model, [{"image": IMAGE}])
    assert run_model(quantized, np.zeros_like(IMAGE))[1] == pytest.approx(np.log(0.1))


@pytest.mark.parametrize("size", [64, 192, 224, 256])
def test_rewrite_preprocessing_matches_float_resampling_within_rounding(size):
    image = np.random.default_rng(0).integers(256, size=(2, 256, 256, 3), dtype=np.uint8)
    normalised = torch.tensor((image - PIXEL_MEAN) / PIXEL_STD).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(normalised, size=size, mode="bilinear").numpy()
    blocks = [resized[:, :, row::2, column::2] for row in range(2) for column in range(2)]
    model = parser.parse_model(PREPROCESSING_GRAPH)
    rewrite_preprocessing(model.graph, size)
    np.testing.assert_allclose(run_model(model, image)[0], np.hstack(blocks), atol=0.025)


def test_quantize_graph_replaces_nearest_upsampling_with_an_equal_copy(model):
    upsampler = parser.parse_model(UPSAMPLING_GRAPH)
    identity = numpy_helper.from_array(np.eye(8, dtype="f4")[..., None, None], "identity")
    upsampler.graph.initializer.extend([model.graph.initializer[0], identity])
    expected = run_model(upsampler, IMAGE)[0]
    quantized = quantize_graph(upsampler, [{"image": IMAGE}])
    assert "Resize" not in {node.op_type for node in quantized.graph.node}
    np.testing.assert_allclose(run_model(quantized, IMAGE)[0], expected, atol=0.7)
