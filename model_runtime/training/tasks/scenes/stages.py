"""Trains the scene captioner's stages with each seed, and keeps the best result on `val`."""

import logging
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from model_runtime.core.atomic import write_text_atomically
from model_runtime.core.scene_classes import OTHER, SCENE_CLASSES
from model_runtime.datasets.images import read_cached_image
from model_runtime.datasets.naip import Site
from model_runtime.datasets.ucm import SceneImage
from model_runtime.engines.torch_engine import TorchEngine
from model_runtime.evaluation.caption_scores import build_text_metrics
from model_runtime.evaluation.metrics import compute_metric_values
from model_runtime.evaluation.seed_statistics import SeedScores, format_seed_table
from model_runtime.networks.scene_captioner import SceneLanguage, SceneNetwork
from model_runtime.networks.scene_vision import SceneVision
from model_runtime.predictors.decoding import decode_greedy
from model_runtime.text.tokenizer import Tokenizer
from model_runtime.training.data.loading import RandomBatchDataset
from model_runtime.training.loop import fit
from model_runtime.training.optimizer import ParameterGroups
from model_runtime.training.preset import ScenePreset
from model_runtime.training.run_directory import RunDirectory
from model_runtime.training.tasks.scenes.adversarial import (
    AdversarialLoss,
    AdversarialSampler,
    compute_caption_losses,
)
from model_runtime.training.tasks.scenes.caption_dataset import (
    EncodedView,
    SceneCaptionSampler,
    extract_features,
    generate_language_views,
    stack_decoder_inputs,
)
from model_runtime.training.tasks.scenes.image_dataset import View, ViewSampler
from model_runtime.training.tasks.scenes.vision import train_scene_vision

logger = logging.getLogger(__name__)

COLUMNS = {
    "cider": "CIDEr-D",
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "captions": "Distinct captions",
    "word_pairs": "Distinct word pairs",
}


def train_scene_captioner(
    preset: ScenePreset,
    images: list[SceneImage],
    sites: list[Site],
    validation: list[SceneImage],
    run: RunDirectory,
    device: str,
) -> None:
    """Train one vision network, and one caption decoder for each seed.

    Args:
        preset: The network and the recipes.
        images: The UCM training images.
        sites: NAIP sites, which add coarser imagery and open land. May be empty.
        validation: The images whose CIDEr-D selects the stage and the seed.
        run: Receives the checkpoints, the selected network and the table `stages.md`.
        device: The torch device.
    """
    max_words = preset.network.max_words
    vision = SceneVision(preset.network, SCENE_CLASSES).to(device)
    view_sampler = ViewSampler(preset.vision, images, sites)
    checkpoint = run.get_checkpoint_path("vision")
    train_scene_vision(vision, view_sampler, preset.vision, preset.seed, checkpoint)
    views = extract_features(vision, generate_language_views(view_sampler, preset.language.views))
    sampler = SceneCaptionSampler(images, views, preset.language.consensus_share, max_words)
    any_scene = frozenset(range(OTHER))
    validation_views = extract_features(
        vision, (View(read_cached_image(image.path), any_scene) for image in validation)
    )

    network = SceneNetwork(preset.network, len(sampler.tokenizer), SCENE_CLASSES)
    network.vision = vision
    seed_scores: SeedScores = {}
    candidates = []
    for seed in preset.language.seeds:
        for stage, language in _train_stages(preset, sampler, seed, run, device):
            network.language = deepcopy(language)
            captions = _decode_captions(network, sampler.tokenizer, validation_views, max_words)
            scores = _score_captions(validation, captions)
            logger.info("Stage %s, seed %d: %s", stage, seed, scores)
            seed_scores.setdefault(stage, []).append(scores)
            candidates.append((scores["cider"], f"{stage}, seed {seed}", network.language))
    _, best_label, network.language = max(candidates, key=lambda candidate: candidate[0])
    table = format_seed_table(seed_scores, COLUMNS, "Stage, on val")
    write_text_atomically(run.path / "stages.md", f"{table}\nKept: {best_label}.\n")
    run.save_result(network, sampler.tokenizer.words)


def _train_stages(
    preset: ScenePreset, sampler: SceneCaptionSampler, seed: int, run: RunDirectory, device: str
) -> Iterator[tuple[str, SceneLanguage]]:
    """Train one decoder in place, and yield it with the stage's label after each enabled stage."""
    torch.manual_seed(seed)
    language = SceneLanguage(preset.network, len(sampler.tokenizer), SCENE_CLASSES).to(device)
    fit(
        nn.ModuleList([language]).train(),
        [(language.parameters(), preset.language.learning_rate)],
        RandomBatchDataset(sampler.draw_sample, sampler.collate, preset.language.batch_size, seed),
        partial(compute_caption_losses, language),
        preset.language,
        seed,
        run.get_checkpoint_path(f"fusion_{seed}"),
    )
    yield "Fusion", language

    recipe = preset.adversarial
    adversarial = AdversarialSampler(sampler)
    for stage, is_enabled in (("retrieval", recipe.retrieval), ("relevance", recipe.relevance)):
        if not is_enabled:
            continue
        torch.manual_seed(seed)
        loss = AdversarialLoss(
            language,
            sampler,
            recipe.reward_weight,
            preset.network.max_words,
            use_relevance=stage == "relevance",
        )
        # The discriminator is untrained, so it takes the first stage's learning rate.
        groups: ParameterGroups = [
            (language.parameters(), recipe.learning_rate),
            (loss.discriminator.parameters(), preset.language.learning_rate),
        ]
        fit(
            nn.ModuleList([language, loss.discriminator]).train(),
            groups,
            RandomBatchDataset(
                adversarial.draw_sample, adversarial.collate, recipe.batch_size, seed
            ),
            loss.compute_losses,
            recipe,
            seed,
            run.get_checkpoint_path(f"{stage}_{seed}"),
        )
        yield stage.capitalize(), language


@torch.no_grad()
def _decode_captions(
    network: SceneNetwork, tokenizer: Tokenizer, views: list[EncodedView], max_words: int
) -> list[str]:
    device = network.vision.encoder.mean.device
    engine = TorchEngine(network, device.type)
    memory = network.language(*(tensor.to(device) for tensor in stack_decoder_inputs(views)))
    return decode_greedy(engine, memory, [()] * len(views), tokenizer, max_words)


def _score_captions(images: list[SceneImage], captions: list[str]) -> dict[str, float]:
    metrics = build_text_metrics([image.captions for image in images], captions)
    bigrams = {bigram for caption in captions for bigram in pairwise(caption.split())}
    diversity = {"captions": len(set(captions)), "word_pairs": len(bigrams)}
    return compute_metric_values(metrics, len(captions)) | diversity
