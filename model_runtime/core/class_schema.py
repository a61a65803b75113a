"""The classes that a model predicts, as its manifest stores them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MaskClass:
    """One channel of a model's segmentation masks.

    Attributes:
        name: The value of the `change` field of this class's footprints.
        color: The class's display colour, as "#rrggbb".
    """

    name: str
    color: str


@dataclass(frozen=True)
class ClassSchema:
    """A model's classes, each group in the order of the network's output channels.

    Attributes:
        tags: The multi-label classes of a tile pair.
        attribute_tags: The tags that condition the caption decoder.
        masks: The segmentation classes.
        scenes: The mutually exclusive classes of a single image.
        objects: The multi-label classes of a single image.
        covers: The land-cover classes of each date's pixels, if the model segments each date.
    """

    tags: tuple[str, ...] = ()
    attribute_tags: tuple[str, ...] = ()
    masks: tuple[MaskClass, ...] = ()
    scenes: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    covers: tuple[str, ...] = ()

    @property
    def mask_names(self) -> tuple[str, ...]:
        """The names of `masks`."""
        return tuple(mask_class.name for mask_class in self.masks)
