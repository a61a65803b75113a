"""Runs the pipeline's read and predict stages for one date's building logits."""

from collections.abc import Mapping
from dataclasses import dataclass

from model_runtime.core.batches import PredictionBatch, TileBatch
from model_runtime.core.class_schema import MaskClass
from model_runtime.core.manifest import ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.core.records import Record, Status
from model_runtime.pipeline.planning import RegionRun, Source
from model_runtime.pipeline.register.tile_store import compress_tile
from model_runtime.predictors.dates import DateSegmenter
from model_runtime.predictors.registry import EngineLoader


@dataclass(frozen=True)
class LogitRecord(Record):
    """A tile with the results of `compress_tile`, which are empty unless `status` is OK."""

    logits: bytes = b""
    appearance: bytes = b""


class LogitPredictor:
    """A `Predictor` whose records carry the compressed building logits of one date."""

    date_count = 1
    record_type = LogitRecord
    mask_classes: tuple[MaskClass, ...] = ()

    def __init__(
        self, model: ModelDirectory, settings: Settings, load_engine: EngineLoader
    ) -> None:
        self.manifest = model.manifest
        self.engine = load_engine(model, settings.device)
        self._segmenter = DateSegmenter(self.manifest, self.engine)

    def predict(self, tiles: TileBatch) -> PredictionBatch:
        """See `Predictor.predict`."""
        logits = self._segmenter.segment_dates(tiles).building_logits[:, 0]
        codes, appearance = zip(*map(compress_tile, logits, tiles.get_date(0)), strict=True)
        statuses = [Status.OK] * len(tiles)
        return PredictionBatch({"status": statuses, "logits": codes, "appearance": appearance})


class SegmentationRun(RegionRun[LogitRecord]):
    """A planned run of `LogitPredictor` over one raster, with the keywords of `RegionRun`."""

    def __init__(self, raster: Source, keywords: Mapping[str, object]) -> None:
        keywords = {**keywords, "align": False, "footprints": False}
        super().__init__((raster,), keywords, ModelKind.CHANGE, LogitPredictor)
