"""Loads each data set as scenes with partial land-cover labels."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.core.scene_classes import SCENES
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.datasets.images import open_image, read_image, read_mask
from model_runtime.datasets.naip import Site
from model_runtime.datasets.pairs import SCENE_SIDE, Pair
from model_runtime.datasets.ucm import SceneImage
from model_runtime.datasets.world import MaskedScene
from model_runtime.text.parser import parse_tag_labels
from model_runtime.training.data.imagery import labels
from model_runtime.training.data.imagery.label_rules import (
    CAPTIONED_SOURCE,
    POINT_SOURCE,
    SCENE_IMAGE_SOURCE,
    SEALED,
    SITE_SOURCE,
    PairMask,
    get_label_rule,
)
from model_runtime.training.data.imagery.labels import BARE, GRASS, TREES, WATER, Plane
from model_runtime.training.data.imagery.pseudo_labels import label_changes
from model_runtime.training.data.imagery.random_crop import TRAINING_PIXEL_SIZE_M
from model_runtime.training.data.imagery.records import SourceRecords
from model_runtime.training.data.imagery.sample import LabelledImage, Scene, TaggedTile

POINT_LABELS = Path(__file__).with_name("point_labels.csv")
"""Model-labelled land cover at points of training images, as image, x, y and cover."""
POINT_RADIUS = 6
POINT_COVERS = {name: int(labels.Cover[name.upper()]) for name in labels.COVER_CLASSES} | {
    "shadow": labels.CLEAR - WATER
}
SITE_PIXEL_SIZE_M = 0.6
# UC Merced has 0.3 m pixels. Reduced all the way, an image would fill a third of a tile.
SCENE_IMAGE_PIXEL_SIZE_M = 0.42
OBJECT_COVERS = {
    **dict.fromkeys(("buildings", "mobile-home", "tanks"), labels.BUILDING),
    **dict.fromkeys(("pavement", "cars", "court", "airplane"), SEALED),
    **dict.fromkeys(("water", "sea", "ship"), WATER),
    **dict.fromkeys(("bare-soil", "sand"), BARE),
    "dock": labels.PAVING,
    "trees": TREES,
    "grass": GRASS,
    "field": GRASS | BARE,
    "chaparral": GRASS | BARE,
}
EXCLUDED_SCENE_COVERS = {
    **dict.fromkeys(("freeway", "overpass", "intersection"), labels.PAVING),
    **dict.fromkeys(("parking lot", "airport"), labels.ROAD),
}


def load_scenes(records: SourceRecords) -> list[Scene]:
    """Decode every record, and apply its source's cover rule."""
    with ThreadPoolExecutor() as pool:
        loaded = [
            pool.map(_load_pair_scene, _group_by_scene(records.pairs)),
            pool.map(_load_site, records.sites),
            pool.map(_load_scene_image, records.scene_images),
            pool.map(_load_masked_scene, records.masked_scenes),
        ]
        scenes = [scene for group in loaded for scene in group]
        list(pool.map(lambda scene: get_label_rule(scene).label_cover(scene), scenes))
    return scenes


def load_point_scenes(records: SourceRecords) -> list[Scene]:
    """Return a scene for each point label that lies on an image of `records`."""
    images = [
        *((path, TRAINING_PIXEL_SIZE_M) for p in records.pairs for path in (p.before, p.after)),
        *((path, SITE_PIXEL_SIZE_M) for s in records.sites for path in (s.before, s.after)),
        *((path, _get_pixel_size(s)) for s in records.masked_scenes for path in s.images),
    ]
    by_name = {f"{path.parent.name}/{path.name}": (path, size) for path, size in images}
    scenes = []
    for point in csv.DictReader(POINT_LABELS.read_text(encoding="utf-8").splitlines()):
        if point["image"] not in by_name:
            continue
        path, pixel_size_m = by_name[point["image"]]
        x, y = int(point["x"]), int(point["y"])
        image = _load_image(path, labels.ANY_COVER)
        box = np.s_[y - POINT_RADIUS : y + POINT_RADIUS, x - POINT_RADIUS : x + POINT_RADIUS]
        image.cover[box] = POINT_COVERS[point["cover"]]
        scene = Scene(POINT_SOURCE, path.stem, pixel_size_m, [image], np.zeros_like(image.cover))
        scene.anchors = np.array([[x, y]])
        scenes.append(scene)
    return scenes


def load_validation_scenes(records: SourceRecords) -> list[Scene]:
    """Return scenes with the sources' own change labels, and no pseudo-labels."""
    scenes = load_scenes(records)
    label_changes(scenes)
    return scenes


def _load_image(path: Path, cover: int = labels.CLEAR) -> LabelledImage:
    return LabelledImage.from_pixels(np.array(open_image(path)), cover)


def _get_pixel_size(record: MaskedScene) -> float:
    return record.pixel_size_m or TRAINING_PIXEL_SIZE_M


def _load_masked_scene(record: MaskedScene) -> Scene:
    images = [_load_image(path) for path in record.images]
    mask = record.read_mask()
    if len(images) not in (1, 2) or any(image.cover.shape != mask.shape for image in images):
        raise InvalidDatasetError(
            f"The mask {record.mask} must have one band, and one or two images of its own size."
        )
    return Scene(record.source, record.name, _get_pixel_size(record), images, mask)


def _load_site(site: Site) -> Scene:
    is_changed = site.label != "none"
    images = [LabelledImage.from_pixels(read_image(path)) for path in (site.before, site.after)]
    mask = np.full_like(images[0].cover, PairMask.UNLOCATED if is_changed else PairMask.UNCHANGED)
    tiles = [TaggedTile(0, 0, {"changed": 1.0})] if is_changed else []
    return Scene(SITE_SOURCE, site.name, SITE_PIXEL_SIZE_M, images, mask, tiles)


def _load_scene_image(record: SceneImage) -> Scene:
    cover = np.bitwise_or.reduce([OBJECT_COVERS.get(name, labels.CLEAR) for name in record.objects])
    cover = int(cover) & ~EXCLUDED_SCENE_COVERS.get(SCENES[record.scene], 0)
    image = LabelledImage.from_pixels(read_image(record.path), cover or labels.CLEAR)
    mask = np.zeros_like(image.cover)
    return Scene(SCENE_IMAGE_SOURCE, record.name, SCENE_IMAGE_PIXEL_SIZE_M, [image], mask)


def _group_by_scene(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Group the tiles of each complete scene in reading order. Other tiles stand alone."""
    scenes = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: pair.position):
        scenes[pair.scene].append(pair)
    groups = []
    for name, tiles in scenes.items():
        is_complete = name is not None and len(tiles) == SCENE_SIDE**2
        groups += [tiles] if is_complete else [[tile] for tile in tiles]
    return groups


def _load_pair_scene(pairs: list[Pair]) -> Scene:
    side = round(len(pairs) ** 0.5)

    def join_tiles(tiles: Iterable[Plane]) -> Plane:
        return np.vstack([np.hstack(list(row)) for row in np.split(np.stack(list(tiles)), side)])

    images = [
        LabelledImage.from_pixels(join_tiles(read_image(pair.before) for pair in pairs)),
        LabelledImage.from_pixels(join_tiles(read_image(pair.after) for pair in pairs)),
    ]
    tiles = [
        TaggedTile(index % side * TILE_SIZE, index // side * TILE_SIZE, _parse_pair_tags(pair))
        for index, pair in enumerate(pairs)
        if pair.changed is not None
    ]
    mask = join_tiles(map(_read_pair_mask, pairs))
    return Scene(CAPTIONED_SOURCE, pairs[0].name, TRAINING_PIXEL_SIZE_M, images, mask, tiles)


def _parse_pair_tags(pair: Pair) -> dict[str, float]:
    tags = {"changed": float(bool(pair.changed)), "road_built": 0.0, "road_removed": 0.0}
    return tags | parse_tag_labels(pair.captions) if pair.changed else tags


def _read_pair_mask(pair: Pair) -> Plane:
    buildings = read_mask(pair.mask) if pair.mask else np.zeros((TILE_SIZE, TILE_SIZE), bool)
    if pair.changed is False:
        background = PairMask.UNCHANGED
    elif not pair.mask:
        background = PairMask.UNLOCATED
    elif pair.changed and not buildings.any():
        background = PairMask.UNLOCATED_GROUND
    else:
        background = PairMask.SAME_BUILDINGS
    return np.where(buildings, PairMask.CHANGED_BUILDING, background).astype(np.uint8)
