"""The predictor of HIMEC: masks and tags, their attributes, and a caption that agrees with them."""

from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from model_runtime.core.attributes import ChangeAttributes
from model_runtime.core.batches import MaskBatch, PredictionBatch, TileBatch
from model_runtime.core.errors import CorruptModelError
from model_runtime.core.manifest import Manifest
from model_runtime.core.options import Settings
from model_runtime.core.records import Change
from model_runtime.core.tiles import Floats
from model_runtime.engines.base import DeviceArray, Engine
from model_runtime.predictors.change import ChangePredictor, get_pair_inputs
from model_runtime.predictors.decoding import build_decoder_memory
from model_runtime.predictors.postprocess import MIN_BUILDING_PIXELS, extract_change_attributes
from model_runtime.predictors.tta import predict_with_flip_tta
from model_runtime.text.constraints import get_banned_tokens
from model_runtime.text.tokenizer import format_caption

TTA_LOGIT_MARGIN = 1.5
"""`HimecPredictor` averages over flips if the change logit is this close to the threshold."""


class GroundedPredictor(ChangePredictor):
    """The base of the predictors that caption a changed tile from its measured attributes.

    Attributes:
        exclusive_word_groups: See `decode_greedy`.

    Raises:
        CorruptModelError: The manifest lacks the tag "changed", or a mask class of `Change`.
    """

    exclusive_word_groups: Sequence[Set[str]] = ()

    def __init__(self, manifest: Manifest, engine: Engine, settings: Settings) -> None:
        super().__init__(manifest, engine, settings)
        try:
            self._change_tag_index = manifest.classes.tags.index("changed")
            self._building_channels = [manifest.classes.mask_names.index(name) for name in Change]
        except ValueError as error:
            raise CorruptModelError(
                f"The classes of the model '{manifest.name}' must include the tag 'changed' and "
                f"the masks {' and '.join(Change)}."
            ) from error

    @staticmethod
    def _fill_counts(
        columns: dict[str, list[Any]],
        tiles: TileBatch,
        row: int,
        attributes: ChangeAttributes,
        pixel_count: int,
    ) -> None:
        columns["kind"][row] = attributes.kind
        columns["appeared"][row] = attributes.appeared
        columns["removed"][row] = attributes.removed
        if pixel_area := tiles.pixel_areas[row]:
            columns["area_m2"][row] = round(pixel_count * pixel_area, 1)

    def _fill_captions(
        self,
        captions: list[Any],
        features: DeviceArray,
        attributes_by_row: dict[int, ChangeAttributes],
    ) -> None:
        """Caption the rows of `attributes_by_row`, given their `features` in the same order."""
        classes = self.manifest.classes
        rows = list(attributes_by_row)
        vectors = [attributes_by_row[row].to_vector(classes) for row in rows]
        banned_words = [get_banned_tokens(attributes_by_row[row], classes) for row in rows]
        memory = build_decoder_memory(self.engine, features, np.stack(vectors))
        sentences = self._decode_sentences(memory, banned_words, self.exclusive_word_groups)
        for row, sentence in zip(rows, sentences, strict=True):
            captions[row] = format_caption(sentence)


class HimecPredictor(GroundedPredictor):
    """The predictor of a network with one vision graph, which does not segment single dates."""

    def compute_change_logits(self, tiles: TileBatch) -> Floats:
        """See `ChangePredictor.compute_change_logits`."""
        logits, _ = self._run_vision(tiles)
        return logits["tags"][:, self._change_tag_index]

    def predict(self, tiles: TileBatch) -> PredictionBatch:
        """See `Predictor.predict`. Masks and counts exclude pixels that either date lacks."""
        logits, features = self._run_vision(tiles)
        tag_logits = logits["tags"]
        mask_logits = logits["masks"]
        if not tiles.valid.all():
            np.copyto(mask_logits, -np.inf, where=~tiles.valid.all(axis=1, keepdims=True))
        binary_masks = mask_logits > 0
        change_logits = tag_logits[:, self._change_tag_index]
        columns = self._create_columns(tiles, change_logits, self._pool_features(features))

        attributes_by_row = {}
        for row in np.flatnonzero(columns["changed"]).tolist():
            tags = dict(zip(self.manifest.classes.tags, expit(tag_logits[row]), strict=True))
            attributes, pixel_count, building_masks = extract_change_attributes(
                tags, mask_logits[row, self._building_channels]
            )
            attributes_by_row[row] = attributes
            binary_masks[row, self._building_channels] = building_masks
            self._fill_counts(columns, tiles, row, attributes, pixel_count)
        if attributes_by_row:
            changed_features = features[list(attributes_by_row)]
            self._fill_captions(columns["caption"], changed_features, attributes_by_row)
        return PredictionBatch(
            columns, self._create_masks(mask_logits, binary_masks, columns["changed"])
        )

    def _run_vision(self, tiles: TileBatch) -> tuple[dict[str, Floats], DeviceArray]:
        return predict_with_flip_tta(self.engine, get_pair_inputs(tiles), self._is_uncertain)

    def _is_uncertain(self, tag_logits: Floats) -> NDArray[np.bool_]:
        margins = tag_logits[:, self._change_tag_index] - self.manifest.change_threshold
        return np.asarray(np.abs(margins) <= TTA_LOGIT_MARGIN)

    def _create_masks(
        self, logits: Floats, binary_masks: NDArray[np.bool_], changed: list[bool | None]
    ) -> dict[str, MaskBatch]:
        is_changed = np.array(changed, bool)
        return {
            name: MaskBatch(
                logits[:, channel], binary_masks[:, channel], is_changed, MIN_BUILDING_PIXELS
            )
            for channel, name in enumerate(self.manifest.classes.mask_names)
        }
