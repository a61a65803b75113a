import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from model_runtime.core.batches import TileBatch
from model_runtime.core.errors import CorruptModelError, DeviceMemoryError, InvalidOptionError
from model_runtime.core.model_directory import ENCODE_GRAPH, ModelDirectory
from model_runtime.engines import torch_engine
from model_runtime.engines.factory import load_engine
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.engines.static_runner import StaticRunner
from model_runtime.engines.torch_engine import TorchEngine
from model_runtime.engines.vision_outputs import VisionRequest
from model_runtime.predictors.registry import create_predictor
from tests.support.tiles import cut_into_tiles

pytestmark = pytest.mark.slow

FULL_REQUEST = VisionRequest(date_pairs=((0, 1),))


@pytest.fixture(scope="module")
def model():
    return ModelDirectory()


@pytest.fixture(scope="module")
def tiles(pixels):
    return cut_into_tiles(*pixels)


@pytest.fixture
def engine(model):
    return TorchEngine.from_model(model, "cpu")


def select_inputs(tiles, rows):
    return {"image": tiles.get_date(1)[rows]}


def limit_vision_rows(engine, max_rows):
    """Make larger batches run out of memory, and return the list of their sizes."""
    failed_sizes = []

    def check_size(_module, arguments):
        if len(arguments[0]) > max_rows:
            failed_sizes.append(len(arguments[0]))
            raise torch.OutOfMemoryError

    engine.network.vision.encoder.register_forward_pre_hook(check_size)
    return failed_sizes


def test_onnx_and_torch_engines_give_the_same_predictions(model, engine, tiles):
    quantized = create_predictor(model.manifest, OnnxEngine(model)).predict(tiles).columns
    expected = create_predictor(model.manifest, engine).predict(tiles).columns
    assert quantized["p_change"] == pytest.approx(expected["p_change"], abs=0.1)
    assert quantized["appeared"] == expected["appeared"]
    assert quantized["removed"] == expected["removed"]
    assert quantized["caption"][1] == expected["caption"][1]
    assert quantized["caption"][3] == expected["caption"][3]


def test_onnx_and_torch_engines_give_outputs_of_the_same_shapes_and_types(model, engine, tiles):
    def describe_outputs(instance):
        (vision,) = instance.run_vision(tiles.pixels[:1], FULL_REQUEST)
        arrays = [vision.pairs[0].embedding, *vision.pairs[0].details, *vision.dates[1]]
        return [(array.shape, array.dtype) for array in arrays]

    assert describe_outputs(OnnxEngine(model)) == describe_outputs(engine)


def test_torch_engine_in_half_precision_matches_full_precision(model, engine, tiles):
    half, expected = (
        instance.run_vision(tiles.pixels[1:2], FULL_REQUEST)[0].pairs[0].details
        for instance in (TorchEngine.from_model(model, "cpu", half=True), engine)
    )
    np.testing.assert_allclose(half.tags, expected.tags, atol=0.05)
    assert ((half.masks > 0) == (expected.masks > 0)).mean() > 0.9995


def test_static_torch_engine_gives_the_same_predictions(model, engine, tiles):
    static_engine = TorchEngine(engine.network, "cpu", static=True)
    static_engine.batch_size = 3
    batch = TileBatch.from_dates(*tiles.pixels[:4].swapaxes(0, 1))
    columns = create_predictor(model.manifest, static_engine).predict(batch).columns
    expected = create_predictor(model.manifest, engine).predict(batch).columns
    assert columns["p_change"] == pytest.approx(expected["p_change"], abs=1e-3)
    assert columns["caption"] == expected["caption"]


def test_static_runner_pads_every_batch_and_returns_new_tensors():
    runner = StaticRunner(lambda rows: [rows.add_(len(rows))], [torch.zeros(1, 2)], row_count=5)
    (first,) = runner(torch.ones(3, 2))
    runner(torch.zeros(1, 2))
    assert first.tolist() == [[6, 6]] * 3


def test_torch_engine_splits_a_batch_that_exceeds_memory(engine, tiles):
    inputs = select_inputs(tiles, slice(5))
    expected = engine.run_graph(ENCODE_GRAPH, inputs)
    failed_sizes = limit_vision_rows(engine, 2)
    for _ in range(2):
        outputs = engine.run_graph(ENCODE_GRAPH, inputs)
        torch.testing.assert_close(outputs, expected, atol=1e-3, rtol=0)
    # The second call starts from the limit that the first one found.
    assert failed_sizes == [5, 3]


def test_torch_engine_raises_if_one_row_exceeds_memory(engine, tiles):
    limit_vision_rows(engine, 0)
    with pytest.raises(DeviceMemoryError):
        engine.run_graph(ENCODE_GRAPH, select_inputs(tiles, slice(2)))


def test_torch_engine_holds_the_device_lock_in_every_layer(model, engine, pixels):
    lock_states = set()
    for module in engine.network.modules():
        module.register_forward_pre_hook(
            lambda *_: lock_states.add(torch_engine._DEVICE_LOCK.locked())
        )
    changed_tile = cut_into_tiles(*(image[:256, 256:512] for image in pixels))
    assert create_predictor(model.manifest, engine).predict(changed_tile).columns["changed"][0]
    assert lock_states == {True}


def test_torch_engines_never_overlap_across_threads(model, engine, tiles):
    active_calls, overlap_counts = [], []

    def record_start(*_):
        active_calls.append(None)
        # Releases the GIL, so that a thread without the lock would start meanwhile.
        time.sleep(0.05)

    def record_end(*_):
        active_calls.pop()
        overlap_counts.append(len(active_calls))

    engines = [engine, TorchEngine.from_model(model, "cpu")]
    for instance in engines:
        instance.network.vision.encoder.register_forward_pre_hook(record_start)
        instance.network.vision.encoder.register_forward_hook(record_end)
    inputs = select_inputs(tiles, slice(1))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda instance: instance.run_graph(ENCODE_GRAPH, inputs), engines * 2))
    assert overlap_counts == [0, 0, 0, 0]


def test_onnx_engine_rejects_a_graph_that_the_manifest_does_not_list(tiles):
    model = ModelDirectory()
    model.manifest = replace(model.manifest, sha256={})
    with pytest.raises(CorruptModelError, match=ENCODE_GRAPH):
        OnnxEngine(model).run_graph(ENCODE_GRAPH, select_inputs(tiles, slice(1)))


def test_load_engine_rejects_an_unknown_device(model):
    with pytest.raises(InvalidOptionError, match="tpu"):
        load_engine(model, "tpu")
