"""Labelled images, the scenes that hold them, and the tile pairs that are cropped from those."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from model_runtime.core.tiles import Pixels
from model_runtime.training.data.imagery.labels import (
    BUILDING,
    CLEAR,
    ROAD,
    UNKNOWN,
    Mask,
    Plane,
)

# Changed pixels from which a tile counts as changed. Captions ignore slivers at the tile's edge.
MIN_INTERIOR_BUILDING_PIXELS = 90
MIN_BUILDING_PIXELS_AT_EDGE = 400
EDGE_WIDTH = 10
MIN_GROUND_PIXELS = 1200
# A tile counts as unchanged with fewer changed or unknown pixels than these.
MAX_NOISE_PIXELS = 30
MAX_UNKNOWN_PIXELS = 800
OPPOSITE_TAGS = {
    "road_built": "road_removed",
    "road_removed": "road_built",
    "appeared": "removed",
    "removed": "appeared",
}


@dataclass
class LabelledImage:
    """One date.

    Attributes:
        pixels: RGB, (H, W, 3).
        cover: The bit mask of the classes that each pixel may have.
        change: 1 on buildings that the other date lacks, else 0 or `UNKNOWN`.
    """

    pixels: Pixels
    cover: Plane
    change: Plane

    @classmethod
    def from_pixels(cls, pixels: Pixels, cover: int = CLEAR) -> "LabelledImage":
        """Return an unchanged image whose pixels all have the partial label `cover`."""
        shape = pixels.shape[:2]
        return cls(pixels, np.full(shape, cover, np.uint8), np.zeros(shape, np.uint8))

    @property
    def buildings(self) -> Mask:
        """The pixels that are certainly buildings."""
        return np.equal(self.cover, BUILDING)

    @property
    def possible_buildings(self) -> Mask:
        """The pixels that may be buildings."""
        return np.asarray((self.cover & BUILDING) != 0)

    def blend(self, source: "LabelledImage", region: Mask, feather: float) -> None:
        """Copy `source` into `region`, with an edge that is blurred by `feather` pixels."""
        opacity = cv2.GaussianBlur(region.astype(np.float32), (7, 7), feather)
        self.blend_pixels(source.pixels, np.asarray(opacity, np.float32))
        np.copyto(self.cover, source.cover, where=region)
        self.change[region] = 0

    def blend_pixels(self, pixels: Pixels, opacity: NDArray[np.float32]) -> None:
        """Mix `pixels` in by `opacity` (H, W), and keep the labels."""
        self.pixels = np.asarray(cv2.blendLinear(pixels, self.pixels, opacity, 1 - opacity))


@dataclass
class Sample:
    """Two dates of one location.

    Attributes:
        before: The earlier date, whose `change` marks removed buildings.
        after: The later date, whose `change` marks buildings that appeared.
        ground_change: 1 where the land cover changed, else 0 or `UNKNOWN`.
        tags: Targets from captions, which take precedence over those that the planes imply.
    """

    before: LabelledImage
    after: LabelledImage
    ground_change: Plane
    tags: dict[str, float] = field(default_factory=dict)

    @property
    def dates(self) -> tuple[LabelledImage, LabelledImage]:
        """The earlier and the later image."""
        return self.before, self.after

    def swap_dates(self) -> None:
        """Reverse the direction of every change."""
        self.before, self.after = self.after, self.before
        self.tags = {OPPOSITE_TAGS.get(tag, tag): value for tag, value in self.tags.items()}

    def derive_tags(self) -> dict[str, float]:
        """Return the tag targets. A tag that neither captions nor planes settle is absent."""
        buildings = (self.before.change == 1) | (self.after.change == 1)
        ground = self.ground_change == 1
        building_pixels = np.count_nonzero(buildings)
        ground_pixels = np.count_nonzero(ground)
        interior = slice(EDGE_WIDTH, -EDGE_WIDTH)
        unknown_ground = np.count_nonzero(self.ground_change == UNKNOWN)
        unknown_buildings = sum(np.count_nonzero(date.change == UNKNOWN) for date in self.dates)

        tags = {}
        if (
            np.count_nonzero(buildings[interior, interior]) >= MIN_INTERIOR_BUILDING_PIXELS
            or building_pixels >= MIN_BUILDING_PIXELS_AT_EDGE
            or ground_pixels >= MIN_GROUND_PIXELS
        ):
            tags["changed"] = 1.0
        elif (
            building_pixels + ground_pixels < MAX_NOISE_PIXELS
            and unknown_ground + 4 * unknown_buildings < MAX_UNKNOWN_PIXELS
        ):
            tags["changed"] = 0.0
        for tag, date in zip(("road_removed", "road_built"), self.dates, strict=True):
            possible_road = (self.ground_change != 0) & ((date.cover & ROAD) != 0)
            if np.count_nonzero(ground & (date.cover == ROAD)) >= MIN_GROUND_PIXELS:
                tags[tag] = 1.0
            elif np.count_nonzero(possible_road) < MAX_UNKNOWN_PIXELS / 4:
                tags[tag] = 0.0
        return tags | self.tags


@dataclass(frozen=True)
class TaggedTile:
    """A tile of a scene, by its top left corner, with tags from its captions or its label."""

    x: int
    y: int
    tags: dict[str, float]


@dataclass
class Scene:
    """Source imagery of any size.

    Attributes:
        source: The name of the data set.
        name: A name that is unique within the source.
        pixel_size_m: The ground pixel size.
        images: One date, or the earlier and the later date.
        mask: The source's own mask, whose values `label_rules` interprets.
        ground_change: As in `Sample`.
        tiles: The tiles that have tags of their own.
        anchors: Points (x, y) of rare labels, (K, 2), on which some crops are centred.
    """

    source: str
    name: str
    pixel_size_m: float
    images: list[LabelledImage]
    mask: Plane
    ground_change: Plane = field(init=False)
    tiles: list[TaggedTile] = field(default_factory=list)
    anchors: NDArray[np.intp] = field(default_factory=lambda: np.zeros((0, 2), np.intp))

    def __post_init__(self) -> None:
        """Start with no change of land cover."""
        self.ground_change = np.zeros_like(self.mask)
