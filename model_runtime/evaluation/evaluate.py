"""Selects the evaluator for a data set's layout. To support a layout, add it to `LAYOUTS`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath

from model_runtime.core.errors import InvalidDatasetError, InvalidOptionError, WrongModelKindError
from model_runtime.core.manifest import ModelKind
from model_runtime.datasets import naip, ucm, world
from model_runtime.datasets.json_files import read_json
from model_runtime.evaluation.base import CaptionLookup, Evaluation, EvaluationJob, PipelineRunner
from model_runtime.evaluation.change_captions import evaluate_change_captions, evaluate_change_model
from model_runtime.evaluation.scene_captions import evaluate_scene_captions, evaluate_scene_model
from model_runtime.evaluation.transfer import evaluate_cover_swaps, evaluate_sites
from model_runtime.evaluation.world import evaluate_masked_scenes
from model_runtime.predictors.base import Predictor

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """A data set layout and its evaluators.

    Attributes:
        name: The name in messages.
        marker_file: The file that identifies the layout, or None to match any directory.
        model_evaluators: The evaluator for each kind of model that it can score.
        caption_evaluator: The evaluator for a captions file, if it has reference captions.
    """

    name: str
    marker_file: str | None
    model_evaluators: Mapping[ModelKind, Callable[[EvaluationJob], Evaluation]]
    caption_evaluator: Callable[[CaptionLookup, Path, str], Evaluation] | None = None


LAYOUTS = (
    Layout("NAIP", naip.SITES_FILE, {ModelKind.CHANGE: evaluate_sites}),
    Layout(
        "UCM-Captions",
        ucm.INDEX_FILE,
        {ModelKind.CHANGE: evaluate_cover_swaps, ModelKind.SCENES: evaluate_scene_model},
        evaluate_scene_captions,
    ),
    Layout("masks by source", world.INDEX_FILE, {ModelKind.CHANGE: evaluate_masked_scenes}),
    # Last, because its loader searches subdirectories and reports a directory with no data set.
    Layout("LEVIR-CC", None, {ModelKind.CHANGE: evaluate_change_model}, evaluate_change_captions),
)


def detect_layout(directory: Path) -> Layout:
    """Return the first of `LAYOUTS` that matches `directory`."""
    layout = next(
        layout
        for layout in LAYOUTS
        if layout.marker_file is None or (directory / layout.marker_file).exists()
    )
    logger.info("Reading %s in the layout %s", directory, layout.name)
    return layout


def evaluate_model(
    predictor: Predictor, directory: Path, split: str, run_pipeline: PipelineRunner | None = None
) -> Evaluation:
    """Score a model on one split of a data set.

    Args:
        predictor: The model.
        directory: A data set in one of `LAYOUTS`.
        split: The split's name.
        run_pipeline: Runs the same model on rasters, for layouts that score footprints.

    Raises:
        WrongModelKindError: The layout cannot score this kind of model.
        InvalidDatasetError: The data set is invalid, or the model was trained on the whole split.
    """
    kind = predictor.manifest.kind
    evaluate = detect_layout(directory).model_evaluators.get(kind)
    if not evaluate:
        names = " or ".join(layout.name for layout in LAYOUTS if kind in layout.model_evaluators)
        raise WrongModelKindError(
            f"A model with kind='{kind}' needs a data set in the layout {names}, "
            f"and {directory} is not one."
        )
    return evaluate(EvaluationJob(predictor, directory, split, run_pipeline))


def evaluate_captions(captions_path: Path, directory: Path, split: str) -> Evaluation:
    """Score a file of captions on one split of a data set.

    Args:
        captions_path: A JSON object that maps image file names to captions. The names'
            directories, extensions and letter case are ignored.
        directory: A data set in one of `LAYOUTS`.
        split: The split's name.

    Raises:
        InvalidOptionError: The layout has no reference captions.
        InvalidDatasetError: The data set is invalid, or an image has no caption or several.
    """
    layout = detect_layout(directory)
    if not layout.caption_evaluator:
        raise InvalidOptionError(
            f"Cannot score {captions_path}: {directory} ({layout.name}) has no reference captions."
        )
    return layout.caption_evaluator(partial(_read_captions, captions_path), directory, split)


def _read_captions(path: Path, image_paths: Sequence[Path]) -> list[str]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise InvalidDatasetError(f"{path} is not a JSON object of file name to caption.")
    captions: dict[str, str] = {}
    for name, caption in content.items():
        if captions.setdefault(PureWindowsPath(name.strip()).stem.lower(), caption) != caption:
            raise InvalidDatasetError(f"{path} has two captions for {name}.")
    for image_path in image_paths:
        if not isinstance(captions.get(image_path.stem.lower()), str):
            raise InvalidDatasetError(f"{path} has no caption for {image_path.name}.")
    return [captions[image_path.stem.lower()] for image_path in image_paths]
