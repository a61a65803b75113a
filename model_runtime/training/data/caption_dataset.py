"""The features, attributes and captions that the language network trains on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import expit
from tqdm import tqdm

from model_runtime.core.attributes import ChangeAttributes
from model_runtime.core.change_classes import SEMANTIC_CLASSES
from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.records import Kind
from model_runtime.core.tiles import Floats
from model_runtime.core.tokens import SPECIAL_TOKENS
from model_runtime.datasets.images import read_image
from model_runtime.datasets.pairs import Pair
from model_runtime.networks.vision import SemanticVision, Vision
from model_runtime.predictors.postprocess import extract_change_attributes
from model_runtime.predictors.semantic_attributes import TileOutputs, measure_change
from model_runtime.text.attribute_sampling import sample_attributes
from model_runtime.text.constraints import get_banned_tokens, has_repeated_verb
from model_runtime.text.grammar import VERBS, build_sentence_patterns, has_sentence_patterns
from model_runtime.text.normalization import split_bare_land
from model_runtime.text.parser import is_consistent, parse_attributes
from model_runtime.text.rewriting import normalize_positions, substitute_attributes
from model_runtime.text.templates import render_template_caption
from model_runtime.text.tokenizer import Tokenizer
from model_runtime.training.data.consensus import ConsensusCaptioner
from model_runtime.training.data.token_batches import find_frequent_words
from model_runtime.training.preset import LanguageRecipe

# Enough random attributes to reach every word of the templates and sentence patterns.
VOCABULARY_ATTRIBUTE_COUNT = 3000
CUDA_BATCH_PAIRS = 32
PERTURBATION_PROBABILITY = 0.6
"""The fraction of samples whose features are perturbed, to stand for imagery of other regions."""
FEATURE_GAIN_SIGMA = 0.7


@dataclass(frozen=True)
class EncodedPair:
    """The vision network's output for one pair.

    Attributes:
        attributes: The predicted change attributes.
        features: The language network's input, (C, h, w).
        captions: The reference captions. A pair with swapped dates has none.
    """

    attributes: ChangeAttributes
    features: Floats
    captions: Sequence[str]


class CaptionSample(NamedTuple):
    """The language network's inputs, with features (C, h, w), and its target."""

    features: Floats
    attributes: ChangeAttributes
    caption: str


@torch.no_grad()
def extract_features(vision: Vision | SemanticVision, pairs: Sequence[Pair]) -> list[EncodedPair]:
    """Run `vision` in evaluation mode.

    Returns:
        Two entries for each pair: the pair itself, followed by the pair with swapped dates.
    """
    device = vision.eval().encoder.mean.device
    batch_size = CUDA_BATCH_PAIRS if device.type == "cuda" else 1
    encoded_pairs = []
    for start in tqdm(range(0, len(pairs), batch_size), "features", mininterval=2, disable=None):
        batch = pairs[start : start + batch_size]
        pixels = np.array([[read_image(pair.before), read_image(pair.after)] for pair in batch])
        dates = torch.from_numpy(pixels).to(device)
        outputs = vision(dates.flatten(0, 1), dates.flip(1).flatten(0, 1))
        arrays = (output.cpu().numpy() for output in outputs)
        logits = dict(zip(vision.output_names, arrays, strict=True))
        caption_groups = [group for pair in batch for group in (pair.captions, ())]
        for row, captions in enumerate(caption_groups):
            attributes = _extract_attributes(logits, row, vision.classes)
            encoded_pairs.append(EncodedPair(attributes, logits["features"][row], captions))
    return encoded_pairs


def _extract_attributes(
    logits: dict[str, Floats], row: int, classes: ClassSchema
) -> ChangeAttributes:
    if classes.covers:
        change = measure_change(TileOutputs.from_batch(logits, row, classes))
        return change.attributes if change else ChangeAttributes()
    probabilities = dict(zip(classes.tags, expit(logits["tags"][row]), strict=True))
    return extract_change_attributes(probabilities, logits["masks"][row])[0]


class CaptionSampler:
    """Draws attributes from images, text-only captions or at random, each with a correct caption.

    Args:
        recipe: Gives the proportions of the sources.
        encoded_pairs: The changed training pairs, from `extract_features`.
        text_only: Groups of captions that have no images.
        max_words: A caption must have fewer words than this.
        classes: The model's classes.

    Attributes:
        tokenizer: Covers the frequent words of the references and every generated word.
    """

    def __init__(
        self,
        recipe: LanguageRecipe,
        encoded_pairs: list[EncodedPair],
        text_only: Sequence[Sequence[str]],
        max_words: int,
        classes: ClassSchema = SEMANTIC_CLASSES,
    ) -> None:
        self._classes = classes
        self._recipe = recipe
        self._encoded_pairs = encoded_pairs
        self._max_words = max_words
        self._text_only = [
            (parse_attributes(list(map(normalize_positions, group))), group) for group in text_only
        ]
        predicted = [(pair.attributes, pair.captions) for pair in encoded_pairs if pair.captions]
        self._consensus = ConsensusCaptioner(predicted, self._text_only, max_words)
        captions = chain.from_iterable(group for _, group in predicted + self._text_only)
        self.tokenizer = _build_tokenizer(list(map(_normalize_reference, captions)), classes)

    def draw_sample(self, rng: Generator) -> CaptionSample:
        """Return a training sample. Attributes without images get a random pair's features."""
        recipe = self._recipe
        pair = self._encoded_pairs[rng.integers(len(self._encoded_pairs))]
        attributes, captions = pair.attributes, pair.captions
        source = rng.random()
        if source < recipe.invented_share:
            attributes, captions = sample_attributes(rng, self._classes), ()
        elif self._text_only and source < recipe.invented_share + recipe.text_only_share:
            attributes, captions = self._text_only[rng.integers(len(self._text_only))]

        features = pair.features
        if rng.random() < PERTURBATION_PROBABILITY:
            features = _perturb_features(features, rng)
        if captions and rng.random() >= recipe.consensus_share:
            reference = _normalize_reference(rng.choice(captions))
            caption = substitute_attributes(reference, attributes.appeared, attributes.position)
            if self._is_valid_target(caption, attributes):
                return CaptionSample(features, attributes, caption)
        return CaptionSample(features, attributes, self._consensus.select_caption(attributes))

    def draw_consensus_sample(self, pairs: Sequence[EncodedPair], rng: Generator) -> CaptionSample:
        """Return one of `pairs`, such as a validation pair, with its consensus caption."""
        pair = pairs[int(rng.integers(len(pairs)))]
        caption = self._consensus.select_caption(pair.attributes)
        return CaptionSample(pair.features, pair.attributes, caption)

    def _is_valid_target(self, caption: str, attributes: ChangeAttributes) -> bool:
        words = caption.split()
        return (
            attributes.kind is Kind.BUILT
            and has_sentence_patterns(attributes)
            and not attributes.is_part_of_large_building
            and is_consistent(caption, attributes)
            and get_banned_tokens(attributes, self._classes).isdisjoint(words)
            and not has_repeated_verb(caption)
            and len(self.tokenizer.encode(words)) == len(words) < self._max_words
        )


def _normalize_reference(caption: str) -> str:
    return split_bare_land(normalize_positions(caption))


def _perturb_features(features: Floats, rng: Generator) -> Floats:
    """Scale the channels of `features` (C, h, w) at random, and in half the cases permute them."""
    if rng.random() < 0.5:
        features = rng.permutation(features)
    gains = rng.lognormal(0, FEATURE_GAIN_SIGMA, (len(features), 1, 1))
    return features * gains.astype(np.float32)


def _build_tokenizer(captions: list[str], classes: ClassSchema) -> Tokenizer:
    rng = np.random.default_rng(0)
    phrases = set(VERBS.values())
    for _ in range(VOCABULARY_ATTRIBUTE_COUNT):
        attributes = sample_attributes(rng, classes)
        phrases.add(render_template_caption(attributes))
        for pattern in build_sentence_patterns(attributes):
            phrases.update(*pattern.slots)
    generated_words = {word for phrase in phrases for word in phrase.split()}
    return Tokenizer([*SPECIAL_TOKENS, *sorted(find_frequent_words(captions) | generated_words)])
