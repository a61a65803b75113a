"""Selects and runs the training task for a preset's architecture."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from model_runtime.core.errors import InvalidDatasetError, InvalidOptionError
from model_runtime.core.manifest import Architecture
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.datasets import naip, ucm
from model_runtime.datasets.provenance import get_credit_line
from model_runtime.engines.torch_engine import resolve_device
from model_runtime.training.data.imagery.records import DataDirectories
from model_runtime.training.job import TrainingJob
from model_runtime.training.preset import GroundedPreset, ScenePreset, find_preset, load_preset
from model_runtime.training.run_directory import RunDirectory
from model_runtime.training.tasks.captioning import train_caption_only_model
from model_runtime.training.tasks.grounded import train_grounded_model
from model_runtime.training.tasks.scenes.stages import train_scene_captioner


def train_model(
    dataset: Path,
    output_directory: Path,
    preset_name: str = "bundled",
    naip_directory: Path | None = None,
    ucm_directory: Path | None = None,
    device: str = "auto",
    world_directories: Sequence[Path] = (),
    initial_model: Path | None = None,
) -> None:
    """Train a network, resuming from any checkpoints in `output_directory`.

    Args:
        dataset: The main data set's directory.
        output_directory: The run directory.
        preset_name: The name of a bundled preset, or the path of a TOML file.
        naip_directory: Optional NAIP sites.
        ucm_directory: Optional UCM images.
        device: "auto", "cpu" or "cuda".
        world_directories: Optional directories of masked scenes, each with an `index.jsonl`.
        initial_model: An optional model directory from whose vision weights training starts.
    """
    preset_path = find_preset(preset_name)
    preset = load_preset(preset_path)
    run = RunDirectory(output_directory)
    device = resolve_device(device)
    unique_directories = tuple(dict.fromkeys(path.resolve() for path in world_directories))
    directories = DataDirectories(dataset, naip_directory, ucm_directory, unique_directories)
    if initial_model and not isinstance(preset, GroundedPreset):
        raise InvalidOptionError("--initial-model needs a preset with a [teacher] table.")
    model = ModelDirectory(initial_model) if initial_model else None
    job = TrainingJob(preset_path, directories, run, device, model)
    torch.manual_seed(preset.seed)
    TRAINING_TASKS[preset.network.architecture](preset, job)


def _train_scene_model(preset: ScenePreset, job: TrainingJob) -> None:
    directories = job.directories
    if directories.ucm or directories.world:
        raise InvalidOptionError(
            "A scene preset takes UCM-Captions as DATASET. Omit --ucm and --world."
        )
    images = ucm.load_scene_images(directories.dataset, "train")
    validation_images = ucm.load_scene_images(directories.dataset, "val")
    for image in images + validation_images:
        if not (image.objects and image.captions and image.path.is_file()):
            raise InvalidDatasetError(
                f"The record of {image.path} lacks its objects, captions or image file."
            )
    sites = naip.load_sites(directories.naip, "train", labels=None) if directories.naip else []
    sources = ["ucm", "ucm_captions", "ucm_objects", *(["naip"] if sites else [])]
    sample_names = [image.name for image in images] + [site.name for site in sites]
    job.initialize_run(
        list(map(get_credit_line, sources)), [preset.vision.pretrained], sample_names
    )
    train_scene_captioner(preset, images, sites, validation_images, job.run, job.device)


# Each task takes the preset type of its own architecture.
TRAINING_TASKS: dict[Architecture, Callable[[Any, TrainingJob], None]] = {
    Architecture.SEMANTIC: train_grounded_model,
    Architecture.CAPTION_ONLY: train_caption_only_model,
    Architecture.SCENE_CAPTIONER: _train_scene_model,
}
