"""Trains and scores one network configuration on a frozen backbone's cached features."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from model_runtime.core.atomic import replace_file_atomically
from model_runtime.core.tokens import NO_CHANGE_TOKEN
from model_runtime.datasets.pairs import Pair
from model_runtime.engines.torch_engine import TorchEngine
from model_runtime.evaluation.caption_scores import build_change_metrics
from model_runtime.evaluation.metrics import compute_metric_values
from model_runtime.networks.config import CASCADES
from model_runtime.networks.encoder import ImageEncoder
from model_runtime.networks.himec import CaptionOnlyHimec
from model_runtime.predictors.decoding import compute_first_token_change_logits, decode_greedy
from model_runtime.text.normalization import UNCHANGED_SENTENCE
from model_runtime.training.data.token_batches import encode_sentences, extract_phrase
from model_runtime.training.preset import CaptioningPreset
from model_runtime.training.pretraining import load_pretrained
from model_runtime.training.tasks.captioning import (
    CaptioningTrainer,
    FlipWordMap,
    build_captioning_tokenizer,
    fuse_cached_features,
    read_transformed_image,
)

SCORING_BATCH_SIZE = 256


@dataclass(frozen=True)
class EncodedSplit:
    """A split's pairs, with the backbone's last stage, (pairs, flips, dates, C, h, w)."""

    pairs: list[Pair]
    features: Tensor


@torch.no_grad()
def encode_split(
    pairs: list[Pair],
    flips: Sequence[FlipWordMap],
    preset: CaptioningPreset,
    cache_path: Path,
    device: str,
) -> EncodedSplit:
    """Run the pretrained backbone on each flip of each pair, unless `cache_path` exists.

    Args:
        pairs: The pairs of one split.
        flips: The flips to apply to both dates of each pair.
        preset: Gives the backbone, its pretrained weights and the seed.
        cache_path: The safetensors file of the float16 features, indexed by pair, flip and date.
        device: A torch device name.
    """
    if not cache_path.exists():
        config = preset.network
        torch.manual_seed(preset.seed)
        encoder = ImageEncoder(config.backbone, config.stages, config.input_size)
        load_pretrained(encoder.backbone, preset.captioning.pretrained)
        encoder.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        features = []
        for pair in tqdm(pairs, cache_path.stem, mininterval=2):
            paths = pair.before, pair.after
            images = [read_transformed_image(path, flip) for flip in flips for path in paths]
            encoded = encoder(torch.from_numpy(np.stack(images)).to(device))[-1]
            features.append(encoded.unflatten(0, (-1, 2)).half().cpu())
        with replace_file_atomically(cache_path) as temporary_path:
            save_file({"features": torch.stack(features).contiguous()}, temporary_path)
    return EncodedSplit(pairs, load_file(cache_path)["features"])


class Trial:
    """One configuration of the caption-only network, with one seed."""

    def __init__(self, preset: CaptioningPreset, training: EncodedSplit, device: str) -> None:
        """Initialize the network of `preset`, with the vocabulary of `training`."""
        self._preset = preset
        self._training = training
        self._device = device
        self._tokenizer = build_captioning_tokenizer(training.pairs)
        torch.manual_seed(preset.seed)
        self._network = CaptionOnlyHimec(preset.network, len(self._tokenizer)).to(device)
        self._trainer = CaptioningTrainer(
            self._network, preset.network, self._tokenizer, preset.captioning
        )

    def train(self, checkpoint: Path) -> None:
        """Train everything but the backbone, resuming from `checkpoint`."""
        self._trainer.train(
            self._training.pairs,
            self._preset.seed,
            checkpoint,
            cached_features=self._training.features,
        )

    @torch.no_grad()
    def compute_scores(
        self, split: EncodedSplit, validation: EncodedSplit
    ) -> dict[str, dict[str, float]]:
        """Score the trained network.

        Args:
            split: The pairs whose captions are scored.
            validation: The pairs on which a cascade's state distance is measured.

        Returns:
            The scores under "own". A cascade also has "permuted", for which each pair gets
            another pair's phrase state.
        """
        queries = self._encode_queries(split)
        if self._preset.network.slot not in CASCADES:
            return {"own": self._score_captions(split, queries, None)}
        states = self._trainer.language.compute_phrase_state(queries)
        order = np.random.default_rng(self._preset.seed).permutation(len(states)).tolist()
        distance = self._compute_state_distance(validation)
        return {
            "own": self._score_captions(split, queries, states) | {"distance": distance},
            "permuted": self._score_captions(split, queries, states[order]),
        }

    def _encode_queries(self, split: EncodedSplit) -> Tensor:
        encode = self._network.language.query_encoder
        batches = split.features[:, 0].split(SCORING_BATCH_SIZE)
        return torch.cat([encode(fuse_cached_features(self._network, batch)) for batch in batches])

    def _score_captions(
        self, split: EncodedSplit, queries: Tensor, slot: Tensor | None
    ) -> dict[str, float]:
        engine = TorchEngine(self._network, self._device)
        memory = self._network.language.build_scene_memory(queries, slot)
        banned_words = [{NO_CHANGE_TOKEN}] * len(memory)
        max_words = self._preset.network.max_words
        sentences = decode_greedy(engine, memory, banned_words, self._tokenizer, max_words)
        is_changed = compute_first_token_change_logits(engine, memory, self._tokenizer) >= 0
        captions = np.where(is_changed, sentences, UNCHANGED_SENTENCE).tolist()
        return compute_metric_values(build_change_metrics(split.pairs, captions), len(captions))

    def _compute_state_distance(self, split: EncodedSplit) -> float:
        """Return the mean cosine distance of teacher-forced from autoregressive phrase states."""
        samples = [
            (row, extract_phrase(caption))
            for row, pair in enumerate(split.pairs)
            if pair.changed
            for caption in pair.captions
        ]
        if not samples:
            return float("nan")
        rows, phrases = zip(*samples, strict=True)
        queries = self._encode_queries(split)[list(rows)]
        tokens = encode_sentences(phrases, self._tokenizer)
        tokens = tokens[:, : self._preset.network.max_words + 1].to(self._device)
        teacher_forced = self._trainer.language.compute_phrase_state(queries, tokens)
        autoregressive = self._trainer.language.compute_phrase_state(queries)
        return float(1 - functional.cosine_similarity(teacher_forced, autoregressive).mean())
