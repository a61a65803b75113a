"""The predictor of the paper's network, which has neither masks nor a change head."""

import numpy as np

from model_runtime.core.batches import PredictionBatch, TileBatch
from model_runtime.core.model_directory import VISION_GRAPH
from model_runtime.core.tiles import Floats
from model_runtime.core.tokens import NO_CHANGE_TOKEN
from model_runtime.engines.base import DeviceArray
from model_runtime.predictors.change import ChangePredictor, get_pair_inputs
from model_runtime.predictors.decoding import (
    build_decoder_memory,
    compute_first_token_change_logits,
)
from model_runtime.text.parser import parse_change_type
from model_runtime.text.tokenizer import format_caption


class CaptionOnlyPredictor(ChangePredictor):
    """Takes the change decision from the decoder's first token, and `kind` from the caption."""

    def compute_change_logits(self, tiles: TileBatch) -> Floats:
        """See `ChangePredictor.compute_change_logits`."""
        _, memory = self._encode_tiles(tiles)
        return compute_first_token_change_logits(self.engine, memory, self._tokenizer)

    def predict(self, tiles: TileBatch) -> PredictionBatch:
        """See `Predictor.predict`. The counts and the area of a changed tile are None."""
        features, memory = self._encode_tiles(tiles)
        change_logits = compute_first_token_change_logits(self.engine, memory, self._tokenizer)
        columns = self._create_columns(tiles, change_logits, self._pool_features(features))
        if rows := np.flatnonzero(columns["changed"]).tolist():
            sentences = self._decode_sentences(memory[rows], [{NO_CHANGE_TOKEN}] * len(rows))
            for row, sentence in zip(rows, sentences, strict=True):
                columns["caption"][row] = format_caption(sentence)
                columns["kind"][row] = parse_change_type(sentence)
                for name in ("appeared", "removed", "area_m2"):
                    columns[name][row] = None
        return PredictionBatch(columns)

    def _encode_tiles(self, tiles: TileBatch) -> tuple[DeviceArray, DeviceArray]:
        """Return the vision features and the decoder memory."""
        features = self.engine.run_graph(VISION_GRAPH, get_pair_inputs(tiles))["features"]
        return features, build_decoder_memory(self.engine, features)
