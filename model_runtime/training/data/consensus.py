"""Selects consensus captions: the correct sentences with the highest expected CIDEr-D."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from model_runtime.core.attributes import COUNT_BINS, ChangeAttributes, get_count_bin
from model_runtime.text.grammar import (
    SentencePattern,
    build_sentence_patterns,
    has_sentence_patterns,
)
from model_runtime.text.lexicon import FLIP_WORD_MAPS, HORIZONTAL_FLIP_WORDS, VERTICAL_FLIP_WORDS
from model_runtime.text.normalization import join_bare_land
from model_runtime.text.rewriting import flip_caption
from model_runtime.text.templates import render_template_caption
from model_runtime.training.data.cider_table import CiderTable

CaptionGroups = Sequence[tuple[ChangeAttributes, Sequence[str]]]
Embedding = tuple[float, ...]
Scorer = Callable[[str], float]
# The weight of attributes predicted from images, relative to those parsed from captions.
PREDICTED_WEIGHT = 3


class ConsensusCaptioner:
    """Chooses the sentence that best matches the captions of pairs with similar attributes.

    Args:
        predicted: Reference captions with the attributes that the vision network predicted.
        text_only: Reference captions with the attributes parsed from them.
        max_words: A sentence must have fewer words than this.
    """

    def __init__(self, predicted: CaptionGroups, text_only: CaptionGroups, max_words: int) -> None:
        groups = [
            (_flip_attributes(attributes, flip), [flip_caption(text, flip) for text in captions])
            for flip in FLIP_WORD_MAPS
            for attributes, captions in (*predicted, *text_only)
        ]
        weights = [PREDICTED_WEIGHT] * len(predicted) + [1] * len(text_only)
        self._weights = np.tile(weights, len(FLIP_WORD_MAPS))
        self._embeddings = np.array([_embed_attributes(group[0]) for group in groups], np.float32)
        self._table = CiderTable([captions for _, captions in groups])
        self._max_words = max_words
        # Dictionaries, because functools.cache on a method cannot be pickled for loader workers.
        self._scorer_cache: dict[Embedding, Scorer] = {}
        self._caption_cache: dict[Hashable, str] = {}

    def select_caption(self, attributes: ChangeAttributes) -> str:
        """Return the consensus caption, or a template for the kinds that references lack."""
        if not has_sentence_patterns(attributes):
            return render_template_caption(attributes)
        # Positions are normalized to the top left, so flipped attributes get flipped captions.
        sides = (attributes.position or "").split()
        flip: dict[str, str] = {}
        if "right" in sides:
            flip |= HORIZONTAL_FLIP_WORDS
        if "bottom" in sides:
            flip |= VERTICAL_FLIP_WORDS
        binned_count = COUNT_BINS[get_count_bin(attributes.appeared)]
        normalized = replace(_flip_attributes(attributes, flip), appeared=binned_count)
        patterns = build_sentence_patterns(normalized)
        embedding = _embed_attributes(normalized)
        # Many attribute sets have the same patterns, and share one search.
        key = embedding, *(tuple(slot) for pattern in patterns for slot in pattern.slots)
        if key not in self._caption_cache:
            self._caption_cache[key] = self._search_caption(patterns, self._get_scorer(embedding))
        return flip_caption(self._caption_cache[key], flip)

    def _search_caption(self, patterns: list[SentencePattern], scorer: Scorer) -> str:
        def score_sentence(sentence: str) -> float:
            is_too_long = len(sentence.split()) >= self._max_words
            return -1 if is_too_long else scorer(join_bare_land(sentence))

        candidates = (_fill_slots(pattern, score_sentence) for pattern in patterns)
        return max(candidates, key=score_sentence)

    def _get_scorer(self, embedding: Embedding) -> Scorer:
        if embedding not in self._scorer_cache:
            distances = np.abs(self._embeddings - embedding).sum(axis=1)
            weights = self._weights * np.exp(-distances)
            self._scorer_cache[embedding] = self._table.create_scorer(weights)
        return self._scorer_cache[embedding]


def _fill_slots(pattern: SentencePattern, scorer: Scorer) -> str:
    """Return the best sentence after two passes of coordinate ascent over the slots."""
    chosen = [slot[0] for slot in pattern.slots]
    for _ in range(2):
        for index, slot in enumerate(pattern.slots):
            candidates = ([*chosen[:index], phrase, *chosen[index + 1 :]] for phrase in slot)
            chosen = max(candidates, key=lambda phrases: scorer(pattern.render(phrases)))
    return pattern.render(chosen)


def _flip_attributes(attributes: ChangeAttributes, flip: dict[str, str]) -> ChangeAttributes:
    return replace(
        attributes, position=attributes.position and flip_caption(attributes.position, flip)
    )


def _embed_attributes(attributes: ChangeAttributes) -> Embedding:
    """Return coordinates in which pairs with similar captions have a small L1 distance."""
    sides = (attributes.position or "").split()
    return (
        2.0 * get_count_bin(attributes.appeared),
        3.0 * (attributes.appeared == 0),
        2.0 * (attributes.appeared == 1),
        1.0 * attributes.has_large_building,
        0.7 * ("road_built" in attributes.tags),
        *(2.5 * (side in sides) for side in ("top", "bottom", "left", "right", "centre")),
    )
