"""Validates a fine-tuning job and splits its data, without importing torch."""

from itertools import compress
from pathlib import Path

from model_runtime.core.errors import InvalidDatasetError, InvalidOptionError, InvalidOutputError
from model_runtime.core.manifest import Manifest
from model_runtime.core.model_directory import ModelDirectory, check_model_output
from model_runtime.core.resources import RESOURCES
from model_runtime.datasets.pairs import Pair, PairDataset, select_holdout

MIN_PAIRS = 10
MIN_PAIRS_PER_CLASS = 3
STEPS_PER_PAIR = 3
MIN_DEFAULT_STEPS = 100
MAX_DEFAULT_STEPS = 2000


class TuningPlan:
    """A validated fine-tuning job.

    Args:
        dataset: The directory that `himec training-data` wrote, or another pair data set.
        output: The new model's directory.
        model: The base model's directory; by default the bundled model.
        name: The new model's name; by default the name of `output`.
        steps: The number of vision steps; by default proportional to the pair count.
        device: "auto", "cpu" or "cuda".
        overwrite: Whether to replace a model in `output`.

    Raises:
        InvalidOutputError: `output` is the base model or a bundled model.
        InvalidOptionError: `steps` is less than 1.
        InvalidDatasetError: The data set has too few pairs to train and validate on.
    """

    def __init__(
        self,
        dataset: str | Path,
        output: str | Path,
        *,
        model: str | Path | None = None,
        name: str | None = None,
        steps: int | None = None,
        device: str = "auto",
        overwrite: bool = False,
    ) -> None:
        self.base = ModelDirectory(model)
        self.output = Path(output).resolve()
        if self.output == self.base.path.resolve() or self.output.is_relative_to(RESOURCES):
            raise InvalidOutputError(
                "Fine-tuning never changes its base model or a bundled one; choose another output."
            )
        check_model_output(self.output, overwrite=overwrite)
        if steps is not None and steps < 1:
            raise InvalidOptionError(f"The number of steps must be 1 or more, but is {steps}.")
        data = PairDataset(Path(dataset))
        self.training_pairs, self.validation_pairs = _split_pairs(data, self.base.manifest)
        data.check_images(self.training_pairs + self.validation_pairs)
        default_steps = STEPS_PER_PAIR * len(self.training_pairs)
        self.steps = steps or min(max(default_steps, MIN_DEFAULT_STEPS), MAX_DEFAULT_STEPS)
        self.name = name or self.output.name
        self.credit = data.credit
        self.device = device
        self.overwrite = overwrite


def _split_pairs(dataset: PairDataset, base: Manifest) -> tuple[list[Pair], list[Pair]]:
    """Return training and validation pairs.

    The `val` split is held out, or else a fifth of `train`, except for the pairs that the base
    model was trained on.
    """
    pairs = dataset.load_pairs("train")
    if dataset.has_split("val"):
        holdout = dataset.load_pairs("val")
        pairs += holdout
    else:
        holdout = list(compress(pairs, select_holdout([bool(pair.changed) for pair in pairs])))
    _check_pair_counts(pairs)
    # Editing one review can change the selected fifth, so earlier holdout pairs stay held out.
    names = {pair.name for pair in holdout}.union(base.held_pairs).difference(base.seen_pairs)
    validation_pairs = [pair for pair in pairs if pair.name in names]
    if not validation_pairs:
        raise InvalidDatasetError(
            "The base model was already trained on every tile that would be held out for "
            "validation. Review more tiles."
        )
    training_pairs = [pair for pair in pairs if pair.name not in names]
    if len({pair.changed for pair in training_pairs}) < 2:
        raise InvalidDatasetError("The split 'train' needs both changed and unchanged tiles.")
    return training_pairs, validation_pairs


def _check_pair_counts(pairs: list[Pair]) -> None:
    if len(pairs) < MIN_PAIRS:
        raise InvalidDatasetError(
            f"Fine-tuning needs {MIN_PAIRS} reviewed tiles or more, and has {len(pairs)}."
        )
    changed_count = sum(bool(pair.changed) for pair in pairs)
    unchanged_count = len(pairs) - changed_count
    if min(changed_count, unchanged_count) < MIN_PAIRS_PER_CLASS:
        raise InvalidDatasetError(
            f"Fine-tuning needs {MIN_PAIRS_PER_CLASS} changed and {MIN_PAIRS_PER_CLASS} unchanged "
            f"tiles or more, and has {changed_count} and {unchanged_count}. Review more tiles of "
            "the smaller class."
        )
