import re
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from model_runtime import Kind
from model_runtime.core.attributes import MANY, NUMBER_WORDS
from model_runtime.core.batches import TileBatch
from model_runtime.core.change_classes import CHANGE_CLASSES
from model_runtime.core.class_schema import ClassSchema, MaskClass
from model_runtime.core.errors import CorruptModelError, InvalidOptionError
from model_runtime.core.model_directory import MEMORY_GRAPH, ModelDirectory
from model_runtime.core.tokens import NO_CHANGE_TOKEN, SPECIAL_TOKENS
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.engines.torch_engine import TorchEngine
from model_runtime.engines.vision_outputs import VisionRequest
from model_runtime.networks.config import NetworkConfig
from model_runtime.networks.factory import build_network
from model_runtime.predictors.change import UNCHANGED_CAPTION
from model_runtime.predictors.decoding import build_decoder_memory, decode_greedy
from model_runtime.predictors.registry import create_predictor
from model_runtime.text.attribute_sampling import sample_attributes
from model_runtime.text.constraints import get_banned_tokens
from model_runtime.text.parser import parse_building_count
from model_runtime.text.tokenizer import Tokenizer
from tests.support.tiles import cut_into_tiles

SMALL_CONFIG = NetworkConfig("resnet18", 64, [8, 8, 16], 3, 16, 2, 1, max_words=4, dropout=0.0)


@pytest.fixture(scope="module")
def model():
    return ModelDirectory()


@pytest.fixture(scope="module")
def engine(model):
    return OnnxEngine(model)


@pytest.fixture(scope="module")
def tiles(pixels):
    return cut_into_tiles(*pixels)


@pytest.fixture(scope="module")
def captions(model, engine, tiles):
    """Random attributes, each with the sentence that the bundled model decodes for it."""
    manifest = model.manifest
    rng = np.random.default_rng(123)
    samples = [sample_attributes(rng, manifest.classes) for _ in range(50 * len(tiles))]
    visions = engine.run_vision(tiles.pixels, VisionRequest(date_pairs=((0, 1),)))
    features = np.stack([vision.pairs[0].details.features for vision in visions])
    vectors = np.stack([attributes.to_vector(manifest.classes) for attributes in samples])
    memory = build_decoder_memory(engine, np.tile(features, (50, 1, 1, 1)), vectors)
    banned_words = [get_banned_tokens(attributes, manifest.classes) for attributes in samples]
    tokenizer = Tokenizer(manifest.vocabulary)
    max_words = manifest.network["max_words"]
    sentences = decode_greedy(engine, memory, banned_words, tokenizer, max_words)
    return list(zip(samples, sentences, strict=True))


def create_untrained_predictor(manifest, config, classes):
    """Return a predictor with random weights that calls any two different images changed."""
    torch.manual_seed(0)
    vocabulary = [*SPECIAL_TOKENS, NO_CHANGE_TOKEN, "road"]
    manifest = replace(
        manifest,
        architecture=config.architecture,
        classes=classes,
        network=vars(config),
        vocabulary=vocabulary,
        change_threshold=-100,
    )
    engine = TorchEngine(build_network(config, len(vocabulary), classes), "cpu")
    return create_predictor(manifest, engine)


def cut_changed_and_identical_tiles(pixels):
    before, after = (image[:256, 256:512] for image in pixels)
    return cut_into_tiles(np.vstack([before, before]), np.vstack([after, before]))


def test_predictions_do_not_depend_on_the_batch(model, engine, tiles):
    predictor = create_predictor(model.manifest, engine)
    batch = predictor.predict(tiles)
    for row, dates in enumerate(tiles.pixels[:4]):
        single = predictor.predict(TileBatch.from_dates(*dates[:, None]))
        assert single.get_row(0) == batch.get_row(row)


def test_himec_decodes_only_changed_tiles(model, tiles):
    class CountingEngine(OnnxEngine):
        decoded_count = 0

        def run_graph(self, graph_name, inputs):
            if graph_name == MEMORY_GRAPH:
                self.decoded_count += len(inputs["features"])
            return super().run_graph(graph_name, inputs)

    engine = CountingEngine(model)
    changed_count = sum(create_predictor(model.manifest, engine).predict(tiles).columns["changed"])
    assert 0 < changed_count < len(tiles)
    assert engine.decoded_count == changed_count


@pytest.mark.parametrize("date_index", [0, 1])
def test_himec_segments_nothing_where_one_date_has_no_data(model, engine, pixels, date_index):
    predictor = create_predictor(model.manifest, engine)
    tiles = cut_changed_and_identical_tiles(pixels)
    assert predictor.predict(tiles).masks["appeared"].binary[0].any()
    tiles.valid[0, date_index] = False
    assert not predictor.predict(tiles).masks["appeared"].binary[0].any()


def test_himec_follows_a_manifest_with_an_extra_tag_and_mask_class(model, pixels):
    base = CHANGE_CLASSES
    classes = ClassSchema(
        tags=("flooded", *base.tags),
        attribute_tags=("flooded", *base.attribute_tags),
        masks=(MaskClass("cloud", "#ffffff"), *base.masks),
    )
    predictor = create_untrained_predictor(model.manifest, SMALL_CONFIG, classes)
    predictions = predictor.predict(cut_changed_and_identical_tiles(pixels))
    assert list(predictions.masks) == ["cloud", "appeared", "removed"]
    assert predictions.columns["changed"] == [True, False]


def test_himec_rejects_a_manifest_without_building_masks(model, engine):
    manifest = replace(model.manifest, classes=replace(model.manifest.classes, masks=()))
    with pytest.raises(CorruptModelError):
        create_predictor(manifest, engine)


def test_caption_only_predictor_takes_kind_from_the_caption_and_counts_nothing(model, pixels):
    config = replace(SMALL_CONFIG, stream_widths=[16], grounded=False)
    predictor = create_untrained_predictor(model.manifest, config, ClassSchema())
    predictions = predictor.predict(cut_changed_and_identical_tiles(pixels))
    assert predictions.columns["kind"] == [Kind.ROAD, Kind.NONE]
    assert predictions.columns["caption"][1] == UNCHANGED_CAPTION
    assert predictions.columns["appeared"] == [None, 0]
    assert predictions.masks == {}


@pytest.mark.parametrize("sensitivity", [0.04, 0.96, float("nan")])
def test_change_predictor_rejects_a_sensitivity_out_of_range(model, engine, sensitivity):
    with pytest.raises(InvalidOptionError):
        create_predictor(model.manifest, engine, sensitivity)


def test_decode_greedy_emits_no_banned_word(model, captions):
    for attributes, sentence in captions:
        banned_words = get_banned_tokens(attributes, model.manifest.classes)
        assert banned_words.isdisjoint(sentence.split()), sentence


def test_bundled_decoder_ends_each_sentence_without_repetition(model, captions):
    for _, sentence in captions:
        assert 3 <= len(sentence.split()) < model.manifest.network["max_words"]
        assert not re.search(r"\b(the|a|and|of|with|in|on|at)$", sentence)
        assert not re.search(r"\b(\w+( \w+)*) \1\b", sentence)


def test_bundled_decoder_states_the_building_counts(captions):
    for attributes, sentence in captions:
        removal_clause, appearance_clause = "", sentence
        if attributes.removed:
            assert " removed" in sentence
            removal_clause, _, appearance_clause = sentence.partition(" removed")
        if attributes.appeared:
            assert appearance_clause, sentence
        counts = [(removal_clause, attributes.removed), (appearance_clause, attributes.appeared)]
        for clause, count in counts:
            stated_count = parse_building_count(clause) or 0
            if count <= max(NUMBER_WORDS) and attributes.is_count_exact:
                assert stated_count == count, sentence
            if count < MANY:
                assert stated_count < MANY, sentence


def test_bundled_decoder_states_the_position_of_few_buildings(captions):
    for attributes, sentence in captions:
        if attributes.position and attributes.appeared + attributes.removed <= max(NUMBER_WORDS):
            assert attributes.position in sentence


def test_bundled_decoder_names_a_new_road(captions):
    for attributes, sentence in captions:
        if "road_built" in attributes.tags:
            assert "road" in sentence
