"""The manifest of a model directory. Field names are keys of the stored JSON file."""

import json
import math
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from model_runtime.core.atomic import write_text_atomically
from model_runtime.core.class_schema import ClassSchema

FORMAT_VERSION = 4
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"


class ModelKind(StrEnum):
    """The task of a model, and the directory name of the bundled model for that task."""

    CHANGE = "change"
    SCENES = "scenes"


class Architecture(StrEnum):
    """The built-in values of `Manifest.architecture`."""

    HIMEC = "himec"
    SEMANTIC = "himec_semantic"
    CAPTION_ONLY = "himec_caption_only"
    SCENE_CAPTIONER = "scene_captioner"


@dataclass(frozen=True)
class PixelSizes:
    """The ground pixel sizes that a model accepts, in metres.

    Attributes:
        native: The size to which imagery outside `smallest` to `largest` is resampled.
        smallest: The minimum size that is used without resampling.
        largest: The maximum size that is used without resampling.
        coarsest: The maximum size that is accepted at all.
    """

    native: float
    smallest: float
    largest: float
    coarsest: float


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The description of a model.

    Attributes:
        architecture: The key of the model's predictor in the registry.
        training_data: The credit of each data set that the model was trained on.
        network: The architecture's hyperparameters.
        normalisation: For information only: the network normalises 8-bit pixels itself.
        seen_pairs: The names of the training samples.
        held_pairs: The names of the samples that fine-tuning holds out, now and later.
        change_temperature: The divisor of the change logit, after `change_threshold`.
        change_threshold: The change logit at which `p_change` is one half.
        gate_margin: A tile is cleared if the gate's estimate of its change logit is more than this
            below the logit that flags it. With None, every tile gets the full network.
        scene_temperature: The divisor of the scene logits.
        scores: The metrics of each evaluated split.
        sha256: The checksum of each other file in the model directory.
        repacked_from: The checksum of the weights file before it was converted to this format.
    """

    name: str
    kind: ModelKind
    architecture: str
    licence: str
    training_data: list[str]
    pixel_sizes: PixelSizes
    classes: ClassSchema
    network: dict[str, Any]
    normalisation: dict[str, list[float]]
    vocabulary: list[str]
    seen_pairs: list[str]
    held_pairs: list[str] = field(default_factory=list)
    change_temperature: float = 1.0
    change_threshold: float = 0.0
    gate_margin: float | None = None
    scene_temperature: float = 1.0
    scores: dict[str, dict[str, int | float | None]] = field(default_factory=dict)
    sha256: dict[str, str] = field(default_factory=dict)
    repacked_from: str | None = None

    @property
    def weights_sha256(self) -> str:
        """The checksum that identifies the model in results, on resume and in a cluster."""
        return self.repacked_from or self.sha256[WEIGHTS]

    def compute_change_logit(self, probability: float) -> float:
        """Return the change logit at which `p_change` equals `probability`."""
        log_odds = math.log(probability / (1 - probability))
        return self.change_threshold + self.change_temperature * log_odds

    def write(self, directory: Path) -> None:
        """Write the manifest into `directory`, in the current format."""
        content = {"format_version": FORMAT_VERSION} | asdict(self)
        write_text_atomically(directory / MANIFEST, json.dumps(content, indent=1) + "\n")
