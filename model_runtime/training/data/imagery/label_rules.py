"""What each source's mask says about land cover and about change.

A cover rule runs first, and gives the partial labels that the teacher learns from. A change rule
runs after pseudo-labelling, and marks as unknown the changes that the source leaves unmarked.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from model_runtime.training.data.imagery.labels import (
    ANY_COVER,
    BARE,
    BUILDING,
    CLEAR,
    CLOUD,
    GRASS,
    GROUND,
    PAVING,
    ROAD,
    TREES,
    UNKNOWN,
    WATER,
    Mask,
    dilate,
    erode,
    remove_slivers,
)
from model_runtime.training.data.imagery.sample import LabelledImage, Scene

CAPTIONED_SOURCE = "levir"
SITE_SOURCE = "naip"
SCENE_IMAGE_SOURCE = "ucm"
POINT_SOURCE = "points"
DAMAGE_SOURCES = ("wildfire", "tsunami")
"""Their masks omit new buildings and flooded or burnt ground, so an unmarked tile may differ."""
INTACT, DAMAGED, DESTROYED, UNJUDGED = 1, 2, 3, 4
SEALED = ROAD | PAVING


class PairMask(IntEnum):
    """The values of `Scene.mask` for captioned pairs and NAIP sites."""

    UNCHANGED = 0
    CHANGED_BUILDING = 1
    SAME_BUILDINGS = 2
    """No building changed here, but the land cover may have."""
    UNLOCATED_GROUND = 3
    """Something other than a building changed somewhere in this tile."""
    UNLOCATED = 4
    """Anything may have changed here."""


def _ignore_scene(scene: Scene) -> None:
    """Leave the labels as they are."""


@dataclass(frozen=True)
class LabelRule:
    """Two functions that write a scene's label planes in place."""

    label_cover: Callable[[Scene], None] = _ignore_scene
    label_change: Callable[[Scene], None] = _ignore_scene


def _map_classes(covers: dict[int, int]) -> Callable[[Scene], None]:
    """Return a cover rule that looks each mask value up in `covers`."""
    table = np.full(256, CLEAR, np.uint8)
    table[list(covers)] = list(covers.values())

    def label_cover(scene: Scene) -> None:
        scene.images[0].cover = table[scene.mask]

    return label_cover


def _label_marked_buildings(scene: Scene) -> None:
    """Label marked buildings and their surroundings. Other buildings may be unmarked."""
    marked = scene.mask == 1
    scene.images[-1].cover[dilate(marked, 3)] = GROUND
    scene.images[-1].cover[marked] = BUILDING
    if len(scene.images) == 2:
        # These masks have no direction, and nearly all of their buildings appeared.
        scene.images[0].cover[erode(marked, 2)] = GROUND


def _label_damaged_buildings(scene: Scene) -> None:
    before, after = scene.images
    marked = scene.mask > 0
    unmarked = (GROUND | CLOUD) if scene.source == "tsunami" else GROUND
    before.cover[:] = unmarked
    before.cover[marked] = BUILDING
    # The mask was drawn on the earlier date, and fits the later one only roughly.
    after.cover[:] = unmarked
    after.cover[dilate(marked, 5)] = unmarked | BUILDING
    after.cover[erode(scene.mask == INTACT, 4)] = BUILDING | (unmarked & CLOUD)
    after.cover[scene.mask == DESTROYED] = unmarked


def _find_new_buildings(image: LabelledImage, other: LabelledImage, radius: int = 2) -> Mask:
    """Return the pixels that are buildings in `image` and certainly none in `other`."""
    return remove_slivers(image.buildings & ~dilate(other.possible_buildings, 2), radius)


def _ignore_unmarked_buildings(scene: Scene) -> None:
    for image, other in (scene.images, scene.images[::-1]):
        unmarked = dilate(_find_new_buildings(image, other, 3), 2) & (image.change == 0)
        image.change[unmarked] = UNKNOWN


def _ignore_unmarked_ground(scene: Scene) -> None:
    """Ignore cover that differs between the dates, except between grass and bare soil."""
    before, after = (image.cover for image in scene.images)
    either = before | after
    differs = ((before & after) == 0) & ((either & (BUILDING | CLOUD)) == 0)
    differs &= ((either | GRASS | BARE) != (GRASS | BARE)) & ((either | SEALED) != SEALED)
    scene.ground_change[dilate(remove_slivers(differs, 5), 3)] = UNKNOWN


def _label_captioned_change(scene: Scene) -> None:
    before, after = scene.images
    _ignore_unmarked_ground(scene)
    was_unsealed = (before.cover & (SEALED | BUILDING)) == 0
    new_road = remove_slivers((after.cover == ROAD) & was_unsealed, 4)
    cleared = remove_slivers((before.cover == TREES) & (after.cover == BARE), 10)
    scene.ground_change[scene.mask >= PairMask.UNLOCATED_GROUND] = UNKNOWN
    scene.ground_change[new_road | cleared] = 1
    scene.ground_change[scene.mask == PairMask.UNCHANGED] = 0
    after.change[scene.mask == PairMask.CHANGED_BUILDING] = 1
    for image in scene.images:
        image.change[(scene.mask == PairMask.UNLOCATED) & dilate(image.possible_buildings, 2)] = (
            UNKNOWN
        )


def _label_site_change(scene: Scene) -> None:
    """Locate the changed buildings of a site that has only a label, by its pseudo-labels."""
    if not scene.mask.any():
        return
    scene.ground_change[:] = UNKNOWN
    for image, other in (scene.images, scene.images[::-1]):
        image.change[dilate(image.possible_buildings, 2)] = UNKNOWN
        image.change[dilate(_find_new_buildings(image, other, 4), 2) & image.buildings] = 1


def _label_construction(scene: Scene) -> None:
    scene.images[1].change[scene.mask == 1] = 1
    _ignore_unmarked_buildings(scene)
    _ignore_unmarked_ground(scene)


def _label_destruction(scene: Scene) -> None:
    before = scene.images[0]
    before.change[scene.mask == DESTROYED] = 1
    before.change[(scene.mask == DAMAGED) | (scene.mask == UNJUDGED)] = UNKNOWN
    _ignore_unmarked_ground(scene)


def _label_cropland_change(scene: Scene) -> None:
    marked = scene.mask == 1
    scene.ground_change[marked] = 1
    for image, other in (scene.images, scene.images[::-1]):
        image.change[dilate(marked, 2) & image.possible_buildings] = UNKNOWN
        image.change[dilate(marked, 2) & _find_new_buildings(image, other, 1)] = 1
    _ignore_unmarked_buildings(scene)


def _label_seasonal_change(scene: Scene) -> None:
    """Use only what lies outside the mask, which marks vehicles too."""
    marked = dilate(scene.mask == 1, 2)
    for plane in (scene.ground_change, *(image.change for image in scene.images)):
        plane[marked] = UNKNOWN


BUILDING_MASK_RULE = LabelRule(_map_classes({0: GROUND, 1: BUILDING, 255: ANY_COVER}))
CHANGE_MASK_RULE = LabelRule(_label_marked_buildings, _label_construction)
LABEL_RULES = {
    CAPTIONED_SOURCE: LabelRule(_label_marked_buildings, _label_captioned_change),
    SITE_SOURCE: LabelRule(label_change=_label_site_change),
    SCENE_IMAGE_SOURCE: LabelRule(),
    POINT_SOURCE: LabelRule(),
    **dict.fromkeys(DAMAGE_SOURCES, LabelRule(_label_damaged_buildings, _label_destruction)),
    "cropland": LabelRule(label_change=_label_cropland_change),
    "seasons": LabelRule(label_change=_label_seasonal_change),
    "shenzhen": LabelRule(_label_marked_buildings),
    # Its buildings are whole blocks, and its roads include their verges.
    "dubai": LabelRule(
        _map_classes({0: BARE | SEALED, 2: BARE | SEALED, 3: WATER, 4: TREES | GRASS})
    ),
    "roads": LabelRule(_map_classes({0: CLEAR - ROAD - WATER, 2: ROAD})),
}


def get_label_rule(scene: Scene) -> LabelRule:
    """Return the rule of the scene's source. By default, 1 marks a building or a new building."""
    default = BUILDING_MASK_RULE if len(scene.images) == 1 else CHANGE_MASK_RULE
    return LABEL_RULES.get(scene.source, default)
