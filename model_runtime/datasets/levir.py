"""Loads the optional parts of a LEVIR-CC directory: uncaptioned pairs and text-only captions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.datasets.json_files import read_json_lines
from model_runtime.datasets.pairs import SCENE_SIDE, Pair, build_pair
from model_runtime.text.normalization import normalize_caption

TEXT_ONLY_FILE = "captions_without_images.jsonl"


def load_uncaptioned_pairs(captioned: list[Pair], split: str) -> list[Pair]:
    """Return the pairs in a split's image directory that have a mask but no caption.

    Args:
        captioned: The split's captioned pairs, which locate the directory and the scenes.
        split: The split's name. A directory with another name may mix splits, and is ignored.
    """
    directory = captioned[0].before.parent.parent
    if directory.name != split:
        return []
    captioned_names = {pair.before.stem for pair in captioned}
    locations: dict[str, dict[str, Any]] = {}
    for pair in captioned:
        locations |= _locate_scene_tiles(pair)
    pairs = (
        replace(build_pair(directory, path.name), **locations.get(path.stem, {}))
        for path in sorted((directory / "A").iterdir())
        if path.stem not in captioned_names
    )
    return [pair for pair in pairs if pair.mask and pair.after.is_file()]


def _locate_scene_tiles(pair: Pair) -> dict[str, dict[str, Any]]:
    """Return the `scene` and `position` of each tile in the scene of `pair`, by tile name."""
    prefix, _, number = pair.name.rpartition("_")
    if not pair.scene or not number.isdecimal():
        return {}
    first = int(number) - pair.position
    return {
        f"{prefix}_{first + position:0{len(number)}}": {"scene": pair.scene, "position": position}
        for position in range(SCENE_SIDE**2)
    }


def load_text_only_captions(directory: Path) -> list[tuple[str, ...]]:
    """Return the normalized captions of each changed pair in `TEXT_ONLY_FILE`, if it exists.

    Raises:
        InvalidDatasetError: The file is malformed.
    """
    path = directory / TEXT_ONLY_FILE
    if not path.exists():
        return []
    records = read_json_lines(path)
    try:
        return [tuple(map(normalize_caption, record["captions"])) for record in records]
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidDatasetError(
            f"Each line of {path} must be a JSON object with a list named 'captions'."
        ) from error
