"""Exports a finished training run as a model directory."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import numpy as np

from model_runtime.core.batches import TileBatch
from model_runtime.core.errors import UnsupportedModelError
from model_runtime.core.manifest import Manifest, ModelKind
from model_runtime.core.model_directory import GATE_GRAPH, ModelDirectory
from model_runtime.datasets.images import read_image
from model_runtime.datasets.pairs import PairDataset
from model_runtime.datasets.provenance import LICENCES, find_restriction
from model_runtime.datasets.ucm import load_scene_images
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.evaluation.metrics import MetricResults
from model_runtime.networks.config import CASCADES
from model_runtime.networks.encoder import PIXEL_MEAN, PIXEL_STD
from model_runtime.networks.factory import Network
from model_runtime.predictors.base import Predictor
from model_runtime.predictors.change import ChangePredictor
from model_runtime.predictors.registry import create_predictor
from model_runtime.predictors.scenes import ScenePredictor
from model_runtime.predictors.semantic import SemanticPredictor
from model_runtime.training.data.imagery.records import (
    DataDirectories,
    SourceRecords,
    load_training_records,
    load_validation_records,
)
from model_runtime.training.export.calibration import (
    fit_change_calibration,
    fit_gate_margin,
    fit_scene_temperature,
)
from model_runtime.training.export.calibration_tiles import (
    read_calibration_pairs,
    read_decision_tiles,
    select_records,
)
from model_runtime.training.export.model_writer import stage_model, write_model
from model_runtime.training.export.validation_scores import evaluate_validation_data
from model_runtime.training.preset import AnyPreset, GroundedPreset, ScenePreset
from model_runtime.training.run_directory import RunDirectory

GATE_SENSITIVITIES = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95)
"""The sensitivities at which the gate's margin is calibrated."""


def export_run(
    run_path: Path, output_directory: Path, overwrite: bool = False, *, quick: bool = False
) -> MetricResults:
    """Write a run's model, with its probabilities calibrated on the validation data.

    Args:
        run_path: The run directory.
        output_directory: The model directory.
        overwrite: Whether to replace a model in `output_directory`.
        quick: Whether to score the main data set alone. The model is otherwise the same.

    Returns:
        The metrics on the main data set's `val` split. The manifest stores every data set's.

    Raises:
        InvalidTrainingRunError: `run_path` holds no finished run.
        UnsupportedModelError: The network is a cascade.
        OutputExistsError: `output_directory` holds a model, and `overwrite` is false.
    """
    run = RunDirectory(run_path)
    network, vocabulary = run.load_result()
    preset = run.read_preset()
    data = run.read_data()
    network_config = asdict(preset.network)
    if network_config.get("slot") in CASCADES:
        raise UnsupportedModelError(
            f"Cannot export slot='{network_config['slot']}': a cascade needs the phrase decoder, "
            "which exported models do not include."
        )
    is_scene_model = isinstance(preset, ScenePreset)
    manifest = Manifest(
        name=preset.name,
        licence=f"{LICENCES[find_restriction(data.credits)]} {preset.licence}".strip(),
        architecture=preset.network.architecture,
        kind=ModelKind.SCENES if is_scene_model else ModelKind.CHANGE,
        classes=network.classes,
        training_data=data.credits,
        pixel_sizes=preset.pixel_sizes,
        network=network_config,
        normalisation={"mean": list(PIXEL_MEAN), "std": list(PIXEL_STD)},
        vocabulary=vocabulary,
        seen_pairs=data.seen_pairs,
    )
    directories = data.get_directories()
    with stage_model(output_directory, overwrite=overwrite) as directory:
        if is_scene_model:
            validation = None
            predictor = _write_scene_model(network, manifest, directories.dataset, directory)
        else:
            training, validation = _load_change_records(directories, preset)
            predictor = _write_change_model(network, manifest, training, validation, directory)
        predictor.manifest.write(directory)
        evaluations = evaluate_validation_data(
            ModelDirectory(directory, None), predictor, directories, None if quick else validation
        )
        scores = {key: evaluation.scores for key, evaluation in evaluations.items()}
        replace(predictor.manifest, scores=scores).write(directory)
    return evaluations["val"].metrics


def _load_change_records(
    directories: DataDirectories, preset: AnyPreset
) -> tuple[SourceRecords, SourceRecords]:
    """Return the training records and the validation records."""
    if isinstance(preset, GroundedPreset):
        training = load_training_records(directories, preset)
        return training, load_validation_records(directories, preset)
    dataset = PairDataset(directories.dataset)
    return SourceRecords(dataset.load_pairs("train")), SourceRecords(dataset.load_pairs("val"))


def _write_change_model(
    network: Network,
    manifest: Manifest,
    training: SourceRecords,
    validation: SourceRecords,
    directory: Path,
) -> Predictor:
    model = write_model(network, manifest, read_calibration_pairs(training), directory)
    predictor = cast(ChangePredictor, create_predictor(model.manifest, OnnxEngine(model)))
    has_gate = GATE_GRAPH in model.manifest.sha256
    rows = []
    for tile in read_decision_tiles(validation):
        batch = TileBatch.from_dates(tile.before[None], tile.after[None])
        if has_gate:
            logits = cast(SemanticPredictor, predictor).compute_gate_logits(batch)
            rows.append((tile.source, tile.is_changed, *np.concatenate(logits)))
        elif tile.is_changed is not None:
            rows.append((tile.source, tile.is_changed, *predictor.compute_change_logits(batch), 0))
    sources, labels, change_logits, gate_logits = map(np.array, zip(*rows, strict=True))
    is_labelled = np.array([label is not None for label in labels])
    threshold, temperature = fit_change_calibration(
        change_logits[is_labelled], labels[is_labelled].tolist(), sources[is_labelled].tolist()
    )
    calibrated = replace(model.manifest, change_threshold=threshold, change_temperature=temperature)
    if has_gate:
        flagged_logits = [calibrated.compute_change_logit(1 - s) for s in GATE_SENSITIVITIES]
        margin = fit_gate_margin(change_logits, gate_logits, sources.tolist(), flagged_logits)
        calibrated = replace(calibrated, gate_margin=margin)
    return create_predictor(calibrated, predictor.engine)


def _write_scene_model(
    network: Network, manifest: Manifest, dataset_directory: Path, directory: Path
) -> Predictor:
    training_images = select_records(load_scene_images(dataset_directory, "train"))
    calibration_inputs = [{"image": read_image(image.path)[None]} for image in training_images]
    model = write_model(network, manifest, calibration_inputs, directory)
    predictor = cast(ScenePredictor, create_predictor(model.manifest, OnnxEngine(model)))
    images = load_scene_images(dataset_directory, "val")
    batch = TileBatch.from_dates(np.stack([read_image(image.path) for image in images]))
    labels = [image.scene for image in images]
    temperature = fit_scene_temperature(predictor.compute_scene_logits(batch), labels)
    calibrated = replace(model.manifest, scene_temperature=temperature)
    return create_predictor(calibrated, predictor.engine)
