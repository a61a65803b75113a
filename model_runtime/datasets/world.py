"""Loads directories of image pairs or single images with masks, listed in an `index.jsonl`."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.datasets.images import open_image
from model_runtime.datasets.json_files import read_json_lines

INDEX_FILE = "index.jsonl"


class _IndexRecord(msgspec.Struct):
    source: str
    name: str
    split: str
    mask: str
    pixel_size_m: float | None = None
    image: str | None = None
    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class MaskedScene:
    """One location on one or two dates, with a mask whose values depend on `source`.

    Attributes:
        source: The public data set that it comes from, such as "egypt".
        name: A name that is unique within the source.
        pixel_size_m: The nominal ground pixel size, or None if it is unknown.
        images: The paths of one image, or of the earlier and the later image.
        mask: The path of an 8-bit image of class indices.
    """

    source: str
    name: str
    pixel_size_m: float | None
    images: tuple[Path, ...]
    mask: Path

    def read_mask(self) -> NDArray[np.uint8]:
        """Return the class indices, (H, W)."""
        return np.array(open_image(self.mask, mode=None), np.uint8)


def load_masked_scenes(
    directory: Path, split: str, *, allow_empty: bool = False
) -> list[MaskedScene]:
    """Return the scenes of one split, in the order of the index.

    Raises:
        InvalidDatasetError: The index is unreadable or invalid, or has no record in `split`
            and `allow_empty` is false.
    """
    index_path = directory / INDEX_FILE
    try:
        records = msgspec.convert(read_json_lines(index_path), list[_IndexRecord])
    except msgspec.ValidationError as error:
        raise InvalidDatasetError(f"{index_path} has an invalid record: {error}.") from error
    scenes = [
        MaskedScene(
            source=record.source,
            name=record.name,
            pixel_size_m=record.pixel_size_m,
            images=tuple(
                directory / path for path in (record.image, record.before, record.after) if path
            ),
            mask=directory / record.mask,
        )
        for record in records
        if record.split == split
    ]
    if not (scenes or allow_empty):
        raise InvalidDatasetError(f"{index_path} has no records with split='{split}'.")
    return scenes
