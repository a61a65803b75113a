"""Selects the records of every data set for training and for validation, without decoding them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from model_runtime.core.errors import InvalidPresetError
from model_runtime.datasets import levir, naip, ucm, world
from model_runtime.datasets.pairs import Pair, PairDataset
from model_runtime.training.data.imagery.label_rules import (
    CAPTIONED_SOURCE,
    SCENE_IMAGE_SOURCE,
    SITE_SOURCE,
)
from model_runtime.training.preset import GroundedPreset


@dataclass(frozen=True)
class DataDirectories:
    """The directories of a run's data sets.

    Attributes:
        dataset: The main data set.
        naip: NAIP sites.
        ucm: UCM images.
        world: Directories of masked scenes, each with an `index.jsonl`.
    """

    dataset: Path
    naip: Path | None = None
    ucm: Path | None = None
    world: tuple[Path, ...] = ()


@dataclass(frozen=True)
class SourceRecords:
    """The records of one split of every data set."""

    pairs: Sequence[Pair]
    sites: Sequence[naip.Site] = field(default_factory=list)
    scene_images: Sequence[ucm.SceneImage] = field(default_factory=list)
    masked_scenes: Sequence[world.MaskedScene] = field(default_factory=list)

    def list_sample_names(self) -> list[str]:
        """Return the names by which evaluation excludes these records."""
        names = [record.name for record in self.pairs] + [site.name for site in self.sites]
        return names + [f"{scene.source}/{scene.name}" for scene in self.masked_scenes]


def load_training_records(directories: DataDirectories, preset: GroundedPreset) -> SourceRecords:
    """Return the `train` records of the sources that `preset` weights, less its held-out cities.

    Raises:
        InvalidDatasetError: An index is invalid, or has no `train` split.
        InvalidPresetError: The preset gives no weight, not even 0, for a source of the data.
    """
    pairs = PairDataset(directories.dataset).load_pairs("train")
    pairs += levir.load_uncaptioned_pairs(pairs, "train")
    if not _is_source_used(preset, CAPTIONED_SOURCE):
        raise InvalidPresetError(f"source_weights.{CAPTIONED_SOURCE} must be greater than 0.")
    ucm_directory = directories.ucm
    return SourceRecords(
        pairs,
        _load_sites(directories, preset, held_out=False),
        ucm.load_scene_images(ucm_directory, "train")
        if ucm_directory and _is_source_used(preset, SCENE_IMAGE_SOURCE)
        else [],
        _load_masked_scenes(directories, preset, "train"),
    )


def load_validation_records(directories: DataDirectories, preset: GroundedPreset) -> SourceRecords:
    """Return the `val` records of the sources that `preset` weights, and its held-out cities."""
    return SourceRecords(
        PairDataset(directories.dataset).load_pairs("val"),
        _load_sites(directories, preset, held_out=True),
        masked_scenes=_load_masked_scenes(directories, preset, "val"),
    )


def _load_sites(
    directories: DataDirectories, preset: GroundedPreset, *, held_out: bool
) -> list[naip.Site]:
    if not (directories.naip and _is_source_used(preset, SITE_SOURCE)):
        return []
    sites = naip.load_sites(directories.naip, "train")
    return [site for site in sites if (site.city in preset.vision.held_out_cities) == held_out]


def _load_masked_scenes(
    directories: DataDirectories, preset: GroundedPreset, split: str
) -> list[world.MaskedScene]:
    return [
        scene
        for directory in directories.world
        for scene in world.load_masked_scenes(directory, split, allow_empty=split != "train")
        if _is_source_used(preset, scene.source)
    ]


def _is_source_used(preset: GroundedPreset, source: str) -> bool:
    tables = (preset.teacher.source_weights, preset.vision.source_weights)
    if not any(source in table for table in tables):
        raise InvalidPresetError(
            f"The preset has no weight for the source '{source}'. Add it to "
            "[vision.source_weights], with 0 to exclude it."
        )
    return any(table.get(source) for table in tables)
