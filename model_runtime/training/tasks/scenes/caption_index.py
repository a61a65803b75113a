"""Retrieves the captions of similar training images, and selects their consensus caption."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from model_runtime.core.scene_classes import find_unsupported_words
from model_runtime.core.tiles import Floats
from model_runtime.datasets.ucm import SceneImage
from model_runtime.text.spelling import correct_spelling
from model_runtime.training.data.cider_table import CiderTable, extract_ngrams

SIMILARITY_TEMPERATURE = 0.03
"""The softmax temperature that turns cosine similarities into retrieval weights."""
DETAIL_WORDS = (
    *("two", "three", "four", "five", "six", "seven", "eight", "only", "no", "empty", "pool"),
    *("pools", "red", "orange", "purple", "black", "grey", "brown", "beige", "old", "new"),
    *("withered", "curved", "abandoned", "triangular", "pedestrians", "taxiing", "birds"),
    *("white", "loess", "diagonally", "nothing", "one"),
)
"""Words that a target may use only if `MIN_DETAIL_AGREEMENT` of similar images' captions do."""
MIN_DETAIL_AGREEMENT = 0.6
# CIDEr rewards rare words even if they are seldom correct, so n-gram precision is added to it.
PRECISION_WEIGHT = 0.15
TYPICAL_NGRAM_PRECISION = (0.9, 0.82, 0.74, 0.66)


class CaptionIndex:
    """The training images of one scene class, searchable by feature similarity.

    Attributes:
        candidates: The sentences that may be selected as a consensus.
        captions: Each image's reference captions, with corrected spelling.
    """

    def __init__(
        self,
        images: Sequence[SceneImage],
        features: Floats,
        cider: NDArray[np.float64],
        candidates: list[str],
    ) -> None:
        """Index N images with their features (N, W), and each candidate's `cider` (C, N)."""
        self.candidates = candidates
        self.captions = [list(map(correct_spelling, image.captions)) for image in images]
        self._unit_features = features / np.linalg.norm(features, axis=1, keepdims=True)
        reference_ngrams = [
            {ngram for caption in image.captions for ngram in extract_ngrams(caption)}
            for image in images
        ]
        precision_gains = [
            [_estimate_bleu_gain(candidate, ngrams) for ngrams in reference_ngrams]
            for candidate in candidates
        ]
        self._scores = cider + PRECISION_WEIGHT * np.array(precision_gains)
        self._candidate_details = _find_details(candidates)
        self._image_details = _find_details([" ".join(captions) for captions in self.captions])
        self._unsupported_counts: dict[frozenset[str], NDArray[np.int64]] = {}

    def compute_weights(self, features: Floats | None) -> NDArray[np.float64]:
        """Return retrieval weights (N,), summing to 1, for a query (W,). None is uniform."""
        if features is None:
            return np.full(len(self.captions), 1 / len(self.captions))
        similarities = self._unit_features @ features / np.linalg.norm(features)
        return np.asarray(softmax(similarities.astype(float) / SIMILARITY_TEMPERATURE))

    def select_consensus(self, features: Floats | None, objects: frozenset[str]) -> str:
        """Return the highest-scoring candidate among those with the fewest unsupported words.

        Args:
            features: The query's scene features (W,), or None for an image that is unlike the
                indexed ones, for which no detail word is supported.
            objects: The object classes detected in the query.
        """
        weights = self.compute_weights(features)
        is_unsupported = (weights @ self._image_details < MIN_DETAIL_AGREEMENT) | (features is None)
        error_counts = (self._candidate_details & is_unsupported).sum(axis=1)
        error_counts += self._count_unsupported_objects(objects)
        scores = np.where(error_counts == error_counts.min(), self._scores @ weights, -np.inf)
        return self.candidates[int(scores.argmax())]

    def _count_unsupported_objects(self, objects: frozenset[str]) -> NDArray[np.int64]:
        if objects not in self._unsupported_counts:
            self._unsupported_counts[objects] = np.array(
                [len(find_unsupported_words(candidate, objects)) for candidate in self.candidates]
            )
        return self._unsupported_counts[objects]


def build_caption_indexes(
    images: Sequence[SceneImage], features: Floats, max_words: int
) -> dict[int, CaptionIndex]:
    """Return an index for each scene class.

    Args:
        images: The N training images.
        features: Their scene features, (N, W).
        max_words: Captions of this many words or more are not candidates.
    """
    table = CiderTable([image.captions for image in images])
    indexes = {}
    for scene in sorted({image.scene for image in images}):
        rows = [row for row, image in enumerate(images) if image.scene == scene]
        captions = {correct_spelling(caption) for row in rows for caption in images[row].captions}
        candidates = sorted(caption for caption in captions if len(caption.split()) < max_words)
        scorers = [table.create_scorer(np.eye(1, len(images), row)[0]) for row in rows]
        cider = np.array([[score(candidate) for score in scorers] for candidate in candidates])
        class_images = [images[row] for row in rows]
        indexes[scene] = CaptionIndex(class_images, features[rows], cider, candidates)
    return indexes


def _find_details(texts: list[str]) -> NDArray[np.bool_]:
    return np.array([[word in text.split() for word in DETAIL_WORDS] for text in texts])


def _estimate_bleu_gain(sentence: str, reference_ngrams: set[tuple[str, ...]]) -> float:
    """Return the first-order change in corpus BLEU-4 from adding `sentence`."""
    return sum(
        (ngram in reference_ngrams) / TYPICAL_NGRAM_PRECISION[len(ngram) - 1] - 1
        for ngram in extract_ngrams(sentence)
    ) / len(TYPICAL_NGRAM_PRECISION)
