"""Trains a grounded change model: the teacher, then the vision, gate and language networks."""

from collections.abc import Sequence
from functools import partial

import torch

from model_runtime.core.change_classes import SEMANTIC_CLASSES
from model_runtime.core.errors import InvalidDatasetError
from model_runtime.datasets import levir
from model_runtime.datasets.pairs import Pair, PairDataset
from model_runtime.datasets.provenance import get_credit_line
from model_runtime.networks.gate import Gate
from model_runtime.networks.himec import Himec, LanguageWithPhraseDecoder
from model_runtime.networks.vision import SemanticVision
from model_runtime.training.data.caption_dataset import CaptionSampler, extract_features
from model_runtime.training.data.imagery.pseudo_labels import (
    apply_pseudo_labels,
    save_pseudo_labels,
)
from model_runtime.training.data.imagery.records import (
    SourceRecords,
    load_training_records,
    load_validation_records,
)
from model_runtime.training.data.imagery.sample import Scene
from model_runtime.training.data.imagery.sources import (
    load_point_scenes,
    load_scenes,
    load_validation_scenes,
)
from model_runtime.training.job import TrainingJob
from model_runtime.training.loop import restore_finished_weights
from model_runtime.training.preset import GroundedPreset
from model_runtime.training.pretraining import load_pretrained
from model_runtime.training.tasks.gate import train_gate
from model_runtime.training.tasks.language import CaptionLoss, train_language
from model_runtime.training.tasks.self_training import load_initial_model, train_self_teacher
from model_runtime.training.tasks.teacher import train_teacher
from model_runtime.training.tasks.vision import train_vision

MAX_LANGUAGE_VALIDATION_PAIRS = 128
PSEUDO_LABELS_FILE = "pseudo_labels.npz"


def train_grounded_model(preset: GroundedPreset, job: TrainingJob) -> None:
    """Run every stage that `job.run` has not finished, and store the result there.

    Raises:
        InvalidDatasetError: No changed training pair has a building mask.
    """
    dataset = PairDataset(job.directories.dataset)
    training = load_training_records(job.directories, preset)
    validation = load_validation_records(job.directories, preset)
    changed_pairs = [pair for pair in training.pairs if pair.changed]
    if not any(pair.mask for pair in changed_pairs):
        raise InvalidDatasetError(
            f"{dataset.directory} has no changed training pair with a building mask in label/. "
            "Add masks, or use --preset paper or --from, which need none."
        )
    text_only = levir.load_text_only_captions(dataset.directory)
    vision_checkpoint = job.run.get_checkpoint_path("vision")
    if not vision_checkpoint.exists():
        dataset.check_images([*training.pairs, *validation.pairs])
    credit_lines = [dataset.credit, *map(get_credit_line, _list_extra_sources(training))]
    sample_names = training.list_sample_names()
    if job.initial_model:
        credit_lines += job.initial_model.manifest.training_data
        sample_names = list(dict.fromkeys([*sample_names, *job.initial_model.manifest.seen_pairs]))
    checkpoints = [preset.teacher.pretrained, preset.vision.pretrained]
    job.initialize_run(credit_lines, checkpoints, sample_names)

    vision = SemanticVision(preset.network, SEMANTIC_CLASSES).to(job.device)
    scenes: list[Scene] = []
    if not restore_finished_weights(vision, vision_checkpoint, preset.vision):
        scenes = _train_vision_stages(vision, training, validation, preset, job)
    gate = _train_gate_stage(vision, scenes, training, preset, job)
    scenes.clear()
    train_language_stage(vision, changed_pairs, text_only, validation.pairs, preset, job, gate)


def _list_extra_sources(records: SourceRecords) -> list[str]:
    """Return the names in `provenance.SOURCES` of all but the main data set."""
    names = ["naip"] if records.sites else []
    if records.scene_images:
        names += ["ucm", "ucm_objects"]
    return names + sorted({scene.source for scene in records.masked_scenes})


def _train_vision_stages(
    vision: SemanticVision,
    training: SourceRecords,
    validation: SourceRecords,
    preset: GroundedPreset,
    job: TrainingJob,
) -> list[Scene]:
    """Train the teacher and then `vision`, and return the pseudo-labelled training scenes."""
    teacher_checkpoint = job.run.get_checkpoint_path("teacher")
    vision_checkpoint = job.run.get_checkpoint_path("vision")
    pseudo_labels_path = job.run.path / PSEUDO_LABELS_FILE
    if job.initial_model:
        load_initial_model(vision, job.initial_model)
    elif not vision_checkpoint.exists():
        load_pretrained(vision.encoder.backbone, preset.vision.pretrained)
    scenes = load_scenes(training)
    point_scenes = load_point_scenes(training)
    if not preset.teacher.backbone:
        train_self_teacher(
            vision,
            scenes,
            point_scenes,
            preset.teacher,
            preset.seed,
            teacher_checkpoint,
            pseudo_labels_path,
        )
        scenes.clear()
        scenes = load_scenes(training)
    elif not pseudo_labels_path.exists():
        teacher = train_teacher(
            [*scenes, *point_scenes], preset.teacher, preset.seed, teacher_checkpoint, job.device
        )
        save_pseudo_labels(teacher, scenes, pseudo_labels_path)
    apply_pseudo_labels(scenes, pseudo_labels_path)
    # From here on every batch has the same shape, so tuning the convolution algorithms pays.
    torch.backends.cudnn.benchmark = True
    train_vision(
        vision,
        [*scenes, *point_scenes],
        load_validation_scenes(validation),
        preset.vision,
        preset.seed + 1,
        vision_checkpoint,
    )
    return scenes


def _train_gate_stage(
    vision: SemanticVision,
    scenes: Sequence[Scene],
    training: SourceRecords,
    preset: GroundedPreset,
    job: TrainingJob,
) -> Gate | None:
    """Return the trained gate, if the preset has one. Empty `scenes` are loaded if needed."""
    if not preset.gate:
        return None
    torch.manual_seed(preset.seed)
    gate = Gate(preset.network, vision.classes).to(job.device)
    checkpoint = job.run.get_checkpoint_path("gate")
    if not restore_finished_weights(gate, checkpoint, preset.gate):
        if not scenes:
            scenes = load_scenes(training)
            apply_pseudo_labels(scenes, job.run.path / PSEUDO_LABELS_FILE)
        weights = preset.vision.source_weights
        train_gate(gate, vision, scenes, weights, preset.gate, preset.seed + 2, checkpoint)
    return gate


def train_language_stage(
    vision: SemanticVision,
    changed_pairs: list[Pair],
    text_only: Sequence[Sequence[str]],
    validation_pairs: Sequence[Pair],
    preset: GroundedPreset,
    job: TrainingJob,
    gate: Gate | None = None,
) -> None:
    """Train the language network on the outputs of `vision`, and store both in `job.run`.

    Args:
        vision: The trained vision network.
        changed_pairs: The changed training pairs, with captions.
        text_only: Groups of training captions that have no images.
        validation_pairs: Their changed pairs give the validation curve.
        preset: Gives the network's size and the `[language]` recipe.
        job: Gives the run directory and the device.
        gate: The gate that was distilled from `vision`, which is stored with it.
    """
    recipe = preset.language
    encoded_pairs = extract_features(vision, changed_pairs)
    sampler = CaptionSampler(recipe, encoded_pairs, text_only, preset.network.max_words)
    changed_validation_pairs = [pair for pair in validation_pairs if pair.changed]
    held_out = extract_features(vision, changed_validation_pairs[:MAX_LANGUAGE_VALIDATION_PAIRS])
    torch.manual_seed(preset.seed)
    network = Himec(preset.network, len(sampler.tokenizer), vision.classes)
    network.vision = vision
    network.gate = gate
    language = LanguageWithPhraseDecoder(preset.network, network.language).to(job.device)
    draw_validation_sample = partial(sampler.draw_consensus_sample, held_out) if held_out else None
    train_language(
        CaptionLoss(language, sampler.tokenizer, recipe.phrase_weight),
        vision.classes,
        sampler.draw_sample,
        recipe,
        preset.seed,
        job.run.get_checkpoint_path("language"),
        draw_validation_sample=draw_validation_sample,
    )
    job.run.save_result(network, sampler.tokenizer.words)
