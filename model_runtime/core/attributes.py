"""The measured attributes of a changed tile, which condition the caption decoder."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from model_runtime.core.change_classes import PARTIAL_TAG, ROAD_TAGS, VEGETATION_COVERS
from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.records import Kind, Size, get_building_kind
from model_runtime.core.tiles import Floats

POSITIONS = (
    *("top left", "top", "top right"),
    *("left", "centre", "right"),
    *("bottom left", "bottom", "bottom right"),
)

NUMBER_WORDS = {2: "two", 3: "three", 4: "four"}
"""The counts above one that captions state. Larger ones are too often off by one."""

MANY = 10
"""The minimum building count that a caption may call "many"."""

COUNT_BINS = (0, 1, 2, 3, 4, 5, MANY, 20)
"""The lower bound of each bin of building counts that the decoder distinguishes."""

SIZE_BOUNDS = (0.15, 0.38, 0.62)
"""The fractions of a tile that separate the members of `Size`."""


def get_size(fraction: float) -> Size:
    """Return the size class of a `fraction` of a tile."""
    return list(Size)[bisect_right(SIZE_BOUNDS, fraction)]


def get_count_bin(count: int) -> int:
    """Return the index in `COUNT_BINS` of the bin that contains `count`."""
    return bisect_right(COUNT_BINS, count) - 1


@dataclass(frozen=True)
class ChangeAttributes:
    """The attributes that post-processing extracts from a changed tile's masks and tags.

    Attributes:
        appeared: The number of new buildings.
        removed: The number of removed buildings.
        position: The entry of `POSITIONS` that contains all of them, if there is one.
        has_large_building: Whether one of them is too large to be called a house.
        tags: The attribute tags that apply.
        is_count_exact: Whether a small count is reliable enough to be stated.
    """

    appeared: int = 0
    removed: int = 0
    position: str | None = None
    has_large_building: bool = False
    tags: frozenset[str] = frozenset()
    is_count_exact: bool = True

    @property
    def kind(self) -> Kind:
        """The main type of change. Buildings take precedence over roads."""
        if kind := get_building_kind(bool(self.appeared), bool(self.removed)):
            return kind
        if self.tags.intersection(ROAD_TAGS):
            return Kind.ROAD
        return Kind.LAND_COVER

    @property
    def may_be_houses(self) -> bool:
        """Whether the buildings are known to be no larger than houses."""
        return not self.has_large_building and PARTIAL_TAG not in self.tags

    @property
    def is_part_of_large_building(self) -> bool:
        """Whether the only changed building is a part of a large one."""
        is_single = self.appeared + self.removed == 1
        return is_single and self.has_large_building and PARTIAL_TAG in self.tags

    @property
    def ground_size(self) -> Size | None:
        """The size of the change of land cover, if the caption describes one."""
        return next((size for size in Size if size in self.tags), None)

    @property
    def is_vegetation_stripped(self) -> bool:
        """Whether vegetation has become bare land."""
        return self.get_cover("was") in VEGETATION_COVERS and self.get_cover("now") == "bare"

    def get_cover(self, date: str) -> str | None:
        """Return the named land cover of the changed ground, for `date` "was" or "now"."""
        prefix = f"{date}_"
        return next((tag.removeprefix(prefix) for tag in self.tags if tag.startswith(prefix)), None)

    def add_major_ground_change(self, ground_tags: frozenset[str]) -> Self:
        """Return a copy with `ground_tags`, without the details that no longer fit a sentence."""
        kept_tags = ROAD_TAGS if self.kind is Kind.ROAD else (PARTIAL_TAG,)
        return replace(self, position=None, tags=self.tags.intersection(kept_tags) | ground_tags)

    def to_vector(self, classes: ClassSchema) -> Floats:
        """Encode the attributes for a model with these `classes`.

        Returns:
            `count_change_attributes(classes)` zeros and ones. Tags that the model lacks are
            left out.
        """
        flags = []
        for count in (self.appeared, self.removed):
            flags += [index == get_count_bin(count) for index in range(len(COUNT_BINS))]
        flags += [position == self.position for position in POSITIONS]
        flags += [tag in self.tags for tag in classes.attribute_tags]
        flags += [self.has_large_building, self.is_count_exact]
        return np.array(flags, np.float32)


def count_change_attributes(classes: ClassSchema) -> int:
    """Return the length of the vectors that `ChangeAttributes.to_vector` returns."""
    return len(ChangeAttributes().to_vector(classes))
