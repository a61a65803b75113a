"""Scores an exported model on the validation data of every data set of its run."""

from functools import partial

from model_runtime.core.model_directory import ModelDirectory
from model_runtime.evaluation.base import Evaluation
from model_runtime.evaluation.evaluate import evaluate_model
from model_runtime.pipeline.planning import FolderRun
from model_runtime.predictors.base import Predictor
from model_runtime.training.data.imagery.records import DataDirectories, SourceRecords


def evaluate_validation_data(
    model: ModelDirectory,
    predictor: Predictor,
    directories: DataDirectories,
    validation: SourceRecords | None,
) -> dict[str, Evaluation]:
    """Return the evaluations by their key in `Manifest.scores`.

    Args:
        model: The calibrated model.
        predictor: Its predictor.
        directories: The run's data sets.
        validation: A change model's validation records, or None to score the main data set alone.
    """
    evaluations = {"val": evaluate_model(predictor, directories.dataset, "val")}
    if validation is None:
        return evaluations
    if directories.naip and validation.sites:
        # The held-out cities remain once the training sites are excluded.
        evaluations["val_naip"] = evaluate_model(predictor, directories.naip, "train")
    if directories.ucm:
        evaluations["val_ucm"] = evaluate_model(predictor, directories.ucm, "val")
    run_pipeline = partial(FolderRun, match="name", model=model.path, device="cpu")
    for directory in directories.world:
        if any(scene.mask.is_relative_to(directory) for scene in validation.masked_scenes):
            evaluation = evaluate_model(predictor, directory, "val", run_pipeline)
            evaluations[f"val_{directory.name}"] = evaluation
    return evaluations
