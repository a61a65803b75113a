"""The classes of newly trained change models. A stored model's manifest lists its own."""

from model_runtime.core.class_schema import ClassSchema, MaskClass
from model_runtime.core.records import Change, Size

LAND_COVERS = ("water", "forest", "paving", "open")

ROAD_TAGS = ("road_built", "road_removed")

CONTEXT_TAGS = (
    "cleared",
    "wooded",
    "bare",
    "roadside",
    "both_sides",
    "rows",
    "parking",
    "crossroad",
)
"""The layout and the surroundings of new buildings."""

LAND_COVER_TAGS = tuple(f"{date}_{cover}" for date in ("was", "now") for cover in LAND_COVERS)

TAGS = ("changed", *ROAD_TAGS, "land_cover", *CONTEXT_TAGS, *LAND_COVER_TAGS)

CHANGE_CLASSES = ClassSchema(
    tags=TAGS,
    attribute_tags=(*ROAD_TAGS, *CONTEXT_TAGS, *LAND_COVER_TAGS),
    masks=(MaskClass(Change.APPEARED.value, "#e69f00"), MaskClass(Change.REMOVED.value, "#56b4e9")),
)
"""The classes of `Architecture.HIMEC`, whose tags name the land cover of a whole tile."""

GROUND_COVERS = {
    "water": ("water",),
    "trees": ("trees",),
    "grass": ("grass",),
    "bare": ("bare",),
    "vegetation": ("trees", "grass"),
    "paving": ("road", "paving"),
}
"""The covers that a caption can name, most specific first, each with its pixel classes."""

VEGETATION_COVERS = ("trees", "grass", "vegetation")

PARTIAL_TAG = "partial"
"""A changed building may extend beyond its visible or changed part."""

SEMANTIC_CLASSES = ClassSchema(
    tags=("changed", *ROAD_TAGS, *CONTEXT_TAGS),
    attribute_tags=(
        *ROAD_TAGS,
        *CONTEXT_TAGS,
        *(f"{date}_{cover}" for date in ("was", "now") for cover in GROUND_COVERS),
        *(size.value for size in Size),
        PARTIAL_TAG,
    ),
    masks=CHANGE_CLASSES.masks,
    covers=("building", "cloud", "water", "trees", "grass", "bare", "road", "paving"),
)
"""The classes of `Architecture.SEMANTIC`. Attribute tags that are not in `tags` are measured."""
