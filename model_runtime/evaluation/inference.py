"""Runs a predictor over a data set's tiles in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from model_runtime.core.batches import TileBatch
from model_runtime.core.records import Status
from model_runtime.core.tiles import Pixels
from model_runtime.datasets.images import read_image
from model_runtime.datasets.naip import Site
from model_runtime.datasets.pairs import Pair
from model_runtime.evaluation.metrics import Metrics, build_mean_metric
from model_runtime.predictors.base import Predictor

ImagePair = tuple[Pixels, Pixels]
"""The earlier and the later image, each (256, 256, 3)."""
Item = TypeVar("Item")


@dataclass(frozen=True)
class Prediction:
    """One row of a `PredictionBatch`.

    Attributes:
        fields: The record fields, such as "caption" and "changed".
        masks: A (256, 256) mask for each of the model's mask classes.
    """

    fields: dict[str, Any]
    masks: dict[str, NDArray[np.bool_]]

    @property
    def caption(self) -> str:
        """The caption, which is empty for a tile without one."""
        return self.fields["caption"] or ""


def read_image_pairs(pairs: Iterable[Pair | Site]) -> Iterator[ImagePair]:
    """Yield the two images of each pair, resized to one tile."""
    return ((read_image(pair.before), read_image(pair.after)) for pair in pairs)


def iterate_batches(items: Iterable[Item], batch_size: int) -> Iterator[list[Item]]:
    """Yield lists of up to `batch_size` items, with a progress bar on a terminal."""
    remaining = iter(tqdm(items, unit="tile", leave=False, disable=None))
    while batch := list(islice(remaining, batch_size)):
        yield batch


def predict_tiles(
    predictor: Predictor, samples: Iterable[Sequence[Pixels]]
) -> Iterator[Prediction]:
    """Yield a prediction for each sample: one (256, 256, 3) image for each date, in order."""
    for batch in iterate_batches(samples, predictor.engine.batch_size):
        dates = map(np.stack, zip(*batch, strict=True))
        predictions = predictor.predict(TileBatch.from_dates(*dates))
        for row in range(len(batch)):
            masks = {name: mask.binary[row] for name, mask in predictions.masks.items()}
            yield Prediction(predictions.get_row(row), masks)


def predict_decisions(predictor: Predictor, samples: Iterable[Sequence[Pixels]]) -> list[bool]:
    """Return whether each sample is predicted as changed. An obscured one is not."""
    return list(map(bool, predict_field(predictor, samples, "changed")))


def build_obscured_metric(statuses: Sequence[Status]) -> Metrics:
    """Return "obscured": the percentage of tiles with that status."""
    is_obscured = [status is Status.OBSCURED for status in statuses]
    return {"obscured": ("Called obscured, %", build_mean_metric(is_obscured))}


def predict_field(
    predictor: Predictor, samples: Iterable[Sequence[Pixels]], field: str
) -> list[Any]:
    """Return one record field, such as "changed", of each sample's prediction."""
    return [prediction.fields[field] for prediction in predict_tiles(predictor, samples)]
