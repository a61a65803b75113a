"""The inputs of one `himec train` run, which every training task receives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from model_runtime.core.model_directory import ModelDirectory
from model_runtime.datasets.pairs import Pair, PairDataset
from model_runtime.datasets.provenance import get_credit_line
from model_runtime.training.data.imagery.records import DataDirectories
from model_runtime.training.run_directory import RunData, RunDirectory


@dataclass(frozen=True)
class TrainingJob:
    """The data, the output and the device of a run.

    Attributes:
        preset_path: The preset's TOML file.
        directories: The data sets.
        run: Receives the checkpoints and the result.
        device: A torch device name.
        initial_model: A change model whose vision weights replace the pretrained backbone.
    """

    preset_path: Path
    directories: DataDirectories
    run: RunDirectory
    device: str
    initial_model: ModelDirectory | None = None

    def load_pairs(self) -> tuple[PairDataset, list[Pair], list[Pair]]:
        """Return the data set with its `train` and `val` pairs, after checking their images."""
        dataset = PairDataset(self.directories.dataset)
        training_pairs = dataset.load_pairs("train")
        validation_pairs = dataset.load_pairs("val")
        dataset.check_images(training_pairs + validation_pairs)
        return dataset, training_pairs, validation_pairs

    def initialize_run(
        self, credit_lines: Sequence[str], checkpoints: Sequence[str], sample_names: list[str]
    ) -> None:
        """Record the training data in the run directory, or verify it when resuming.

        Args:
            credit_lines: The credit of each data set.
            checkpoints: The preset's `pretrained` values.
            sample_names: The names of all training samples.
        """
        # A local file is credited by its name alone, since the manifest is shared with others.
        names = [Path(name).name if Path(name).is_file() else name for name in checkpoints if name]
        unique_lines = list(dict.fromkeys([*credit_lines, *map(get_credit_line, names)]))
        data = RunData.from_directories(self.directories, unique_lines, sample_names)
        self.run.initialize(self.preset_path, data)
