"""An index of building-free windows by land cover, which supply ground for composed changes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from model_runtime.training.data.imagery.labels import (
    BARE,
    BUILDING,
    CLOUD,
    GRASS,
    GROUND,
    PAVING,
    ROAD,
    TREES,
    WATER,
)
from model_runtime.training.data.imagery.random_crop import sample_symmetry, warp_image
from model_runtime.training.data.imagery.sample import LabelledImage, Scene

WINDOW_SIZE = 160
WINDOW_STRIDE = 96
MIN_PURITY = 0.9
# Each texture, and the classes that its pixels may have.
TEXTURE_COVERS = {
    WATER: WATER,
    TREES: TREES,
    GRASS: GRASS,
    BARE: BARE,
    PAVING: PAVING | ROAD,
    GROUND: GROUND,
}


class TextureBank:
    """Views of the windows that one land cover fills."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        """Index every date of `scenes`."""
        windows: dict[int, dict[str, list[LabelledImage]]] = defaultdict(lambda: defaultdict(list))
        for scene in scenes:
            for image in scene.images:
                for window in _list_windows(image):
                    if cover := _find_dominant_cover(window):
                        windows[cover][scene.source].append(window)
        self._windows = {cover: list(sources.values()) for cover, sources in windows.items()}

    def __contains__(self, cover: int) -> bool:
        """Return whether there is a texture of `cover`."""
        return cover in self._windows

    def sample_tile(self, cover: int, rng: Generator) -> LabelledImage:
        """Return a tile of `cover` or, failing that, of mixed ground or of one colour."""
        sources = self._windows.get(cover) or self._windows.get(GROUND)
        if sources is None:
            pixels = np.full((1, 1, 3), rng.integers(90, 170) + np.array([12, 0, -18]), np.uint8)
            window = LabelledImage.from_pixels(pixels, BARE)
        else:
            # Small sources are drawn more often than their size would give.
            weights = np.sqrt([len(source) for source in sources])
            windows = sources[rng.choice(len(sources), p=weights / weights.sum())]
            window = windows[rng.integers(len(windows))]
        centre = rng.integers(WINDOW_SIZE, size=2).astype(np.float64) + 0.5
        tile = warp_image(window, sample_symmetry(centre, rng))
        tile.change[:] = 0
        return tile


def _list_windows(image: LabelledImage) -> list[LabelledImage]:
    height, width = image.cover.shape
    boxes = [
        np.s_[top : top + WINDOW_SIZE, left : left + WINDOW_SIZE]
        for top in range(0, height - WINDOW_SIZE + 1, WINDOW_STRIDE)
        for left in range(0, width - WINDOW_SIZE + 1, WINDOW_STRIDE)
    ]
    return [LabelledImage(image.pixels[box], image.cover[box], image.change[box]) for box in boxes]


def _find_dominant_cover(window: LabelledImage) -> int | None:
    labels = window.cover[::8, ::8]
    if (labels & (BUILDING | CLOUD)).any() or not window.pixels[::8, ::8].any(axis=2).all():
        return None
    for cover, allowed in TEXTURE_COVERS.items():
        if np.count_nonzero((labels | allowed) == allowed) >= MIN_PURITY * labels.size:
            return cover
    return None
