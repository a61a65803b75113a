"""The inputs and the output that all evaluators share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.core.records import TileRecord
from model_runtime.evaluation.metrics import MetricResults
from model_runtime.predictors.base import Predictor

Sample = TypeVar("Sample")
References = Sequence[Sequence[str]]
"""The normalized reference captions of each sample."""
PipelineRunner = Callable[[Path, Path], Iterable[TileRecord]]
"""Runs the whole pipeline on two directories of rasters that are paired by file name."""
CaptionLookup = Callable[[Sequence[Path]], list[str]]
"""Returns the caption to score for each image."""


@dataclass(frozen=True)
class Evaluation:
    """The result of scoring one split.

    Attributes:
        metrics: The results by JSON key.
        captions: The scored caption of each sample, if the data set has references.
        references: The reference captions of each sample.
        excluded_count: The number of samples not scored because the model was trained on them.
    """

    metrics: MetricResults
    captions: Sequence[str] = ()
    references: References = ()
    excluded_count: int = 0

    @property
    def scores(self) -> dict[str, float | None]:
        """The metrics' values by JSON key."""
        return {key: result.value for key, result in self.metrics.items()}


@dataclass(frozen=True)
class EvaluationJob:
    """A model, and the split of a data set to score it on."""

    predictor: Predictor
    directory: Path
    split: str
    run_pipeline: PipelineRunner | None = None

    def exclude_training_samples(
        self, samples: Sequence[Sample], get_name: Callable[[Sample], str]
    ) -> tuple[list[Sample], int]:
        """Return the samples whose names the manifest does not list, and the excluded count.

        Raises:
            InvalidDatasetError: The model was trained on every sample.
        """
        training_names = set(self.predictor.manifest.seen_pairs)
        unseen_samples = [sample for sample in samples if get_name(sample) not in training_names]
        if not unseen_samples:
            raise InvalidDatasetError(
                f"The model was trained on all {len(samples)} samples of the split "
                f"'{self.split}' of {self.directory}. Choose another split."
            )
        return unseen_samples, len(samples) - len(unseen_samples)
