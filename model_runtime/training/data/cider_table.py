"""A fast approximation of CIDEr-D that selects training targets. Reported scores never use it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

LENGTH_SIGMA = 6
MAX_LENGTH = 30
MAX_NGRAM_ORDER = 4
# CIDEr takes document frequencies from the evaluated set, which is assumed to have this size.
EVALUATION_SET_SIZE = 150
# Rarer n-grams rarely match a new image, and would fill most of the table.
MIN_DOCUMENT_FREQUENCY = 10
Ngram = tuple[str, ...]


class _SentenceVector(NamedTuple):
    """A sparse TF-IDF vector, with the sentence's length in words up to `MAX_LENGTH`."""

    columns: NDArray[np.int64]
    values: NDArray[np.float64]
    length: int


class CiderTable:
    """Computes a sentence's expected CIDEr-D against a weighted mixture of reference groups.

    Args:
        references: The reference captions, one group for each image or pair.
    """

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        frequencies = Counter(
            ngram
            for group in references
            for ngram in {ngram for caption in group for ngram in extract_ngrams(caption)}
        )
        frequent = [ngram for ngram in frequencies if frequencies[ngram] >= MIN_DOCUMENT_FREQUENCY]
        self._columns = {ngram: column for column, ngram in enumerate(frequent)}
        floor = 1 / EVALUATION_SET_SIZE
        self._idf = {
            ngram: -math.log(floor + (1 - floor) * frequency / len(references))
            for ngram, frequency in frequencies.items()
        }
        self._vector_cache: dict[str, _SentenceVector] = {}
        vectors = [self._vectorize(caption) for group in references for caption in group]
        columns, values, lengths = zip(*vectors, strict=True)
        offsets = np.cumsum([0, *map(len, columns)])
        self._caption_matrix = sparse.csr_array(
            (np.concatenate(values), np.concatenate(columns), offsets),
            (len(vectors), len(frequent)),
        ).T.tocsr()
        self._group_sizes = np.array([len(group) for group in references])
        self._lengths = np.array(lengths)
        differences = np.subtract.outer(np.arange(MAX_LENGTH + 1), np.arange(MAX_LENGTH + 1))
        self._length_penalty = np.exp(-(differences**2) / (2 * LENGTH_SIGMA**2))

    def create_scorer(self, weights: NDArray[np.float64]) -> Callable[[str], float]:
        """Return a function that scores a sentence, given one weight for each reference group."""
        caption_weights = np.repeat(weights / self._group_sizes, self._group_sizes)
        shape = len(caption_weights), MAX_LENGTH + 1
        by_length = sparse.csr_array((caption_weights, (range(shape[0]), self._lengths)), shape)
        totals = (self._caption_matrix @ by_length).astype(np.float32).toarray()
        return partial(self._score_sentence, totals)

    def _score_sentence(self, totals: NDArray[np.float32], sentence: str) -> float:
        if sentence not in self._vector_cache:
            self._vector_cache[sentence] = self._vectorize(sentence)
        columns, values, length = self._vector_cache[sentence]
        return float(values @ totals[columns] @ self._length_penalty[length])

    def _vectorize(self, sentence: str) -> _SentenceVector:
        counts = Counter(extract_ngrams(sentence))
        idf = np.array([self._idf.get(ngram, math.log(EVALUATION_SET_SIZE)) for ngram in counts])
        orders = [len(ngram) for ngram in counts]
        # As with CIDEr-D's clipping, a repeated n-gram raises the norm but not the match.
        norms = np.bincount(orders, (idf * list(counts.values())) ** 2) ** 0.5 + 1e-9
        columns = np.array([self._columns.get(ngram, -1) for ngram in counts], np.int64)
        is_known = columns >= 0
        length = min(len(sentence.split()), MAX_LENGTH)
        return _SentenceVector(columns[is_known], (idf / norms[orders])[is_known], length)


def extract_ngrams(sentence: str) -> list[Ngram]:
    """Return the sentence's word n-grams of every order up to `MAX_NGRAM_ORDER`."""
    words = sentence.split()
    return [
        tuple(words[start : start + order])
        for order in range(1, MAX_NGRAM_ORDER + 1)
        for start in range(len(words) - order + 1)
    ]
