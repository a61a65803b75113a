"""Loads UCM-Captions: single images with their captions and objects."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.core.scene_classes import SCENES
from model_runtime.datasets.json_files import read_json
from model_runtime.datasets.provenance import get_credit_line
from model_runtime.text.normalization import get_sentence_text, normalize_caption

INDEX_FILE = "dataset.json"
IMAGE_CREDIT = get_credit_line("ucm")
IMAGES_PER_CLASS = 100
SCENE_COVERS = {
    **dict.fromkeys(("farmland", "chaparral", "golf course"), "open"),
    **dict.fromkeys(("beach", "harbor", "river"), "water"),
    **dict.fromkeys(("parking lot", "runway"), "paving"),
    "forest": "forest",
}


@dataclass(frozen=True)
class SceneImage:
    """One labelled image.

    Attributes:
        path: The image file.
        scene: The scene class, as an index into `SCENES`.
        objects: The names of the object classes that it shows.
        captions: Its normalized reference captions.
    """

    path: Path
    scene: int
    objects: frozenset[str]
    captions: tuple[str, ...]

    @property
    def name(self) -> str:
        """The file name without its extension."""
        return self.path.stem


def load_scene_images(directory: Path, split: str) -> list[SceneImage]:
    """Return the images of one split.

    Raises:
        InvalidDatasetError: The index is malformed, or has no image in `split`.
    """
    index_path = directory / INDEX_FILE
    try:
        images = [
            SceneImage(
                directory / "images" / record["filename"],
                (int(Path(record["filename"]).stem) - 1) // IMAGES_PER_CLASS,
                frozenset(record.get("objects", ())),
                tuple(
                    normalize_caption(get_sentence_text(sentence))
                    for sentence in record.get("sentences", ())
                ),
            )
            for record in read_json(index_path)["images"]
            if record["split"] == split
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidDatasetError(
            f"{index_path} cannot be read as UCM-Captions ({error!r})."
        ) from error
    if not images:
        raise InvalidDatasetError(f"{index_path} has no images in the split '{split}'.")
    return images


def load_covers(directory: Path, split: str) -> dict[str, list[Path]]:
    """Return the paths of the images that one land cover fills, by land cover."""
    covers = defaultdict(list)
    for image in load_scene_images(directory, split):
        if cover := SCENE_COVERS.get(SCENES[image.scene]):
            covers[cover].append(image.path)
    return dict(covers)
