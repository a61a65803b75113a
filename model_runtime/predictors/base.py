"""The interface between a model and the pipeline."""

from typing import Protocol

from model_runtime.core.batches import PredictionBatch, TileBatch
from model_runtime.core.class_schema import MaskClass
from model_runtime.core.manifest import Manifest
from model_runtime.core.records import Record
from model_runtime.engines.base import Engine


class Predictor(Protocol):
    """Maps tiles to predictions. Safe to call from several threads at once."""

    @property
    def manifest(self) -> Manifest:
        """The model's manifest."""

    @property
    def engine(self) -> Engine:
        """The engine that runs the model."""

    @property
    def date_count(self) -> int:
        """The length of the time axis of the batches that `predict` takes."""

    @property
    def record_type(self) -> type[Record]:
        """The record class whose fields the predicted columns fill."""

    @property
    def mask_classes(self) -> tuple[MaskClass, ...]:
        """The classes in `PredictionBatch.masks` that the pipeline turns into footprints."""

    def predict(self, tiles: TileBatch) -> PredictionBatch:
        """Return one row of predictions for each tile of a non-empty batch."""
