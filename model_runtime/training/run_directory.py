"""The directory in which a training run keeps its settings, checkpoints and result."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from safetensors.torch import load_file, save_file
from torch import nn

from model_runtime.core.atomic import replace_file_atomically, write_text_atomically
from model_runtime.core.errors import InvalidTrainingRunError
from model_runtime.networks.factory import Network, build_network, get_default_classes, load_weights
from model_runtime.training.data.imagery.records import DataDirectories
from model_runtime.training.preset import AnyPreset, load_preset

Content = TypeVar("Content")


@dataclass(frozen=True)
class RunData:
    """The data that a run trains on. The field names are the keys of `data.json`.

    Attributes:
        dataset: The data set's absolute path.
        credits: The attribution of each data set and pretrained checkpoint.
        seen_pairs: The names of all training samples.
        naip: The absolute path of the NAIP sites, if any.
        ucm: The absolute path of the UCM images, if any.
        world: The absolute path of each directory of masked scenes.
    """

    dataset: str
    credits: list[str]
    seen_pairs: list[str]
    naip: str | None = None
    ucm: str | None = None
    world: tuple[str, ...] = ()

    @classmethod
    def from_directories(
        cls, directories: DataDirectories, credit_lines: list[str], sample_names: list[str]
    ) -> Self:
        """Describe a run on `directories`."""
        return cls(
            str(directories.dataset.resolve()),
            credit_lines,
            sample_names,
            str(directories.naip.resolve()) if directories.naip else None,
            str(directories.ucm.resolve()) if directories.ucm else None,
            tuple(str(directory.resolve()) for directory in directories.world),
        )

    def get_directories(self) -> DataDirectories:
        """Return the directories of the run's data sets."""
        return DataDirectories(
            Path(self.dataset),
            Path(self.naip) if self.naip else None,
            Path(self.ucm) if self.ucm else None,
            tuple(map(Path, self.world)),
        )


class RunDirectory:
    """Reads and atomically writes the files of one training run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._preset_path = path / "preset.toml"
        self._data_path = path / "data.json"
        self._vocabulary_path = path / "vocabulary.json"
        self._weights_path = path / "trained.safetensors"

    def initialize(self, preset_path: Path, data: RunData) -> None:
        """Create the run, or verify that an existing run has the same preset and data.

        Raises:
            InvalidTrainingRunError: The directory holds a different run.
        """
        if not self._data_path.exists():
            self.path.mkdir(parents=True, exist_ok=True)
            write_text_atomically(self._preset_path, preset_path.read_text(encoding="utf-8-sig"))
            _write_json(self._data_path, data)
            return
        if self.read_preset() != load_preset(preset_path):
            raise InvalidTrainingRunError(
                f"Cannot resume {self.path}: the preset {preset_path} differs from the stored "
                f"{self._preset_path.name}. Use the stored preset, or another output directory."
            )
        if replace(self.read_data(), credits=data.credits) != data:
            raise InvalidTrainingRunError(
                f"Cannot resume {self.path}: the training data differs from the stored "
                f"{self._data_path.name}. Use the same data, or another output directory."
            )

    def get_checkpoint_path(self, stage: str) -> Path:
        """Return the checkpoint file of a training stage."""
        return self.path / f"{stage}.pt"

    def save_result(self, network: Network, vocabulary: list[str]) -> None:
        """Mark the run as finished, by storing the vocabulary and then the weights."""
        _write_json(self._vocabulary_path, vocabulary)
        save_weights(network, self._weights_path)

    def read_preset(self) -> AnyPreset:
        """Return the preset that the run was created with."""
        return load_preset(self._preset_path)

    def read_data(self) -> RunData:
        """Return the description of the run's training data."""
        return _read_json(self._data_path, RunData)

    def load_result(self) -> tuple[Network, list[str]]:
        """Return the trained network, in evaluation mode, and its vocabulary.

        Raises:
            InvalidTrainingRunError: The directory holds no finished run.
        """
        if not self._weights_path.exists():
            raise InvalidTrainingRunError(
                f"{self.path} holds no finished run: {self._weights_path.name} is missing. "
                "Run `himec train` first."
            )
        vocabulary = _read_json(self._vocabulary_path, list[str])
        config = self.read_preset().network
        network = build_network(config, len(vocabulary), get_default_classes(config))
        load_weights(network, load_file(self._weights_path))
        return network.eval(), vocabulary


def save_weights(module: nn.Module, path: Path) -> None:
    """Write the state of `module` atomically as a safetensors file."""
    weights = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    with replace_file_atomically(path) as temporary_path:
        save_file(weights, temporary_path)


def _write_json(path: Path, content: object) -> None:
    write_text_atomically(path, msgspec.json.encode(content).decode())


def _read_json(path: Path, content_type: type[Content]) -> Content:
    try:
        return msgspec.json.decode(path.read_bytes(), type=content_type)
    except (OSError, msgspec.DecodeError) as error:
        raise InvalidTrainingRunError(f"Cannot read the run's file {path}: {error}.") from error
