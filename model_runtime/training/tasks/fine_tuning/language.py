"""Vocabulary extension and replay, for fine-tuning the language network without forgetting."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from model_runtime.core.tiles import Floats
from model_runtime.engines.torch_engine import TorchEngine
from model_runtime.networks.decoder import Decoder
from model_runtime.networks.himec import Himec
from model_runtime.predictors.decoding import build_decoder_memory, decode_greedy
from model_runtime.text.attribute_sampling import sample_attributes
from model_runtime.text.constraints import get_banned_tokens
from model_runtime.text.rewriting import align_caption
from model_runtime.text.tokenizer import Tokenizer
from model_runtime.training.data.caption_dataset import CaptionSample, EncodedPair

RANDOM_REPLAY_COUNT = 1500
REPLAYS_PER_REVIEWED_SAMPLE = 4
# Of a reviewed caption with new words, of any reviewed caption, and of a replayed caption.
SOURCE_PROBABILITIES = (0.1, 0.25, 0.65)


def extend_vocabulary(decoder: Decoder, tokenizer: Tokenizer, captions: Sequence[str]) -> Tokenizer:
    """Add the new words of `captions` to `decoder` in place, with a low initial probability.

    Returns:
        A tokenizer in which the existing words keep their IDs.
    """
    new_words = sorted(set(" ".join(captions).split()) - set(tokenizer.words))
    embeddings = decoder.words.weight
    shape = len(new_words), embeddings.shape[1]
    new_embeddings = embeddings.std() * torch.randn(shape, device=embeddings.device)
    decoder.words = nn.Embedding.from_pretrained(
        torch.cat([embeddings, new_embeddings]), freeze=False
    )
    head = decoder.classify
    head.weight = nn.Parameter(torch.cat([head.weight, head.weight.mean(0).expand(shape)]))
    head.bias = nn.Parameter(torch.cat([head.bias, head.bias.min().expand(len(new_words))]))
    head.out_features += len(new_words)
    return Tokenizer([*tokenizer.words, *new_words])


class ReplayCaptionSampler:
    """Mixes reviewed captions with captions that the base model generates.

    Args:
        network: The base model, before its vocabulary is extended.
        tokenizer: The base model's tokenizer.
        reviewed_pairs: The changed pairs, with their reviewed captions.
        replay_features: The features (N, C, h, w) of pairs without a reviewed change caption.
        max_words: A caption must have fewer words than this.

    Attributes:
        reviewed_samples: The reviewed captions that agree with attributes the model can predict.
        unused_caption_count: The number of other reviewed captions.
    """

    def __init__(
        self,
        network: Himec,
        tokenizer: Tokenizer,
        reviewed_pairs: list[EncodedPair],
        replay_features: Floats,
        max_words: int,
    ) -> None:
        self.reviewed_samples: list[CaptionSample] = []
        self.unused_caption_count = 0
        for pair in reviewed_pairs:
            # Quantization can flip `is_count_exact`, so each caption is learnt with both values.
            variants = [replace(pair.attributes, is_count_exact=flag) for flag in (False, True)]
            for caption in pair.captions:
                alignments = (
                    align_caption(caption, variant, network.classes) for variant in variants
                )
                samples = [
                    CaptionSample(pair.features, *aligned)
                    for aligned in alignments
                    if aligned and len(aligned[1].split()) < max_words
                ]
                self.reviewed_samples += samples
                self.unused_caption_count += not samples
        known_words = set(tokenizer.words)
        self._new_word_samples = [
            sample
            for sample in self.reviewed_samples
            if not known_words.issuperset(sample.caption.split())
        ]

        rng = np.random.default_rng(0)
        attributes = [sample_attributes(rng, network.classes) for _ in range(RANDOM_REPLAY_COUNT)]
        # With other features, the reviewed attributes keep the base model's caption.
        reviewed_attributes = [sample.attributes for sample in self.reviewed_samples]
        attributes += reviewed_attributes * REPLAYS_PER_REVIEWED_SAMPLE
        features = replay_features[rng.integers(len(replay_features), size=len(attributes))]
        engine = TorchEngine(network, network.vision.encoder.mean.device.type)
        vectors = np.stack([row.to_vector(network.classes) for row in attributes])
        memory = build_decoder_memory(engine, features, vectors)
        banned_words = [get_banned_tokens(row, network.classes) for row in attributes]
        captions = decode_greedy(engine, memory, banned_words, tokenizer, max_words)
        self._replay_samples = list(map(CaptionSample, features, attributes, captions))

    def draw_sample(self, rng: Generator) -> CaptionSample:
        """Return a sample from a source chosen by `SOURCE_PROBABILITIES`."""
        sources = (self._new_word_samples, self.reviewed_samples, self._replay_samples)
        samples = sources[rng.choice(len(sources), p=SOURCE_PROBABILITIES)] or self._replay_samples
        return samples[rng.integers(len(samples))]
