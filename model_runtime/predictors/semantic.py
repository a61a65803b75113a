"""The predictor of HIMEC with each date's segmentation: cloud as gaps, and measured land cover."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from model_runtime.core.attributes import ChangeAttributes, get_size
from model_runtime.core.batches import MaskBatch, PredictionBatch, TileBatch
from model_runtime.core.change_classes import SEMANTIC_CLASSES
from model_runtime.core.errors import CorruptModelError
from model_runtime.core.logit_levels import decode_levels
from model_runtime.core.manifest import Manifest
from model_runtime.core.model_directory import GATE_GRAPH
from model_runtime.core.options import MAX_SENSITIVITY, Settings
from model_runtime.core.records import Status
from model_runtime.core.tiles import TILE_SIZE, Floats
from model_runtime.engines.base import Engine
from model_runtime.engines.vision_outputs import VisionRequest
from model_runtime.predictors.clouds import MIN_PEAK_CLOUD_PROBABILITY
from model_runtime.predictors.dates import Mask, find_tile_clouds
from model_runtime.predictors.himec import GroundedPredictor
from model_runtime.predictors.postprocess import MIN_BUILDING_PIXELS
from model_runtime.predictors.semantic_attributes import (
    TileChange,
    TileOutputs,
    describe_evidence,
    find_evidence,
)
from model_runtime.text.lexicon import VERB_FORMS

MIN_CLEAR_FRACTION = 0.4
"""A tile is obscured if less than this fraction of its valid pixels is clear on both dates."""
MIN_MEASURED_PROBABILITY = round(1 - MAX_SENSITIVITY, 4)
"""A tile that any sensitivity could flag is checked for evidence, unless the gate clears it."""
ROUNDING_MARGIN = 1e-4
"""Covers the rounding of `p_change`."""

_EMPTY_LOGITS = np.broadcast_to(np.float32(-np.inf), (TILE_SIZE, TILE_SIZE))


class SemanticPredictor(GroundedPredictor):
    """Captions the changed tiles from the outputs of `SemanticVision`.

    A tile without evidence of change outside its gaps has a `p_change` of 0. That of a tile which
    the gate clears is the gate's estimate. The gate is off if `manifest.gate_margin` is None.

    Raises:
        CorruptModelError: The manifest lacks a tag, mask or cover of `SEMANTIC_CLASSES`.
    """

    exclusive_word_groups = VERB_FORMS

    def __init__(self, manifest: Manifest, engine: Engine, settings: Settings) -> None:
        super().__init__(manifest, engine, settings)
        classes = manifest.classes
        required = {*SEMANTIC_CLASSES.tags, *SEMANTIC_CLASSES.covers}
        if missing := required - {*classes.tags, *classes.covers}:
            raise CorruptModelError(
                f"The classes of the model '{manifest.name}' lack {sorted(missing)}."
            )
        min_gate_logit = None
        if manifest.gate_margin is not None:
            flagged_logit = manifest.compute_change_logit(self._min_probability)
            min_gate_logit = flagged_logit - manifest.gate_margin
        measured_logit = manifest.compute_change_logit(MIN_MEASURED_PROBABILITY - ROUNDING_MARGIN)
        self._request = VisionRequest(
            date_pairs=((0, 1),),
            change_tag_index=self._change_tag_index,
            min_gate_logit=min_gate_logit,
            min_measured_logit=measured_logit,
            min_cloud_probability=MIN_PEAK_CLOUD_PROBABILITY,
        )

    def compute_change_logits(self, tiles: TileBatch) -> Floats:
        """See `ChangePredictor.compute_change_logits`."""
        return self.compute_gate_logits(tiles)[0]

    def compute_gate_logits(self, tiles: TileBatch) -> tuple[Floats, Floats]:
        """Return the full network's change logits (N,), and each `PairOutputs.gate_logit` (N,)."""
        min_gate_logit = -np.inf if GATE_GRAPH in self.manifest.sha256 else None
        request = replace(self._request, min_gate_logit=min_gate_logit, min_measured_logit=np.inf)
        pairs = [vision.pairs[0] for vision in self.engine.run_vision(tiles.pixels, request)]
        logits = np.array([(pair.change_logit, pair.gate_logit) for pair in pairs], np.float32)
        return logits[:, 0], logits[:, 1]

    def predict(self, tiles: TileBatch) -> PredictionBatch:
        """See `Predictor.predict`. Masks and counts exclude gaps and cloud on either date."""
        visions = self.engine.run_vision(tiles.pixels, self._request)
        clouds = [
            find_tile_clouds(vision, valid, self.manifest.classes)
            for vision, valid in zip(visions, tiles.valid, strict=True)
        ]
        (dates,) = self._request.date_pairs
        pairs = [vision.pairs[0] for vision in visions]
        change_logits = np.array([pair.change_logit for pair in pairs], np.float32)
        embeddings = np.stack([pair.embedding for pair in pairs])
        columns = self._create_columns(tiles, change_logits, embeddings, dates)
        columns |= {
            "position": [None] * len(tiles),
            "size": [None] * len(tiles),
            "changed_fraction": [0.0] * len(tiles),
            "coverage": [1.0] * len(tiles),
            "cloud": [0.0] * len(tiles),
        }
        mask_names = self.manifest.classes.mask_names
        binary_masks = np.zeros((len(mask_names), len(tiles), TILE_SIZE, TILE_SIZE), bool)
        mask_logits = [[_EMPTY_LOGITS] * len(tiles) for _ in mask_names]
        attributes_by_row: dict[int, ChangeAttributes] = {}
        changed_features = []
        for row, details in enumerate(pair.details for pair in pairs):
            pair_clouds = [clouds[row].get(date) for date in dates]
            gaps = _record_gaps(columns, row, [tiles.valid[row, d] for d in dates], pair_clouds)
            if details is None or columns["status"][row] is not Status.OK:
                continue
            logits = decode_levels(details.masks)
            if gaps is not None:
                np.copyto(logits, -np.inf, where=gaps.any(axis=0))
            np.greater(logits, 0, out=binary_masks[:, row])
            for class_logits, values in zip(mask_logits, logits, strict=True):
                class_logits[row] = values
            if columns["p_change"][row] < MIN_MEASURED_PROBABILITY:
                continue
            date_outputs = [visions[row].dates[date] for date in dates]
            outputs = TileOutputs.from_vision(
                details, logits, date_outputs, gaps, self.manifest.classes
            )
            has_cloud = any(cloud is not None for cloud in pair_clouds)
            evidence = find_evidence(outputs, has_cloud=has_cloud)
            if not evidence:
                columns["changed"][row] = False
                columns["p_change"][row] = 0.0
            elif columns["changed"][row]:
                change = describe_evidence(evidence, outputs)
                attributes_by_row[row] = change.attributes
                changed_features.append(details.features)
                binary_masks[self._building_channels, row] = change.masks
                self._fill_measurements(columns, tiles, row, change)
        if attributes_by_row:
            self._fill_captions(columns["caption"], np.stack(changed_features), attributes_by_row)
        is_changed = np.array(columns["changed"], bool)
        masks = {
            name: MaskBatch(class_logits, binary, is_changed, MIN_BUILDING_PIXELS)
            for name, class_logits, binary in zip(
                mask_names, mask_logits, binary_masks, strict=True
            )
        }
        return PredictionBatch(columns, masks)

    def _fill_measurements(
        self, columns: dict[str, list[Any]], tiles: TileBatch, row: int, change: TileChange
    ) -> None:
        self._fill_counts(columns, tiles, row, change.attributes, change.building_pixel_count)
        columns["position"][row] = change.attributes.position
        columns["size"][row] = get_size(change.changed_fraction)
        columns["changed_fraction"][row] = round(change.changed_fraction, 4)


def _record_gaps(
    columns: dict[str, list[Any]], row: int, valid: Sequence[Mask], clouds: Sequence[Mask | None]
) -> Mask | None:
    """Set one row's coverage and status, given both dates' valid pixels and cloud.

    Returns:
        Each date's pixels (2, 256, 256) without data or under cloud, or None if there are none.
    """
    if all(cloud is None for cloud in clouds) and all(date.all() for date in valid):
        return None
    gaps = ~np.stack(valid)
    valid_count = int(np.count_nonzero(~gaps.any(axis=0)))
    for date_gaps, cloud in zip(gaps, clouds, strict=True):
        if cloud is not None:
            date_gaps |= cloud
    clear_count = int(np.count_nonzero(~gaps.any(axis=0)))
    if clear_count < MIN_CLEAR_FRACTION * valid_count:
        for values in columns.values():
            values[row] = None
        columns["status"][row] = Status.OBSCURED
    columns["coverage"][row] = round(clear_count / TILE_SIZE**2, 4)
    columns["cloud"][row] = round((valid_count - clear_count) / TILE_SIZE**2, 4)
    return gaps
