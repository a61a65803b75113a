"""Loads captioned image pairs in the layouts of LEVIR-CC, LEVIR-MCI and SECOND-CC."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath
from typing import Any

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.datasets.images import open_image
from model_runtime.datasets.json_files import read_json
from model_runtime.datasets.provenance import get_credit_line
from model_runtime.text.normalization import (
    get_sentence_text,
    is_no_change_caption,
    normalize_caption,
)

logger = logging.getLogger(__name__)

LEVIR_INDEX = "LevirCCcaptions.json"
SECOND_INDEX = "SECOND-CC-AUG.json"
CREDITS = {
    LEVIR_INDEX.lower(): get_credit_line("levir"),
    SECOND_INDEX.lower(): get_credit_line("second"),
}
SPLITS = ("train", "val", "test")
SCENE_SIDE = 4
"""The number of tiles along one side of a LEVIR scene."""
MAX_REPORTED_ERRORS = 10
MIN_TYPO_SIMILARITY = 0.45
HOLDOUT_PERIOD = 5


@dataclass(frozen=True)
class Pair:
    """Two dates of one tile, with the labels that the data set has for them.

    Attributes:
        name: An identifier that is unique within the data set.
        before: The earlier image.
        after: The later image.
        mask: The building change mask.
        changed: The change label.
        captions: The normalized reference captions.
        scene: The larger image that the tile was cut from.
        position: The tile's row-major index in `scene`.
    """

    name: str
    before: Path
    after: Path
    mask: Path | None = None
    changed: bool | None = None
    captions: tuple[str, ...] = ()
    scene: str | None = None
    position: int = 0


class PairDataset:
    """A directory of captioned pairs.

    Attributes:
        index_path: The captions file.
        directory: The directory that holds it.
        credit: The attribution for a model's manifest.
    """

    def __init__(self, directory: Path) -> None:
        """Read the captions file in `directory` or in one of its subdirectories.

        Raises:
            InvalidDatasetError: There is not exactly one captions file, or it is malformed.
        """
        self.index_path = _find_index(directory)
        self.directory = self.index_path.parent
        content = read_json(self.index_path, _lowercase_keys)
        if not isinstance(content, dict) or not isinstance(content.get("images"), list):
            raise InvalidDatasetError(f"{self.index_path} has no list named 'images'.")
        self.credit = str(content.get("credit") or CREDITS[self.index_path.name.lower()])
        self._records = content["images"]
        entries = {
            (str(record.get("filename")), split)
            for record in self._records
            if (split := _get_split(record))
        }
        self._split_counts = Counter(filename for filename, _ in entries)

    def has_split(self, split: str) -> bool:
        """Return whether any record belongs to `split`."""
        return any(_get_split(record) == split for record in self._records)

    def load_pairs(self, split: str) -> list[Pair]:
        """Return the pairs of one split, in the order of the captions file.

        Raises:
            InvalidDatasetError: The split is empty, or has invalid records, which are listed.
        """
        split = split.lower()
        pairs = []
        errors = []
        for number, record in enumerate(self._records, 1):
            record_split = _get_split(record)
            is_typo = record_split not in (split, *SPLITS) and bool(
                get_close_matches(record_split, SPLITS, cutoff=MIN_TYPO_SIMILARITY)
            )
            if record_split not in ("", split) and not is_typo:
                continue
            try:
                if is_typo:
                    raise _RecordError(f"split='{record_split}' is not train, val or test")
                pairs.append(self._parse_record(record))
            except (ValueError, TypeError, AttributeError) as error:
                filename = record.get("filename") if isinstance(record, dict) else None
                cause = error if isinstance(error, _RecordError) else "it is malformed"
                errors.append(f"record {number} ({filename or 'no filename'}): {cause}")
        for path, count in Counter(pair.before for pair in pairs).items():
            if count > 1:
                errors.append(f"{path.name} is listed {count} times")
        self._raise_errors(errors)
        if not pairs:
            raise InvalidDatasetError(f"{self.index_path} has no pairs in the split '{split}'.")
        logger.debug("Loaded %d pairs of split %s from %s", len(pairs), split, self.index_path)
        return pairs

    def check_images(self, pairs: Sequence[Pair]) -> None:
        """Decode every image and mask of `pairs`, so that training cannot fail on one later.

        Raises:
            InvalidDatasetError: A file is unreadable, or a pair's images differ in size.
        """
        with ThreadPoolExecutor() as pool:
            self._raise_errors(list(filter(None, pool.map(_find_image_error, pairs))))

    def _raise_errors(self, errors: list[str]) -> None:
        if not errors:
            return
        details = "; ".join(errors[:MAX_REPORTED_ERRORS])
        if len(errors) > MAX_REPORTED_ERRORS:
            details += f"; and {len(errors) - MAX_REPORTED_ERRORS} more"
        raise InvalidDatasetError(f"{self.index_path} has invalid records: {details}.")

    def _parse_record(self, record: dict[str, Any]) -> Pair:
        split = _get_split(record)
        if not split or not record.get("filename"):
            raise _RecordError("split or filename is missing")
        pair = build_pair(self._get_image_directory(record), record["filename"])
        for path in (pair.before, pair.after):
            if not path.is_file():
                raise _RecordError(f"{path} does not exist")
        sentences = map(get_sentence_text, record.get("sentences", ()))
        captions = tuple(filter(None, map(normalize_caption, sentences)))
        if not captions:
            raise _RecordError("it has no caption")
        is_captioned_as_changed = 2 * sum(map(is_no_change_caption, captions)) <= len(captions)
        change_flag = record.get("changeflag", is_captioned_as_changed)
        if change_flag not in (0, 1, "0", "1"):
            raise _RecordError(f"changeflag={change_flag!r} is neither 0 nor 1")
        # Manifests identify training pairs by name, and splits may reuse file names.
        is_name_ambiguous = self._split_counts[record["filename"]] > 1
        return replace(
            pair,
            name=f"{split}/{pair.name}" if is_name_ambiguous else pair.name,
            changed=bool(int(change_flag)),
            captions=captions,
            scene=None if record.get("scene") is None else str(record["scene"]),
            position=SCENE_SIDE * int(record.get("row", 0)) + int(record.get("col", 0)),
        )

    def _get_image_directory(self, record: dict[str, Any]) -> Path:
        if self.index_path.name.lower() == SECOND_INDEX.lower():
            return self.directory / _get_split(record) / "rgb"
        subdirectory = PureWindowsPath(record.get("filepath") or _get_split(record)).as_posix()
        directory = self.directory / "images" / subdirectory
        return directory if directory.is_dir() else self.directory / "images" / subdirectory.lower()


class _RecordError(ValueError):
    """One record of a captions file is invalid."""


def build_pair(directory: Path, filename: str) -> Pair:
    """Return the uncaptioned pair `filename` of a directory that holds `A`, `B` and `label`."""
    mask_path = (directory / "label" / filename).with_suffix(".png")
    return Pair(
        name=Path(filename).stem,
        before=directory / "A" / filename,
        after=directory / "B" / filename,
        mask=mask_path if mask_path.is_file() else None,
    )


def select_holdout(change_labels: Sequence[bool]) -> list[bool]:
    """Select a stratified holdout set: every fifth pair of each label, from the third on.

    Returns:
        For each of `change_labels`, whether that pair is held out.
    """
    label_counts: Counter[bool] = Counter()
    is_held_out = []
    for label in change_labels:
        is_held_out.append(label_counts[label] % HOLDOUT_PERIOD == HOLDOUT_PERIOD // 2)
        label_counts[label] += 1
    return is_held_out


def _find_index(directory: Path) -> Path:
    for pattern in ("*", "*/*"):
        paths = [path for path in directory.glob(pattern) if path.name.lower() in CREDITS]
        if len(paths) > 1:
            raise InvalidDatasetError(
                f"{directory} holds {len(paths)} data sets. Give the directory of one."
            )
        if paths:
            return paths[0]
    raise InvalidDatasetError(
        f"{directory} holds no data set: it has neither {LEVIR_INDEX} nor {SECOND_INDEX}."
    )


def _lowercase_keys(json_object: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in json_object.items()}


def _get_split(record: Any) -> str:
    return str(record.get("split") or "").strip().lower() if isinstance(record, dict) else ""


def _find_image_error(pair: Pair) -> str | None:
    try:
        sizes = {open_image(path).size for path in (pair.before, pair.after, pair.mask) if path}
    except InvalidDatasetError as error:
        return str(error).rstrip(".")
    if len(sizes) > 1:
        return f"the images of {pair.before.name} differ in size: {sorted(sizes)}"
    return None
