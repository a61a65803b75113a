"""The features, attributes and target captions that the scene caption decoder trains on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from model_runtime.core.scene_classes import (
    OPEN_LAND,
    SCENE_CLASSES,
    SCENES,
    encode_scene_attributes,
    find_unsupported_words,
    get_objects_above,
)
from model_runtime.core.tiles import Floats
from model_runtime.core.tokens import SPECIAL_TOKENS
from model_runtime.datasets.images import read_cached_image
from model_runtime.datasets.ucm import SceneImage
from model_runtime.evaluation.inference import iterate_batches
from model_runtime.networks.scene_vision import SceneVision
from model_runtime.text.spelling import correct_spelling
from model_runtime.text.tokenizer import Tokenizer
from model_runtime.training.data.token_batches import encode_sentences
from model_runtime.training.tasks.scenes.caption_index import build_caption_indexes
from model_runtime.training.tasks.scenes.image_dataset import (
    View,
    ViewSampler,
    draw_image_view,
    draw_site_view,
)

OPEN_LAND_CAPTION = "it is a piece of open land"
FEATURE_BATCH_SIZE = 16
# Perturbing the attributes makes the decoder follow them rather than the features.
OBJECT_DROPOUT_PROBABILITY = 0.25
ATTRIBUTE_SWAP_PROBABILITY = 0.1
OBJECT_KEEP_PROBABILITY = 0.6


@dataclass(frozen=True)
class EncodedView:
    """The vision network's output for one view.

    Attributes:
        features: (1 + O, W): the scene's features, and then each object class's.
        scene: The most probable of the view's acceptable scene classes.
        objects: The predicted object classes.
        captions: The view's reference captions, if any, with corrected spelling.
    """

    features: Floats
    scene: int
    objects: frozenset[str]
    captions: tuple[str, ...]


class CaptionBatch(NamedTuple):
    """Features (N, 1 + O, W), attributes (N, A) and target tokens (N, T)."""

    features: Tensor
    attributes: Tensor
    tokens: Tensor


CaptionSample = tuple[EncodedView, str]


@torch.no_grad()
def extract_features(vision: SceneVision, views: Iterable[View]) -> list[EncodedView]:
    """Run `vision`, in evaluation mode, on each view."""
    device = vision.eval().encoder.mean.device
    encoded = []
    for batch in iterate_batches(views, FEATURE_BATCH_SIZE):
        images = torch.from_numpy(np.stack([view.pixels for view in batch])).to(device)
        tags, _, features = (output.cpu().numpy() for output in vision(images))
        for view, logits, view_features in zip(batch, tags, features, strict=True):
            scene = max(view.scenes, key=logits.__getitem__)
            objects = get_objects_above(logits[len(SCENES) :], SCENE_CLASSES)
            captions = tuple(map(correct_spelling, view.captions))
            encoded.append(EncodedView(view_features, scene, objects, captions))
    return encoded


def generate_language_views(sampler: ViewSampler, views_per_image: int) -> Iterator[View]:
    """Yield every image unaltered, then augmented copies, then mosaics and NAIP sites."""
    rng = np.random.default_rng(0)
    for image in sampler.images:
        pixels = read_cached_image(image.path)
        yield View(pixels, frozenset({image.scene}), image.objects, image.captions)
    yield from (draw_image_view(image, rng) for image in sampler.images * (views_per_image - 1))
    yield from (sampler.draw_mosaic(image, rng) for image in sampler.images[::3])
    yield from (draw_site_view(*site, rng) for site in sampler.sites)


def stack_decoder_inputs(views: Sequence[EncodedView]) -> tuple[Tensor, Tensor]:
    """Return the features (N, 1 + O, W) and the attributes (N, A) of `views`."""
    features = np.stack([view.features for view in views])
    attributes = np.stack(
        [encode_scene_attributes(view.scene, view.objects, SCENE_CLASSES) for view in views]
    )
    return torch.from_numpy(features), torch.from_numpy(attributes)


class SceneCaptionSampler:
    """Draws encoded views with target captions.

    Attributes:
        captioned_views: The views that have reference captions.
        tokenizer: Covers every target caption.
    """

    def __init__(
        self,
        images: Sequence[SceneImage],
        views: list[EncodedView],
        consensus_probability: float,
        max_words: int,
    ) -> None:
        """Index the training images.

        Args:
            images: The training images.
            views: The encoded `generate_language_views`, which begin with `images` unaltered.
            consensus_probability: How often the consensus replaces a view's own caption.
            max_words: Target captions are shorter than this.
        """
        self._consensus_probability = consensus_probability
        self._max_words = max_words
        image_features = np.stack([view.features[0] for view in views[: len(images)]])
        self._indexes = build_caption_indexes(images, image_features, max_words)
        self._views = [view for view in views if view.scene in (*self._indexes, OPEN_LAND)]
        self.captioned_views = [view for view in self._views if view.captions]
        words = set(OPEN_LAND_CAPTION.split())
        for index in self._indexes.values():
            words.update(" ".join(index.candidates).split())
        self.tokenizer = Tokenizer([*SPECIAL_TOKENS, *sorted(words)])

    def draw_sample(self, rng: Generator) -> CaptionSample:
        """Return a view, whose attributes may be perturbed, and a caption that fits them."""
        view = self._views[rng.integers(len(self._views))]
        draw = rng.random()
        if draw < ATTRIBUTE_SWAP_PROBABILITY:
            other = self._views[rng.integers(len(self._views))]
            view = EncodedView(view.features, other.scene, other.objects, ())
        elif draw < ATTRIBUTE_SWAP_PROBABILITY + OBJECT_DROPOUT_PROBABILITY:
            names = (
                name for name in sorted(view.objects) if rng.random() < OBJECT_KEEP_PROBABILITY
            )
            view = replace(view, objects=frozenset(names))
        elif view.captions and rng.random() >= self._consensus_probability:
            caption = view.captions[rng.integers(len(view.captions))]
            is_short = len(caption.split()) < self._max_words
            if is_short and not find_unsupported_words(caption, view.objects):
                return view, caption
        if view.scene == OPEN_LAND:
            return view, OPEN_LAND_CAPTION
        query = view.features[0] if view.captions else None
        return view, self._indexes[view.scene].select_consensus(query, view.objects)

    def collate(self, samples: Sequence[CaptionSample]) -> CaptionBatch:
        """Stack the results of `draw_sample`."""
        views, captions = zip(*samples, strict=True)
        tokens = encode_sentences(captions, self.tokenizer)
        return CaptionBatch(*stack_decoder_inputs(views), tokens)

    def retrieve_captions(self, view: EncodedView, count: int, rng: Generator) -> list[str]:
        """Draw `count` reference captions of training images that are similar to `view`."""
        index = self._indexes[view.scene]
        rows = rng.choice(len(index.captions), count, p=index.compute_weights(view.features[0]))
        return [index.captions[row][rng.integers(len(index.captions[row]))] for row in rows]
