"""The change decision and the columns that all two-date predictors share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from scipy.special import expit

from model_runtime.core.batches import PredictionBatch, TileBatch
from model_runtime.core.embeddings import encode_signatures
from model_runtime.core.manifest import Manifest
from model_runtime.core.options import Settings
from model_runtime.core.records import Kind, Status, TileRecord
from model_runtime.core.tiles import Floats, Pixels
from model_runtime.engines.base import DeviceArray, Engine
from model_runtime.engines.vision_outputs import DatePair
from model_runtime.predictors.decoding import decode_greedy
from model_runtime.text.normalization import UNCHANGED_SENTENCE
from model_runtime.text.tokenizer import Tokenizer, format_caption

UNCHANGED_CAPTION = format_caption(UNCHANGED_SENTENCE)


class ChangePredictor(ABC):
    """The base of the `Predictor` classes for pairs of dates.

    A tile is changed where `p_change` is at least 1 - `settings.sensitivity`.
    """

    date_count = 2
    record_type = TileRecord

    def __init__(self, manifest: Manifest, engine: Engine, settings: Settings) -> None:
        self.manifest = manifest
        self.engine = engine
        self.mask_classes = manifest.classes.masks
        self._min_probability = round(1 - settings.sensitivity, 4)
        self._tokenizer = Tokenizer(manifest.vocabulary)

    @abstractmethod
    def compute_change_logits(self, tiles: TileBatch) -> Floats:
        """Return the change logits (N,), before the manifest's threshold and temperature."""

    @abstractmethod
    def predict(self, tiles: TileBatch) -> PredictionBatch:
        """See `Predictor.predict`."""

    def _create_columns(
        self, tiles: TileBatch, change_logits: Floats, embeddings: Floats, dates: DatePair = (0, 1)
    ) -> dict[str, list[Any]]:
        """Return every column, with the caption, kind and counts of an unchanged tile."""
        margins = change_logits.astype(float) - self.manifest.change_threshold
        probabilities = expit(margins / self.manifest.change_temperature)
        probabilities[list(map(_are_identical, *map(tiles.get_date, dates)))] = 0
        p_change = [round(probability, 4) for probability in probabilities.tolist()]
        return {
            "status": [Status.OK] * len(tiles),
            "signature": encode_signatures(embeddings),
            "p_change": p_change,
            "changed": [probability >= self._min_probability for probability in p_change],
            "caption": [UNCHANGED_CAPTION] * len(tiles),
            "kind": [Kind.NONE] * len(tiles),
            "appeared": [0] * len(tiles),
            "removed": [0] * len(tiles),
            "area_m2": [0.0 if pixel_area else None for pixel_area in tiles.pixel_areas],
        }

    def _pool_features(self, features: DeviceArray) -> Floats:
        """Return the embeddings (N, C) of the vision graph's `features` (N, C, h, w)."""
        return self.engine.to_host(features.mean((2, 3)))

    def _decode_sentences(
        self,
        memory: DeviceArray,
        banned_words: list[set[str]],
        exclusive_word_groups: Sequence[Set[str]] = (),
    ) -> list[str]:
        max_words = self.manifest.network["max_words"]
        return decode_greedy(
            self.engine, memory, banned_words, self._tokenizer, max_words, exclusive_word_groups
        )


def get_pair_inputs(tiles: TileBatch) -> dict[str, Pixels]:
    """Return the named inputs of a two-date vision graph."""
    return {"before": tiles.get_date(0), "after": tiles.get_date(1)}


def _are_identical(before: Pixels, after: Pixels) -> bool:
    # Nearly all real pairs already differ in the first row.
    return np.array_equal(before[0], after[0]) and np.array_equal(before, after)
