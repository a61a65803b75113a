from dataclasses import replace

import pytest

pytest.importorskip("torch")

import torch

from model_runtime.core.errors import CorruptModelError
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.networks.backbone import create_backbone
from model_runtime.networks.config import NetworkConfig
from model_runtime.networks.factory import build_network, get_default_classes, load_network
from model_runtime.networks.himec import Language, LanguageWithPhraseDecoder

CONFIG = NetworkConfig("resnet18", 64, [8, 8, 16], 3, 16, 2, 2, max_words=8, dropout=0.0)
CAPTION_ONLY_CONFIG = replace(CONFIG, stream_widths=[16], grounded=False)
VOCABULARY_SIZE = 20
ATTRIBUTE_COUNT = 5


@pytest.fixture
def decoders():
    torch.manual_seed(0)
    return LanguageWithPhraseDecoder(CONFIG, Language(CONFIG, VOCABULARY_SIZE, ATTRIBUTE_COUNT))


def draw_language_inputs():
    return torch.randn(2, 16, 4, 4), torch.rand(2, ATTRIBUTE_COUNT)


def draw_image_pair():
    return torch.randint(256, (2, 1, 256, 256, 3), dtype=torch.uint8)


@pytest.mark.parametrize(("name", "expected"), [("resnet18", 11_176_512), ("resnet50", 23_508_032)])
def test_create_backbone_has_the_published_parameter_count(name, expected):
    parameters = create_backbone(name, stage_count=4).parameters()
    assert sum(parameter.numel() for parameter in parameters) == expected


def test_build_network_accepts_another_timm_family():
    config = replace(CONFIG, backbone="convnext_atto")
    network = build_network(config, VOCABULARY_SIZE, get_default_classes(config)).eval()
    _, mask_logits, features = network.vision(*draw_image_pair())
    assert mask_logits.shape == (1, len(network.classes.masks), 256, 256)
    assert features.shape == (1, 16, 4, 4)


@pytest.mark.parametrize("name", ["resnet19", "hf-hub:timm/resnet18.a1_in1k"])
def test_network_config_rejects_a_backbone_that_is_not_built_into_timm(name):
    with pytest.raises(ValueError, match="backbone"):
        replace(CONFIG, backbone=name)


@pytest.mark.parametrize("network_changes", [{"width": "wide"}, {"queries": 3}])
def test_load_network_rejects_a_manifest_that_does_not_match_the_weights(network_changes):
    model = ModelDirectory()
    model.manifest = replace(model.manifest, network=model.manifest.network | network_changes)
    with pytest.raises(CorruptModelError):
        load_network(model)


def test_decoder_with_cache_matches_teacher_forcing(decoders):
    memory = decoders.language(*draw_language_inputs())
    decoder = decoders.language.scene_decoder
    words = torch.randint(VOCABULARY_SIZE, (2, 6))
    cache = memory[:, :, :0]
    expected, _ = decoder(words, memory, cache)
    for position in range(6):
        logits, cache = decoder(words[:, [position]], memory, cache)
        assert torch.allclose(logits[:, 0], expected[:, position], atol=1e-5)


def test_conditioning_slot_is_zero_by_default(decoders):
    memory = decoders.language(*draw_language_inputs())
    expected = decoders.language.scene_decoder.build_decoder_memory(torch.zeros(2, 1, 16))
    assert memory.shape[2] == CONFIG.queries + 1
    assert torch.allclose(memory[:, :, -1:], expected)


def test_caption_loss_does_not_reach_the_phrase_decoder(decoders):
    words = torch.randint(VOCABULARY_SIZE, (2, 5))
    caption_logits, _ = decoders(*draw_language_inputs(), words, words)
    caption_logits.sum().backward()
    assert all(parameter.grad is None for parameter in decoders.phrase_decoder.parameters())


def test_phrase_loss_trains_the_queries(decoders):
    words = torch.randint(VOCABULARY_SIZE, (2, 5))
    _, phrase_logits = decoders(*draw_language_inputs(), words, words)
    phrase_logits.sum().backward()
    assert decoders.language.query_encoder.queries.grad.abs().sum() > 0


@pytest.mark.parametrize(
    "config", [CONFIG, CAPTION_ONLY_CONFIG, replace(CAPTION_ONLY_CONFIG, slot="learned")]
)
def test_scene_decoder_depends_on_a_sample_only_through_its_change_queries(config):
    network = build_network(config, VOCABULARY_SIZE, get_default_classes(config)).eval()
    decoders = LanguageWithPhraseDecoder(config, network.language)
    words = torch.randint(VOCABULARY_SIZE, (1, 5))

    def compute_logits(seed):
        """Return the training logits and the inference logits of a random sample."""
        torch.manual_seed(seed)
        features = network.vision(*draw_image_pair())[-1]
        attributes = torch.rand(1, network.attribute_count) if network.attribute_count else None
        phrase = torch.randint(VOCABULARY_SIZE, (1, 3))
        training_logits, _ = decoders(features, attributes, words, phrase)
        memory = network.language(features, attributes)
        inference_logits, _ = network.language.scene_decoder(words, memory, memory[:, :, :0])
        return torch.cat([training_logits, inference_logits])

    assert not torch.equal(compute_logits(1), compute_logits(2))
    fixed_queries = torch.randn(1, config.queries, config.width)
    network.language.query_encoder.register_forward_hook(lambda *_: fixed_queries)
    assert torch.equal(compute_logits(1), compute_logits(2))
    assert torch.equal(*compute_logits(1))


@pytest.mark.parametrize(("slot", "uses_reference"), [("mismatched", True), ("matched", False)])
def test_only_the_mismatched_cascade_conditions_on_the_reference_phrase(slot, uses_reference):
    torch.manual_seed(0)
    config = replace(CAPTION_ONLY_CONFIG, slot=slot)
    decoders = LanguageWithPhraseDecoder(config, Language(config, VOCABULARY_SIZE))
    features = torch.randn(1, 16, 4, 4)
    caption = torch.tensor([[0, 5]])
    first_logits, _ = decoders(features, None, caption, torch.tensor([[0, 7]]))
    second_logits, _ = decoders(features, None, caption, torch.tensor([[0, 8]]))
    assert torch.equal(first_logits, second_logits) != uses_reference
    first_logits.sum().backward()
    assert decoders.phrase_decoder.words.weight.grad.abs().sum() > 0
