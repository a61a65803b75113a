"""Labels reviewed pairs from their captions, with the base model's masks as pseudo-labels."""

from collections.abc import Sequence

import numpy as np
import torch

from model_runtime.core.records import Change, Kind
from model_runtime.core.tiles import Floats
from model_runtime.datasets.date_masks import get_date_mask_paths
from model_runtime.datasets.images import read_image, read_mask
from model_runtime.datasets.pairs import Pair
from model_runtime.predictors.postprocess import MIN_BUILDING_PIXELS
from model_runtime.text.lexicon import REMOVAL_WORDS
from model_runtime.text.parser import parse_change_type, parse_tags
from model_runtime.training.data.imagery.labels import ANY_COVER, UNKNOWN
from model_runtime.training.data.imagery.photometric import LUMA
from model_runtime.training.data.imagery.random_crop import TRAINING_PIXEL_SIZE_M
from model_runtime.training.data.imagery.sample import LabelledImage, Scene, TaggedTile
from model_runtime.training.tasks.vision_logits import GroundedVision, compute_logits

PRESENCE_TAGS = (Change.APPEARED.value, Change.REMOVED.value)
"""For each mask channel, the tag that says that it has a building whose outline is unknown."""
MASK_CHANNELS = {Kind.BUILT: [0], Kind.REMOVED: [1], Kind.REPLACED: [0, 1]}
# A model that misses changes also under-segments, and self-training would reinforce that. Its mask
# logits get an offset that grows with its miss rate on the reviewed changes, up to these values.
MAX_LOGIT_OFFSET = 2.0
MAX_MISS_RATE = 0.15
# Pixels whose logit is nearer to 0 than this are left unknown.
MIN_CONFIDENT_LOGIT = 0.5


def label_reviewed_pairs(
    vision: GroundedVision, pairs: Sequence[Pair], threshold: float
) -> list[Scene]:
    """Return a scene for each pair, with pseudo-labels where a changed pair has no mask.

    Args:
        vision: The base model's vision network.
        pairs: The reviewed pairs.
        threshold: The change logit from which the base model calls a tile changed.
    """
    scenes = list(map(_load_scene, pairs))
    rows = [row for row, pair in enumerate(pairs) if pair.changed and not pair.mask]
    if not rows:
        return scenes
    predictions = [_predict_with_tta(vision, scenes[row]) for row in rows]
    miss_count = sum(change_logit < threshold for change_logit, _ in predictions)
    offset = MAX_LOGIT_OFFSET * min(1, miss_count / len(rows) / MAX_MISS_RATE)
    for row, (_, mask_logits) in zip(rows, predictions, strict=True):
        _label_named_change(scenes[row], pairs[row].captions[0], mask_logits + offset)
    return scenes


def _load_scene(pair: Pair) -> Scene:
    """Return the pair with the tags that its caption states. Its land cover is unknown."""
    paths = (pair.before, pair.after)
    images = [LabelledImage.from_pixels(read_image(path), ANY_COVER) for path in paths]
    tags = {"changed": float(bool(pair.changed))}
    mask = np.zeros_like(images[0].change)
    scene = Scene(
        "review", pair.name, TRAINING_PIXEL_SIZE_M, images, mask, [TaggedTile(0, 0, tags)]
    )
    date_mask_paths = get_date_mask_paths(pair.mask) if pair.mask else []
    if date_mask_paths and all(path.is_file() for path in date_mask_paths):
        for image, path in zip(images, date_mask_paths, strict=True):
            image.change[read_mask(path)] = 1
    elif pair.mask:
        # These masks have no direction, and nearly all of their buildings appeared.
        images[1].change[read_mask(pair.mask)] = 1
    if pair.changed:
        scene.ground_change[:] = UNKNOWN
        caption = pair.captions[0]
        tags |= dict.fromkeys(parse_tags(caption), 1.0)
        if not REMOVAL_WORDS.isdisjoint(caption.split()):
            # The parser cannot tell whether the road was built or removed.
            tags.pop("road_built", None)
    return scene


@torch.no_grad()
def _predict_with_tta(vision: GroundedVision, scene: Scene) -> tuple[float, Floats]:
    """Return the change logit and the mask logits (2, H, W).

    The mask logits are averaged over a half rotation, and are the maximum over colour and grey.
    """
    colour = np.stack([image.pixels for image in scene.images])
    grey = np.stack([colour @ LUMA] * 3, axis=-1).astype(np.uint8)
    views = torch.from_numpy(np.stack([colour, grey])).to(vision.encoder.mean.device)
    logits = compute_logits(vision.eval(), torch.cat([views, views.flip(2, 3)]))
    mask_logits = ((logits["masks"][:2] + logits["masks"][2:].flip(2, 3)) / 2).amax(0)
    change_logit = logits["tags"][0, vision.classes.tags.index("changed")]
    return float(change_logit), mask_logits.cpu().numpy()


def _label_named_change(scene: Scene, caption: str, mask_logits: Floats) -> None:
    """Set the masks of the kind of building change that `caption` names."""
    kind = parse_change_type(caption)
    if kind not in MASK_CHANNELS:
        return
    for channel in MASK_CHANNELS[kind]:
        # The later date holds the buildings that appeared.
        plane = scene.images[1 - channel].change
        logits = mask_logits[channel]
        if np.count_nonzero(logits > 0) < MIN_BUILDING_PIXELS:
            plane[:] = UNKNOWN
            scene.tiles[0].tags[PRESENCE_TAGS[channel]] = 1.0
        else:
            plane[:] = np.where(abs(logits) < MIN_CONFIDENT_LOGIT, UNKNOWN, logits > 0)
