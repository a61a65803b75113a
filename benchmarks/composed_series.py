"""Composes series from labelled pairs, in which each change has a known interval."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy import ndimage

from benchmarks.mosaic import TRANSFORM
from model_runtime.core.tiles import TILE_SIZE, Pixels
from model_runtime.datasets.images import open_image
from model_runtime.datasets.levir import load_uncaptioned_pairs
from model_runtime.datasets.pairs import SCENE_SIDE, PairDataset
from model_runtime.datasets.synthetic.rendering import generate_noise
from model_runtime.datasets.synthetic.scene import write_raster
from model_runtime.datasets.world import load_masked_scenes
from model_runtime.evaluation.world import DESTROYED, POSITIVE

DATE_COUNT = 5
BAD_DATE = 2
CELL_SIZE = 2 * TILE_SIZE
CELL_SHAPE = (CELL_SIZE, CELL_SIZE)
SOURCES = ("levir", "egypt", "wildfire", "tsunami")
MIN_CHANGED_PIXELS = 1500
GROUPING_PIXELS = 6
"""Changed buildings within twice this distance change together, so that no seam cuts a roof."""
MAX_OFFSET_PIXELS = 10
CLOUD_PROBABILITY = 0.3
MIN_VEILED_OPACITY = 0.3

Mask = NDArray[np.bool_]


class Cell(NamedTuple):
    """A square of `CELL_SIZE`: the files of its one part, or of its four in reading order."""

    parts: Sequence[tuple[Path, Path, Path]]
    changed_value: int

    def read_image(self, date_index: int) -> Pixels:
        """Return the earlier (0) or the later (1) image."""
        return _join_parts([np.asarray(open_image(part[date_index])) for part in self.parts])

    def read_mask(self) -> Mask:
        """Return the labelled change."""
        masks = [np.asarray(open_image(part[2], mode="L")) for part in self.parts]
        return np.asarray(_join_parts(masks) == self.changed_value)


@dataclass(frozen=True)
class ComposedSeries:
    """The dates of one mosaic, with its truth as arrays (H, W) in the frame of the first date.

    Attributes:
        images: The first and the last are the real pair.
        is_changed: The labelled change.
        intervals: The index of the last date on which each pixel shows the earlier image.
        is_veiled: Where each date has cloud, (T, H, W).
    """

    images: list[Pixels]
    is_changed: Mask
    intervals: NDArray[np.int8]
    is_veiled: Mask


def list_cells(data_directory: Path, split: str) -> dict[str, list[Cell]]:
    """Return the cells of each of `SOURCES`."""
    pairs = PairDataset(data_directory / "levir_cc").load_pairs(split)
    quadrants = defaultdict(list)
    for pair in sorted([*pairs, *load_uncaptioned_pairs(pairs, split)], key=lambda p: p.position):
        row, col = divmod(pair.position, SCENE_SIDE)
        if pair.mask:
            quadrants[pair.scene, row // 2, col // 2].append((pair.before, pair.after, pair.mask))
    cells = {"levir": [Cell(parts, 255) for parts in quadrants.values() if len(parts) == 4]}
    scenes = load_masked_scenes(data_directory / "world_pairs", split)
    for source in SOURCES[1:]:
        parts = [(s.images[0], s.images[1], s.mask) for s in scenes if s.source == source]
        size, value = (4, POSITIVE) if source == "egypt" else (1, DESTROYED)
        starts = range(0, len(parts) - size + 1, size)
        cells[source] = [Cell(parts[start : start + size], value) for start in starts]
    return cells


def draw_changed_cells(cells: Sequence[Cell], count: int, rng: Generator) -> list[Cell]:
    """Return up to `count` random cells with `MIN_CHANGED_PIXELS`."""
    shuffled = (cells[index] for index in rng.permutation(len(cells)))
    changed = (cell for cell in shuffled if cell.read_mask().sum() >= MIN_CHANGED_PIXELS)
    return [cell for _, cell in zip(range(count), changed, strict=False)]


def compose_series(cells: Sequence[Cell], rng: Generator) -> ComposedSeries:
    """Place `cells` in a row, and give each middle date its own light, offset and cloud."""
    before, after = (np.hstack([cell.read_image(date) for cell in cells]) for date in (0, 1))
    is_changed = np.hstack([cell.read_mask() for cell in cells])
    distances = ndimage.distance_transform_cdt(~is_changed)
    groups, group_count = ndimage.label(distances <= GROUPING_PIXELS)
    nearest = ndimage.distance_transform_cdt(groups == 0, return_indices=True)[1]
    intervals = rng.integers(DATE_COUNT - 1, size=group_count + 1, dtype=np.int8)[groups[*nearest]]
    images = [before]
    is_veiled = np.zeros((DATE_COUNT, *is_changed.shape), bool)
    for date in range(1, DATE_COUNT - 1):
        weights = ndimage.uniform_filter((intervals < date).astype(np.float32), 5)[..., None]
        image = vary_light(
            (before + weights * (after - before.astype(np.float32))).astype("u1"), rng
        )
        opacity = np.hstack([_draw_cloud(rng) for _ in cells])[..., None]
        is_veiled[date] = opacity[..., 0] > MIN_VEILED_OPACITY
        image = (image + opacity * (rng.uniform(215, 250) - image)).astype(np.uint8)
        images.append(shift_image(image, rng))
    return ComposedSeries([*images, after], is_changed, intervals, is_veiled)


def vary_light(image: Pixels, rng: Generator) -> Pixels:
    """Apply a random gain, gamma, colour cast and slight blur."""
    gains = rng.uniform(0.8, 1.15) * rng.uniform(0.93, 1.07, (3, 1))
    table = 255 * gains * (np.arange(256) / 255) ** rng.uniform(0.8, 1.25)
    varied = Image.fromarray(image).point(table.clip(0, 255).astype(int).ravel().tolist())
    return np.asarray(varied.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.8))))


def shift_image(image: Pixels, rng: Generator) -> Pixels:
    """Displace an image by up to `MAX_OFFSET_PIXELS`, reflecting it at the edges."""
    margin = MAX_OFFSET_PIXELS
    top, left = rng.integers(2 * margin + 1, size=2)
    padded = np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "reflect")
    return padded[top : top + image.shape[0], left : left + image.shape[1]]


def degrade_image(image: Pixels, rng: Generator) -> Pixels:
    """Make each cell poor in its own way, with blur, haze or darkness, noise, and warping."""
    cells = []
    for cell in np.hsplit(image, image.shape[1] // CELL_SIZE):
        blurred = Image.fromarray(cell).filter(ImageFilter.GaussianBlur(rng.uniform(1, 3)))
        contrast = rng.uniform(0.3, 0.7)
        values = contrast * np.asarray(blurred) + (1 - contrast) * rng.choice([20, 120, 190])
        values += rng.normal(0, rng.uniform(1, 6), cell.shape)
        rows, cols = (
            (axis + rng.uniform(0, 4) * generate_noise(rng, CELL_SHAPE, 128)).clip(0, CELL_SIZE - 1)
            for axis in np.indices(cell.shape[:2])
        )
        cells.append(values[rows.astype(int), cols.astype(int)].clip(0, 255).astype(np.uint8))
    return np.hstack(cells)


def write_dates(directory: Path, images: Sequence[Pixels]) -> list[Path]:
    """Write each image as a GeoTIFF whose name is its date."""
    paths = [directory / f"{2020 + index}-06-01.tif" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        write_raster(path, image, TRANSFORM)
    return paths


def _draw_cloud(rng: Generator) -> NDArray[np.float32]:
    if rng.random() > CLOUD_PROBABILITY:
        return np.zeros(CELL_SHAPE, np.float32)
    density = sum(generate_noise(rng, CELL_SHAPE, size) * size**0.8 for size in (200, 80, 30, 12))
    opacity = 2 * ((density - np.mean(density)) / np.std(density) - rng.uniform(-0.3, 1))
    return np.asarray(np.clip(opacity, 0, 1), np.float32)


def _join_parts(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.vstack([np.hstack(parts[:2]), np.hstack(parts[2:])])
