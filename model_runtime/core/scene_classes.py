"""The classes of newly trained scene models. A stored model's manifest lists its own."""

from collections.abc import Set

import numpy as np

from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.tiles import Floats

# The first 21 are UC Merced's classes, in its order.
SCENES = (
    *("farmland", "airport", "baseball diamond", "beach", "buildings", "chaparral"),
    *("dense residential", "forest", "freeway", "golf course", "harbor", "intersection"),
    *("medium residential", "mobile home park", "overpass", "parking lot", "river", "runway"),
    *("sparse residential", "storage tanks", "tennis courts", "open land", "other"),
)
OPEN_LAND = SCENES.index("open land")
OTHER = SCENES.index("other")

OBJECTS = (
    *("airplane", "bare-soil", "buildings", "cars", "chaparral", "court", "dock", "field"),
    *("grass", "mobile-home", "pavement", "sand", "sea", "ship", "tanks", "trees", "water"),
)

SCENE_CLASSES = ClassSchema(scenes=SCENES, objects=OBJECTS)

# For each caption word, the object classes of which at least one must be present.
_SUPPORTING_OBJECTS = {
    **dict.fromkeys(("airplane", "airplanes"), ("airplane",)),
    **dict.fromkeys(
        ("building", "buildings", "house", "houses", "villa"), ("buildings", "mobile-home")
    ),
    **dict.fromkeys(("car", "cars"), ("cars",)),
    **dict.fromkeys(("court", "courts"), ("court",)),
    **dict.fromkeys(("grass", "lawn", "lawns", "turfs"), ("grass",)),
    **dict.fromkeys(("road", "roads", "freeways", "runway"), ("pavement",)),
    **dict.fromkeys(("tank", "tanks"), ("tanks",)),
    **dict.fromkeys(("trees", "forest"), ("trees",)),
    "boats": ("ship",),
    "homes": ("mobile-home",),
    "plants": ("trees", "grass", "chaparral", "field"),
    "river": ("water",),
}


def find_unsupported_words(sentence: str, objects: Set[str]) -> set[str]:
    """Return the words of `sentence` that name an object class which is not in `objects`."""
    return {
        word
        for word in sentence.split()
        if word in _SUPPORTING_OBJECTS and objects.isdisjoint(_SUPPORTING_OBJECTS[word])
    }


def count_scene_attributes(classes: ClassSchema) -> int:
    """Return the length of the vectors that `encode_scene_attributes` returns."""
    return len(classes.scenes) + len(classes.objects)


def encode_scene_attributes(scene_index: int, objects: Set[str], classes: ClassSchema) -> Floats:
    """Encode an image's classes as the conditioning input of the caption decoder.

    Args:
        scene_index: An index into `classes.scenes`.
        objects: The object classes that are present.
        classes: The model's classes.

    Returns:
        The one-hot scene class, followed by the multi-hot object classes.
    """
    flags = [index == scene_index for index in range(len(classes.scenes))]
    flags += [name in objects for name in classes.objects]
    return np.array(flags, np.float32)


def get_objects_above(logits: Floats, classes: ClassSchema, threshold: float = 0) -> frozenset[str]:
    """Return the names in `classes.objects` whose entry in `logits` exceeds `threshold`."""
    named_logits = zip(classes.objects, logits, strict=True)
    return frozenset(name for name, logit in named_logits if logit > threshold)
