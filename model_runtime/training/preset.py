"""Training presets: TOML files with a network's configuration and its training recipe.

The field names of these classes are the preset keys, which docs/training.md explains.
"""

import math
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from model_runtime.core.errors import InvalidPresetError
from model_runtime.core.manifest import PixelSizes
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.networks.backbone import check_backbone_name
from model_runtime.networks.config import NetworkConfig, SceneConfig

PRESET_DIRECTORY = Path(__file__).with_name("presets")

PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
NonNegativeInt = Annotated[int, msgspec.Meta(ge=0)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
StageCount = Annotated[int, msgspec.Meta(ge=0, le=3)]


@dataclass(frozen=True)
class Schedule:
    """The length and the optimizer settings of one training stage."""

    steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: NonNegativeFloat
    weight_decay: NonNegativeFloat


@dataclass(frozen=True)
class BackboneSchedule(Schedule):
    """The schedule of a stage that trains a pretrained backbone."""

    pretrained: str
    backbone_rate_factor: NonNegativeFloat


@dataclass(frozen=True)
class SegmentationRecipe(BackboneSchedule):
    """The schedule of a stage that draws its samples from several sources."""

    source_weights: dict[str, NonNegativeFloat]
    frozen_stages: StageCount

    def __post_init__(self) -> None:
        if not any(self.source_weights.values()):
            raise ValueError("source_weights needs a weight greater than 0")


@dataclass(frozen=True)
class TeacherRecipe(SegmentationRecipe):
    """The `[teacher]` table of a change model. Without `backbone`, the model teaches itself."""

    backbone: str | None = None
    input_size: PositiveInt = TILE_SIZE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backbone:
            check_backbone_name(self.backbone)
            if self.frozen_stages:
                raise ValueError("frozen_stages must be 0 for a teacher with its own backbone")


@dataclass(frozen=True)
class VisionRecipe(SegmentationRecipe):
    """The `[vision]` table of a change model."""

    held_out_cities: list[str]


@dataclass(frozen=True)
class GateRecipe(Schedule):
    """The `[gate]` table of a change model."""

    samples: PositiveInt
    """The number of pairs whose outputs of the vision network are cached and trained on."""


@dataclass(frozen=True)
class LanguageRecipe(Schedule):
    """The `[language]` table of a change model."""

    consensus_share: Probability
    text_only_share: Probability
    invented_share: Probability
    phrase_weight: NonNegativeFloat


@dataclass(frozen=True)
class CaptioningRecipe:
    """The `[captioning]` table: training on captions alone, with Adam at a constant rate."""

    epochs: PositiveInt
    batch_size: PositiveInt
    learning_rate: NonNegativeFloat
    pretrained: str
    largest_rotation: NonNegativeFloat
    """In degrees."""
    phrase_weight: NonNegativeFloat

    def to_schedule(self, pair_count: int) -> Schedule:
        """Return the schedule that visits `pair_count` pairs `epochs` times."""
        steps = self.epochs * math.ceil(pair_count / self.batch_size)
        return Schedule(steps, self.batch_size, self.learning_rate, weight_decay=0)


@dataclass(frozen=True)
class SceneVisionRecipe(BackboneSchedule):
    """The `[vision]` table of a scene model."""

    frozen_stages: StageCount
    mosaic_share: Probability
    site_share: Probability


@dataclass(frozen=True)
class SceneLanguageRecipe(Schedule):
    """The `[language]` table of a scene model."""

    views: PositiveInt
    consensus_share: Probability
    seeds: Annotated[list[NonNegativeInt], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class AdversarialRecipe(Schedule):
    """The `[adversarial]` table of a scene model."""

    retrieval: bool
    relevance: bool
    reward_weight: NonNegativeFloat


@dataclass(frozen=True)
class Preset:
    """The keys that every preset has."""

    seed: NonNegativeInt
    name: str
    pixel_sizes: PixelSizes
    licence: str = field(default="", kw_only=True)
    """Further terms, which follow those that the sources impose."""


@dataclass(frozen=True)
class GroundedPreset(Preset):
    """A change model with masks and tags."""

    network: NetworkConfig
    teacher: TeacherRecipe
    vision: VisionRecipe
    language: LanguageRecipe
    gate: GateRecipe | None = None

    def __post_init__(self) -> None:
        if not self.network.grounded:
            raise ValueError("network.grounded = false requires a [captioning] table")
        if not self.network.date_widths:
            raise ValueError("network.date_widths is missing")


@dataclass(frozen=True)
class CaptioningPreset(Preset):
    """The paper's caption-only change model."""

    network: NetworkConfig
    captioning: CaptioningRecipe

    def __post_init__(self) -> None:
        if self.network.grounded:
            raise ValueError("a [captioning] table requires network.grounded = false")


@dataclass(frozen=True)
class ScenePreset(Preset):
    """A scene captioner."""

    network: SceneConfig
    vision: SceneVisionRecipe
    language: SceneLanguageRecipe
    adversarial: AdversarialRecipe


AnyPreset = GroundedPreset | CaptioningPreset | ScenePreset
# A preset with none of these tables is a GroundedPreset.
PRESET_TYPES_BY_TABLE = {"captioning": CaptioningPreset, "adversarial": ScenePreset}


def find_preset(name_or_path: str) -> Path:
    """Return the file of the bundled preset with this name, or else the argument as a path."""
    bundled_path = PRESET_DIRECTORY / f"{name_or_path}.toml"
    return bundled_path if bundled_path.is_file() else Path(name_or_path)


def load_preset(path: Path) -> AnyPreset:
    """Read and validate a preset.

    Raises:
        InvalidPresetError: The file is unreadable, or a key is missing, unknown or out of range.
    """
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        types = (PRESET_TYPES_BY_TABLE[key] for key in content if key in PRESET_TYPES_BY_TABLE)
        preset: AnyPreset = msgspec.convert(content, next(types, GroundedPreset))
    except OSError as error:
        names = ", ".join(sorted(file.stem for file in PRESET_DIRECTORY.glob("*.toml")))
        raise InvalidPresetError(
            f"{path} is neither a bundled preset ({names}) nor a readable file."
        ) from error
    except (ValueError, msgspec.ValidationError) as error:
        raise InvalidPresetError(f"The preset {path} is invalid: {error}.") from error
    # msgspec ignores a dataclass's unknown keys, which would hide a misspelt optional key.
    if unknown_keys := ", ".join(_find_unknown_keys(content, preset)):
        raise InvalidPresetError(f"The preset {path} has unknown keys: {unknown_keys}.")
    return preset


def _find_unknown_keys(table: dict[str, Any], parsed: object) -> Iterator[str]:
    for key, value in table.items():
        if key not in vars(parsed):
            yield key
        elif is_dataclass(vars(parsed)[key]):
            yield from (f"{key}.{name}" for name in _find_unknown_keys(value, vars(parsed)[key]))
