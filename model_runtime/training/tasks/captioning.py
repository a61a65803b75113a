"""The paper's training: the whole network learns from captions alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from model_runtime.core.errors import InvalidOptionError
from model_runtime.core.tiles import GAP_FILL, Pixels
from model_runtime.core.tokens import NO_CHANGE_TOKEN, SPECIAL_TOKENS
from model_runtime.datasets.images import read_cached_image
from model_runtime.datasets.pairs import Pair
from model_runtime.networks.config import NetworkConfig
from model_runtime.networks.himec import CaptionOnlyHimec, LanguageWithPhraseDecoder
from model_runtime.text.lexicon import FLIP_WORD_MAPS, HORIZONTAL_FLIP_WORDS, VERTICAL_FLIP_WORDS
from model_runtime.text.rewriting import flip_caption
from model_runtime.text.tokenizer import Tokenizer
from model_runtime.training.data.imagery.records import DataDirectories
from model_runtime.training.data.loading import EpochBatchDataset
from model_runtime.training.data.token_batches import find_frequent_words
from model_runtime.training.job import TrainingJob
from model_runtime.training.loop import ProgressCallback, fit
from model_runtime.training.precision import create_autocast
from model_runtime.training.preset import CaptioningPreset, CaptioningRecipe
from model_runtime.training.pretraining import load_pretrained
from model_runtime.training.tasks.language import CaptionLoss, CaptionTargets, encode_targets
from model_runtime.training.validation import create_loss_validation

FlipWordMap = dict[str, str]
"""One of `FLIP_WORD_MAPS`. It identifies a flip by the position words that the flip exchanges."""


class CaptioningBatch(NamedTuple):
    """Images (N, 2, H, W, 3) or cached backbone features (N, 2, C, h, w), with their targets."""

    inputs: Tensor
    targets: CaptionTargets


def train_caption_only_model(preset: CaptioningPreset, job: TrainingJob) -> None:
    """Train the paper's network from scratch and store the result in `job.run`.

    Raises:
        InvalidOptionError: The job has other data sets, which have no change captions.
    """
    if job.directories != DataDirectories(job.directories.dataset):
        raise InvalidOptionError(
            "A [captioning] preset uses captions only. Omit --naip, --ucm and --world."
        )
    dataset, pairs, validation_pairs = job.load_pairs()
    job.initialize_run(
        [dataset.credit], [preset.captioning.pretrained], [pair.name for pair in pairs]
    )
    tokenizer = build_captioning_tokenizer(pairs)
    network = CaptionOnlyHimec(preset.network, len(tokenizer)).to(job.device)
    network.to(memory_format=torch.channels_last)
    checkpoint = job.run.get_checkpoint_path("captioning")
    if not checkpoint.exists():
        load_pretrained(network.vision.encoder.backbone, preset.captioning.pretrained)
    trainer = CaptioningTrainer(network, preset.network, tokenizer, preset.captioning)
    trainer.train(pairs, preset.seed, checkpoint, validation_pairs=validation_pairs)
    job.run.save_result(network, tokenizer.words)


def build_captioning_tokenizer(pairs: Sequence[Pair]) -> Tokenizer:
    """Return a tokenizer for the frequent words of changed pairs, closed under flips."""
    words = find_frequent_words(
        caption for pair in pairs if pair.changed for caption in pair.captions
    )
    words |= {flip_caption(word, flip) for word in words for flip in FLIP_WORD_MAPS}
    return Tokenizer([*SPECIAL_TOKENS, NO_CHANGE_TOKEN, *sorted(words)])


def read_transformed_image(path: Path, flip: FlipWordMap, angle: float = 0) -> Pixels:
    """Return an image (H, W, 3), flipped and then rotated anticlockwise by `angle` degrees."""
    image = read_cached_image(path)
    if VERTICAL_FLIP_WORDS.keys() <= flip.keys():
        image = image[::-1]
    if HORIZONTAL_FLIP_WORDS.keys() <= flip.keys():
        image = image[:, ::-1]
    height, width = image.shape[:2]
    rotation = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, 1)
    rotated = cv2.warpAffine(image, rotation, (width, height), borderValue=(GAP_FILL,) * 3)
    return np.asarray(rotated, np.uint8)


def fuse_cached_features(network: CaptionOnlyHimec, features: Tensor) -> Tensor:
    """Return the fused features (N, C, h, w) for cached backbone features (N, 2, C, h, w)."""
    dates = features.to(network.vision.encoder.mean.device).transpose(0, 1).flatten(0, 1)
    return network.vision.fuse_dates([dates.float()])[-1]


@dataclass(frozen=True)
class _PairLoader:
    """Loads augmented pairs, each with one of its captions."""

    pairs: Sequence[Pair]
    tokenizer: Tokenizer
    max_words: int
    max_rotation: float
    cached_features: Tensor | None

    def load_sample(self, index: int, rng: Generator) -> tuple[Tensor, str]:
        pair = self.pairs[index]
        if self.cached_features is None:
            flip = FLIP_WORD_MAPS[rng.integers(len(FLIP_WORD_MAPS))]
            angle = rng.uniform(-1, 1) * self.max_rotation
            images = [
                read_transformed_image(path, flip, angle) for path in (pair.before, pair.after)
            ]
            inputs = torch.from_numpy(np.stack(images))
        else:
            flip_index = int(rng.integers(self.cached_features.shape[1]))
            flip = FLIP_WORD_MAPS[flip_index]
            inputs = self.cached_features[index, flip_index]
        if not pair.changed:
            return inputs, NO_CHANGE_TOKEN
        words = flip_caption(pair.captions[rng.integers(len(pair.captions))], flip).split()
        return inputs, " ".join(words[: self.max_words])

    def collate(self, samples: list[tuple[Tensor, str]]) -> CaptioningBatch:
        inputs, captions = zip(*samples, strict=True)
        return CaptioningBatch(torch.stack(inputs), encode_targets(captions, self.tokenizer))


class CaptioningTrainer:
    """Trains a caption-only network in place.

    Attributes:
        language: The language network with the phrase decoder, which only training uses.
    """

    def __init__(
        self,
        network: CaptionOnlyHimec,
        config: NetworkConfig,
        tokenizer: Tokenizer,
        recipe: CaptioningRecipe,
    ) -> None:
        self._network = network
        self._config = config
        self._recipe = recipe
        self._device = network.vision.encoder.mean.device
        self.language = LanguageWithPhraseDecoder(config, network.language).to(self._device)
        self._loss = CaptionLoss(self.language, tokenizer, recipe.phrase_weight)

    def train(
        self,
        pairs: Sequence[Pair],
        seed: int,
        checkpoint: Path,
        *,
        cached_features: Tensor | None = None,
        validation_pairs: Sequence[Pair] = (),
        worker_count: int | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> None:
        """Train for the recipe's epochs.

        Args:
            pairs: The training pairs. Each epoch visits each of them once.
            seed: Seeds the order of the pairs and the augmentation.
            checkpoint: The file that training is saved to, and resumed from if it exists.
            cached_features: The backbone's last stage (pairs, flips, 2, C, h, w) on the CPU, for
                the first flips of `FLIP_WORD_MAPS`. If given, the backbone is not trained.
            validation_pairs: The pairs for the validation curve.
            worker_count: The number of data loader processes. None lets `fit` choose.
            on_progress: The progress callback of `fit`.
        """
        vision = self._network.vision
        if cached_features is None:
            modules = nn.ModuleList([vision, self.language])
            compute_losses = self._compute_image_losses
        else:
            modules = nn.ModuleList([vision.directional, vision.context, self.language])
            compute_losses = self._compute_feature_losses
        modules.train().requires_grad_(True)
        schedule = self._recipe.to_schedule(len(pairs))
        validation = None
        if validation_pairs:
            validation = create_loss_validation(
                self._create_dataset(validation_pairs, seed, 0, None),
                self._compute_image_losses,
                self._device,
                schedule.steps,
            )
        fit(
            modules,
            [(modules.parameters(), schedule.learning_rate)],
            self._create_dataset(pairs, seed, self._recipe.largest_rotation, cached_features),
            compute_losses,
            schedule,
            seed,
            checkpoint,
            constant_adam=True,
            validation=validation,
            worker_count=worker_count,
            on_progress=on_progress,
        )
        modules.eval()

    def _create_dataset(
        self, pairs: Sequence[Pair], seed: int, max_rotation: float, cached_features: Tensor | None
    ) -> EpochBatchDataset[tuple[Tensor, str], CaptioningBatch]:
        loader = _PairLoader(
            pairs, self._loss.tokenizer, self._config.max_words, max_rotation, cached_features
        )
        return EpochBatchDataset(
            loader.load_sample, len(pairs), loader.collate, self._recipe.batch_size, seed
        )

    def _compute_image_losses(self, batch: CaptioningBatch) -> dict[str, Tensor]:
        with create_autocast(self._device):
            features = self._network.vision(*batch.inputs.unbind(1))[-1]
            return self._loss.compute_losses(features, None, batch.targets)

    def _compute_feature_losses(self, batch: CaptioningBatch) -> dict[str, Tensor]:
        with create_autocast(self._device):
            features = fuse_cached_features(self._network, batch.inputs)
            return self._loss.compute_losses(features, None, batch.targets)
