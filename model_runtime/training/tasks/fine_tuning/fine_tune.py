"""Fine-tunes a change model on a few captioned pairs and writes the new model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from model_runtime.core.manifest import Architecture
from model_runtime.engines.torch_engine import resolve_device
from model_runtime.networks.config import NetworkConfig
from model_runtime.networks.factory import load_network
from model_runtime.networks.himec import CaptionOnlyHimec, Himec, LanguageWithPhraseDecoder
from model_runtime.text.tokenizer import Tokenizer
from model_runtime.training.data.caption_dataset import extract_features
from model_runtime.training.data.imagery.records import SourceRecords
from model_runtime.training.data.loading import RandomBatchDataset
from model_runtime.training.export.calibration_tiles import read_calibration_pairs
from model_runtime.training.export.model_writer import stage_model, write_model
from model_runtime.training.loop import ProgressCallback, fit
from model_runtime.training.preset import CaptioningRecipe, Schedule
from model_runtime.training.pretraining import group_parameters
from model_runtime.training.tasks.captioning import CaptioningTrainer
from model_runtime.training.tasks.fine_tuning.comparison import Comparison, compare_models
from model_runtime.training.tasks.fine_tuning.dataset import ReviewSampler
from model_runtime.training.tasks.fine_tuning.language import (
    ReplayCaptionSampler,
    extend_vocabulary,
)
from model_runtime.training.tasks.fine_tuning.losses import TuningLoss
from model_runtime.training.tasks.fine_tuning.plan import TuningPlan
from model_runtime.training.tasks.fine_tuning.pseudo_labels import label_reviewed_pairs
from model_runtime.training.tasks.language import CaptionLoss, train_language

SEED = 42
LICENCE_SUFFIX = " The terms of the imagery that it was fine-tuned on apply too."
VISION_SCHEDULE = Schedule(steps=1, batch_size=6, learning_rate=5e-4, weight_decay=0)
BACKBONE_RATE_FACTOR = 0.5
# Interpolating with the base weights limits forgetting, since the base imagery cannot be replayed.
TUNED_WEIGHT_FRACTION = 0.6
LANGUAGE_SCHEDULE = Schedule(steps=150, batch_size=32, learning_rate=1e-3, weight_decay=0)
CAPTIONING_RECIPE = CaptioningRecipe(
    epochs=1, batch_size=6, learning_rate=5e-5, pretrained="", largest_rotation=10, phrase_weight=0
)
# The reported progress at the end of each stage. Export and comparison take the rest.
VISION_END_PROGRESS = 0.75
LANGUAGE_END_PROGRESS = 0.88
# Batches are small, and the plugin's worker process should have no children to cancel.
WORKER_COUNT = 0


class _TuningResult(NamedTuple):
    tokenizer: Tokenizer
    unused_caption_count: int


@dataclass(frozen=True)
class _TuningContext:
    plan: TuningPlan
    config: NetworkConfig
    tokenizer: Tokenizer
    checkpoint_directory: Path
    on_progress: ProgressCallback | None

    def scale_progress(self, start: float, stop: float) -> ProgressCallback | None:
        """Return a callback that maps a stage's progress to the range from `start` to `stop`."""
        report = self.on_progress
        return report and (lambda fraction: report(start + fraction * (stop - start)))


def fine_tune(plan: TuningPlan, on_progress: ProgressCallback | None = None) -> Comparison:
    """Write the fine-tuned model to `plan.output`, and compare it with the base model.

    Args:
        plan: The validated job.
        on_progress: Receives the completed fraction. It replaces the progress bars.
    """
    base = plan.base.manifest
    training_names = {pair.name for pair in plan.training_pairs}
    validation_names = {pair.name for pair in plan.validation_pairs}
    with stage_model(plan.output, overwrite=plan.overwrite) as directory:
        torch.manual_seed(SEED)
        network = load_network(plan.base).to(resolve_device(plan.device))
        network.to(memory_format=torch.channels_last)
        context = _TuningContext(
            plan, NetworkConfig(**base.network), Tokenizer(base.vocabulary), directory, on_progress
        )
        result = TUNING_TASKS[base.architecture](network, context)
        manifest = replace(
            base,
            name=plan.name,
            licence=base.licence.removesuffix(LICENCE_SUFFIX) + LICENCE_SUFFIX,
            training_data=list(dict.fromkeys([*base.training_data, plan.credit])),
            vocabulary=result.tokenizer.words,
            seen_pairs=sorted(training_names.union(base.seen_pairs)),
            held_pairs=sorted(validation_names.union(base.held_pairs)),
        )
        calibration_inputs = read_calibration_pairs(SourceRecords(plan.training_pairs))
        tuned = write_model(network, manifest, calibration_inputs, directory)
        before, after = compare_models(plan.base, tuned, plan.validation_pairs)
        replace(tuned.manifest, scores={"held_out": dict(after)}).write(directory)
    return Comparison(
        output=str(plan.output),
        trained=len(plan.training_pairs),
        held_out=len(plan.validation_pairs),
        before=before,
        after=after,
        new_words=manifest.vocabulary[len(base.vocabulary) :],
        unused_captions=result.unused_caption_count,
        licence=manifest.licence,
    )


def _tune_grounded_model(network: Himec, context: _TuningContext) -> _TuningResult:
    # The gate imitates the base weights, and would clear the changes that tuning adds.
    network.gate = None
    on_progress = context.scale_progress(0, VISION_END_PROGRESS)
    tune_vision(network, context.plan, context.checkpoint_directory, on_progress)
    return _tune_language(network, context)


def tune_vision(
    network: Himec,
    plan: TuningPlan,
    checkpoint_directory: Path,
    on_progress: ProgressCallback | None = None,
) -> None:
    """Tune `network.vision` in place on the decisions and masks of `plan.training_pairs`."""
    # Evaluation mode keeps the batch statistics of the base model's imagery.
    vision = network.vision.eval()
    threshold = plan.base.manifest.change_threshold
    scenes = label_reviewed_pairs(vision, plan.training_pairs, threshold)
    base_parameters = [parameter.detach().clone() for parameter in vision.parameters()]
    # The loss decides at logit 0, so the calibrated threshold moves into the bias meanwhile.
    tags = network.classes.tags
    change_bias = vision.change_head.get_parameter("classify.2.bias").data[tags.index("changed")]
    change_bias -= threshold
    schedule = replace(VISION_SCHEDULE, steps=plan.steps)
    loss = TuningLoss(vision)
    sampler = ReviewSampler(scenes, loss.tag_names)
    backbone = vision.encoder.backbone
    fit(
        vision,
        group_parameters(vision, backbone, schedule.learning_rate, BACKBONE_RATE_FACTOR),
        RandomBatchDataset(sampler.draw_sample, default_collate, schedule.batch_size, SEED),
        loss,
        schedule,
        SEED,
        checkpoint_directory / "vision.pt",
        worker_count=WORKER_COUNT,
        on_progress=on_progress,
    )
    change_bias += threshold
    for parameter, base_parameter in zip(vision.parameters(), base_parameters, strict=True):
        parameter.data.lerp_(base_parameter, 1 - TUNED_WEIGHT_FRACTION)


def _tune_language(network: Himec, context: _TuningContext) -> _TuningResult:
    pairs = context.plan.training_pairs
    changed = extract_features(network.vision, [pair for pair in pairs if pair.changed])
    unchanged = extract_features(network.vision, [pair for pair in pairs if not pair.changed])
    replay_pairs = unchanged + [pair for pair in changed if not pair.captions]
    replay_features = np.stack([pair.features for pair in replay_pairs])
    sampler = ReplayCaptionSampler(
        network, context.tokenizer, changed, replay_features, context.config.max_words
    )
    captions = [sample.caption for sample in sampler.reviewed_samples]
    tokenizer = extend_vocabulary(network.language.scene_decoder, context.tokenizer, captions)
    language = LanguageWithPhraseDecoder(context.config, network.language)
    train_language(
        CaptionLoss(language.to(network.vision.encoder.mean.device), tokenizer, phrase_weight=0),
        network.classes,
        sampler.draw_sample,
        replace(LANGUAGE_SCHEDULE, steps=LANGUAGE_SCHEDULE.steps + context.plan.steps),
        SEED,
        context.checkpoint_directory / "language.pt",
        worker_count=WORKER_COUNT,
        on_progress=context.scale_progress(VISION_END_PROGRESS, LANGUAGE_END_PROGRESS),
    )
    return _TuningResult(tokenizer, sampler.unused_caption_count)


def _tune_caption_only_model(network: CaptionOnlyHimec, context: _TuningContext) -> _TuningResult:
    pairs = context.plan.training_pairs
    captions = [caption for pair in pairs if pair.changed for caption in pair.captions]
    tokenizer = extend_vocabulary(network.language.scene_decoder, context.tokenizer, captions)
    epochs = math.ceil(context.plan.steps * CAPTIONING_RECIPE.batch_size / len(pairs))
    recipe = replace(CAPTIONING_RECIPE, epochs=epochs)
    CaptioningTrainer(network, context.config, tokenizer, recipe).train(
        pairs,
        SEED,
        context.checkpoint_directory / "captioning.pt",
        worker_count=WORKER_COUNT,
        on_progress=context.scale_progress(0, LANGUAGE_END_PROGRESS),
    )
    return _TuningResult(tokenizer, unused_caption_count=0)


# Each task takes the network type of its own architecture.
TUNING_TASKS: dict[str, Callable[[Any, _TuningContext], _TuningResult]] = {
    Architecture.HIMEC: _tune_grounded_model,
    Architecture.SEMANTIC: _tune_grounded_model,
    Architecture.CAPTION_ONLY: _tune_caption_only_model,
}
