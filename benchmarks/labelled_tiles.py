"""Collects the tile pairs of the `val` and `test` splits whose labels say whether they changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from model_runtime.core.tiles import TILE_SIZE, Pixels
from model_runtime.datasets.images import open_image
from model_runtime.datasets.naip import load_sites
from model_runtime.datasets.pairs import PairDataset
from model_runtime.datasets.world import MaskedScene, load_masked_scenes
from model_runtime.evaluation.world import DESTROYED, POSITIVE
from model_runtime.predictors.postprocess import MIN_BUILDING_PIXELS
from model_runtime.training.data.imagery.label_rules import DAMAGE_SOURCES

SPLITS = ("val", "test")


@dataclass(frozen=True)
class LabelledTile:
    """The window at `top` and `left` of an earlier and a later image of the data set `source`."""

    source: str
    is_changed: bool
    paths: tuple[Path, ...]
    top: int = 0
    left: int = 0

    def read_pixels(self) -> Pixels:
        """Return both dates, (2, 256, 256, 3)."""
        return _read_window(self.paths, self.left, self.top)


@cache
def _read_window(paths: tuple[Path, ...], left: int, top: int) -> Pixels:
    box = (left, top, left + TILE_SIZE, top + TILE_SIZE)
    return np.stack([np.asarray(open_image(path).crop(box)) for path in paths])


def list_labelled_tiles(data_directory: Path, splits: Sequence[str] = SPLITS) -> list[LabelledTile]:
    """Return the tiles of `levir_cc`, `naip` and `world_pairs` that are in `splits`."""
    tiles = [
        LabelledTile("naip", site.label != "none", (site.before, site.after))
        for site in load_sites(data_directory / "naip", "test")
        if "test" in splits
    ]
    levir = PairDataset(data_directory / "levir_cc")
    for split in splits:
        tiles += [
            LabelledTile("levir", bool(pair.changed), (pair.before, pair.after))
            for pair in levir.load_pairs(split)
        ]
        for scene in load_masked_scenes(data_directory / "world_pairs", split):
            tiles += _split_scene(scene)
    return tiles


def _split_scene(scene: MaskedScene) -> Iterator[LabelledTile]:
    # A disaster's mask leaves out burnt and flooded ground, so none of its tiles is unchanged.
    is_disaster = scene.source in DAMAGE_SOURCES
    is_marked = scene.read_mask() == (DESTROYED if is_disaster else POSITIVE)
    offsets = (range(0, side - TILE_SIZE + 1, TILE_SIZE) for side in is_marked.shape)
    for top, left in product(*offsets):
        marked_count = np.count_nonzero(is_marked[top : top + TILE_SIZE, left : left + TILE_SIZE])
        if marked_count >= MIN_BUILDING_PIXELS or not (marked_count or is_disaster):
            yield LabelledTile(scene.source, bool(marked_count), scene.images, top, left)
