"""Adds a scene caption of each date to the changed tiles of a change predictor."""

from dataclasses import replace
from itertools import product

import numpy as np

from model_runtime.core.batches import PredictionBatch, TileBatch
from model_runtime.predictors.base import Predictor

MAX_CLOUD_FRACTION = 0.1
"""A tile with more cloud gets no scene captions, since the scene model has no cloud class."""


class WasNowPredictor:
    """A `Predictor` with the columns of `change_predictor`, and `was` and `now`."""

    def __init__(self, change_predictor: Predictor, scene_predictor: Predictor) -> None:
        self._change_predictor = change_predictor
        self._scene_predictor = scene_predictor
        self.manifest = change_predictor.manifest
        self.engine = change_predictor.engine
        self.date_count = change_predictor.date_count
        self.record_type = change_predictor.record_type
        self.mask_classes = change_predictor.mask_classes

    def predict(self, tiles: TileBatch) -> PredictionBatch:
        """See `Predictor.predict`. `was` and `now` are None unless changed, clear and sure."""
        predictions = self._change_predictor.predict(tiles)
        is_changed = np.array(predictions.columns["changed"], bool)
        is_clear = np.array(predictions.columns.get("cloud", 0)) <= MAX_CLOUD_FRACTION
        changed_rows = np.flatnonzero(is_changed & is_clear).tolist()
        was: list[str | None] = [None] * len(tiles)
        now = was.copy()
        if changed_rows:
            # One call for both dates, since a decoding step's cost is mostly overhead.
            images = np.concatenate([tiles.get_date(date)[changed_rows] for date in (0, -1)])
            scenes = self._scene_predictor.predict(TileBatch.from_dates(images))
            captions = iter(scenes.columns["caption"])
            for column, row in product((was, now), changed_rows):
                column[row] = next(captions)
        return replace(predictions, columns={**predictions.columns, "was": was, "now": now})
