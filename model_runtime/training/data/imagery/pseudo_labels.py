"""Completes the scenes' partial labels with the teacher's predictions."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from model_runtime.core.atomic import replace_file_atomically
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.training.data.imagery.label_rules import get_label_rule
from model_runtime.training.data.imagery.labels import BUILDING, COVER_CLASSES, Plane
from model_runtime.training.data.imagery.random_crop import TRAINING_PIXEL_SIZE_M
from model_runtime.training.data.imagery.sample import LabelledImage, Scene
from model_runtime.training.precision import create_autocast

WINDOW_STRIDE = 192
BATCH_SIZE = 64
# Between these probabilities a pixel may or may not be a building.
POSSIBLE_BUILDING, CERTAIN_BUILDING = 0.35, 0.55
# A cover stays possible down to this fraction of the most probable one's probability.
MIN_RELATIVE_PROBABILITY = 0.3
COVER_STRIDE = 4
MAX_ANCHORS = 64


def save_pseudo_labels(teacher: nn.Module, scenes: Sequence[Scene], path: Path) -> None:
    """Predict the cover of every image of `scenes`, and store it in the NumPy archive `path`."""
    groups: dict[tuple[tuple[int, ...], float], dict[str, LabelledImage]] = {}
    for scene in scenes:
        group = groups.setdefault((scene.mask.shape, scene.pixel_size_m), {})
        group |= dict(zip(_list_keys(scene), scene.images, strict=True))
    planes: dict[str, Plane] = {}
    device = next(teacher.eval().parameters()).device
    for (shape, pixel_size_m), group in tqdm(groups.items(), "pseudo-labels", disable=None):
        keys = list(group)
        scale = pixel_size_m / TRAINING_PIXEL_SIZE_M
        batch_size = max(1, int(BATCH_SIZE * TILE_SIZE**2 / (np.prod(shape) * scale**2)))
        for start in range(0, len(keys), batch_size):
            batch = keys[start : start + batch_size]
            pixels = torch.from_numpy(np.stack([group[key].pixels for key in batch])).to(device)
            probabilities = _predict_sliding_window(teacher, pixels, scale)
            planes |= zip(batch, _encode_partial_labels(probabilities).cpu().numpy(), strict=True)
    with replace_file_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **planes)


def apply_pseudo_labels(scenes: Sequence[Scene], path: Path) -> None:
    """Narrow the cover labels with the archive at `path`, and then label the changes."""
    with np.load(path) as archive:
        for scene in scenes:
            for key, image in zip(_list_keys(scene), scene.images, strict=True):
                image.cover = merge_partial_labels(image.cover, archive[key])
    label_changes(scenes)


def label_changes(scenes: Sequence[Scene]) -> None:
    """Apply each source's change rule, and anchor crops on the changes."""

    def label_scene(scene: Scene) -> None:
        get_label_rule(scene).label_change(scene)
        planes = [scene.ground_change, *(image.change for image in scene.images)]
        points = 4 * np.argwhere(np.any([plane[::4, ::4] == 1 for plane in planes], axis=0))
        scene.anchors = points[:: len(points) // MAX_ANCHORS + 1, ::-1]

    with ThreadPoolExecutor() as pool:
        list(pool.map(label_scene, scenes))


def merge_partial_labels(known: Plane, predicted: Plane) -> Plane:
    """Return the intersection of two partial labels.

    Where they contradict each other, a single known class stands. Otherwise the union does, since
    masks omit buildings as often as the teacher invents them.
    """
    intersection = known & predicted
    is_single_class = (known & (known - 1)) == 0
    fallback = np.where(is_single_class, known, known | predicted)
    return np.where(intersection, intersection, fallback)


def _list_keys(scene: Scene) -> list[str]:
    return [f"{scene.source}/{scene.name}/{index}" for index in range(len(scene.images))]


@torch.no_grad()
def _predict_sliding_window(teacher: nn.Module, pixels: Tensor, scale: float) -> Tensor:
    """Map uint8 (N, H, W, 3) images to probabilities (N, classes, H, W), with flip averaging."""
    images = functional.interpolate(
        pixels.permute(0, 3, 1, 2).float(), scale_factor=scale, mode="bilinear"
    )
    height, width = images.shape[2:]
    padding = (0, max(TILE_SIZE - width, 0), 0, max(TILE_SIZE - height, 0))
    images = functional.pad(images, padding, mode="replicate").permute(0, 2, 3, 1)
    boxes = [
        np.s_[top : top + TILE_SIZE, left : left + TILE_SIZE]
        for top in _list_offsets(images.shape[1])
        for left in _list_offsets(images.shape[2])
    ]
    windows = torch.cat([images[:, *box] for box in boxes])
    predictions = _predict_tiles(teacher, windows)
    predictions += _predict_tiles(teacher, windows.flip(1, 2)).flip(2, 3)

    ramp = torch.bartlett_window(TILE_SIZE, periodic=False, device=images.device) + 0.02
    weight = ramp[:, None] * ramp
    total = images.new_zeros(len(images), len(COVER_CLASSES), *images.shape[1:3])
    total_weight = images.new_zeros(images.shape[1:3])
    for box, prediction in zip(boxes, predictions.chunk(len(boxes)), strict=True):
        total[:, :, *box] += prediction * weight
        total_weight[box] += 2 * weight
    probabilities = (total / total_weight)[:, :, :height, :width]
    resized: Tensor = functional.interpolate(probabilities, pixels.shape[1:3], mode="bilinear")
    return resized


def _list_offsets(length: int) -> list[int]:
    count = -(-(length - TILE_SIZE) // WINDOW_STRIDE) + 1
    return [round(offset) for offset in np.linspace(0, length - TILE_SIZE, count)]


def _predict_tiles(teacher: nn.Module, tiles: Tensor) -> Tensor:
    with create_autocast(tiles.device):
        building_logits, cover_logits = teacher(tiles)
    cover = functional.interpolate(cover_logits[:, 1:].float(), TILE_SIZE, mode="bilinear")
    return torch.cat([building_logits.float().sigmoid(), cover.softmax(dim=1)], dim=1)


def _encode_partial_labels(probabilities: Tensor) -> Tensor:
    """Map probabilities (N, classes, H, W) to uint8 bit masks (N, H, W)."""
    building = probabilities[:, 0]
    # Blocks of cover compress well, and the student predicts cover more coarsely still.
    cover = functional.avg_pool2d(probabilities[:, 1:], COVER_STRIDE, ceil_mode=True)
    is_possible = cover >= MIN_RELATIVE_PROBABILITY * cover.amax(dim=1, keepdim=True)
    bit_values = 2 ** torch.arange(1, len(COVER_CLASSES), device=cover.device)
    bits = (is_possible * bit_values[:, None, None]).sum(dim=1)
    bits = bits.repeat_interleave(COVER_STRIDE, 1).repeat_interleave(COVER_STRIDE, 2)
    bits = bits[:, : building.shape[1], : building.shape[2]]
    bits = bits * (building < CERTAIN_BUILDING) + BUILDING * (building > POSSIBLE_BUILDING)
    return bits.to(torch.uint8)
