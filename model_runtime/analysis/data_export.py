"""Exports the reviewed tiles of a result as a data set in the LEVIR-CC layout."""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from model_runtime.analysis.review_masks import ReviewMasks
from model_runtime.analysis.tile_images import TileImageReader
from model_runtime.core.atomic import create_staging_directory
from model_runtime.core.errors import ForeignOutputError, InvalidResultError, OutputExistsError
from model_runtime.core.formatting import format_count
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.core.records import Status
from model_runtime.datasets.date_masks import get_date_mask_paths
from model_runtime.datasets.pairs import LEVIR_INDEX, select_holdout
from model_runtime.geo.raster import RasterInput
from model_runtime.results.review import apply_corrections
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.schema import ACCEPTED, CORRECTED, REJECTED
from model_runtime.text.normalization import UNCHANGED_SENTENCE, normalize_caption

CREDIT = "Tiles of the user's own imagery, reviewed in HIMEC"
IMAGES = "images"


@dataclass(frozen=True)
class ExportSummary:
    """The directory of an exported data set, and its numbers of tiles, changed tiles and masks."""

    output: str
    tiles: int
    changed: int
    masks: int

    def __str__(self) -> str:
        """Return the summary as the command prints it."""
        tiles = format_count(self.tiles, "reviewed tile")
        masks = f", {self.masks} with outlines" if self.masks else ""
        return f"Exported {tiles} ({self.changed} changed{masks}): {self.output}"


def export_training_data(
    result: str | Path,
    output: str | Path,
    *,
    before: RasterInput | None = None,
    after: RasterInput | None = None,
    overwrite: bool = False,
    on_progress: Callable[[float], object] = lambda fraction: None,
) -> ExportSummary:
    """Write the reviewed tiles whose status is `ok` as a data set, with a fifth in `val`.

    A changed tile whose buildings were reviewed one by one also gets their outlines as masks.

    Args:
        result: A GeoPackage of changes.
        output: The data set's directory.
        before: The earlier raster, if it has moved since the run.
        after: The later raster, if it has moved since the run.
        overwrite: Whether to replace an earlier export.
        on_progress: Called with the finished fraction of the tiles.

    Raises:
        InvalidResultError: The result is a series, or has no reviewed tiles.
        ForeignOutputError: `output` holds data other than an earlier export.
    """
    reviewed = ReviewedResult(result)
    if reviewed.metadata.dates:
        raise InvalidResultError(
            f"{reviewed.path} is a series, and training data is exported only from pairs."
        )
    output = Path(output).absolute()
    _check_overwrite(output, overwrite=overwrite)
    masks = ReviewMasks(reviewed)
    captions = _select_captions(reviewed, masks)
    reader = TileImageReader(reviewed, before, after)
    output.parent.mkdir(parents=True, exist_ok=True)
    with (
        lock_output_directory(output) as lock_directory,
        create_staging_directory(lock_directory) as directory,
    ):
        entries = _write_images(reviewed, captions, masks, reader, directory / IMAGES, on_progress)
        index = json.dumps({"credit": CREDIT, IMAGES: entries}, indent=1)
        (directory / LEVIR_INDEX).write_text(index, "utf-8")
        output.mkdir(exist_ok=True)
        shutil.rmtree(output / IMAGES, ignore_errors=True)
        for name in (IMAGES, LEVIR_INDEX):
            shutil.move(directory / name, output / name)
    changed_count = sum(entry["changeflag"] for entry in entries)
    mask_count = len(list((output / IMAGES).glob("*/label/*.png")))
    return ExportSummary(str(output), len(entries), changed_count, mask_count)


def _select_captions(result: ReviewedResult, masks: ReviewMasks) -> dict[int, str]:
    """Return the training caption of each reviewed tile that has one, by row."""
    is_reviewed = np.isin(result.reviews, (ACCEPTED, REJECTED, CORRECTED))
    is_reviewed |= masks.has_verdicts & ~masks.has_undecided
    # Fine-tuning aligns the numbers in a correction with the masks itself.
    _, corrections, is_corrected = apply_corrections(result.tiles)
    texts = np.where(is_corrected, corrections, result.captions)
    is_described = (result.tiles["status"] == Status.OK).filled(False)
    captions = {}
    for row in np.flatnonzero(is_reviewed & is_described).tolist():
        if not result.is_changed[row]:
            captions[row] = UNCHANGED_SENTENCE
        elif caption := normalize_caption(texts[row]):
            captions[row] = caption
    if not captions:
        raise InvalidResultError(
            f"{result.path} has no reviewed tiles; accept, reject or correct some."
        )
    return captions


def _write_images(
    result: ReviewedResult,
    captions: dict[int, str],
    masks: ReviewMasks,
    reader: TileImageReader,
    image_directory: Path,
    on_progress: Callable[[float], object],
) -> list[dict[str, Any]]:
    """Write both dates of each tile in `captions`, and return the entries of the index."""
    entries: dict[str, dict[str, Any]] = {}
    holdout = select_holdout(result.is_changed[list(captions)].tolist())
    for (row, caption), is_held_out in zip(captions.items(), holdout, strict=True):
        on_progress(len(entries) / len(captions))
        images = reader.read_model_input(row)
        # A model lists its training samples by name, so the name depends only on the pixels.
        digest = hashlib.sha256(b"".join(image.tobytes() for image in images)).hexdigest()
        file_name = f"tile_{digest[:10]}.png"
        if file_name in entries:
            continue
        split = "val" if is_held_out else "train"
        for date_name, image in zip("AB", images, strict=True):
            directory = image_directory / split / date_name
            directory.mkdir(parents=True, exist_ok=True)
            image.save(directory / file_name, compress_level=1)
        if result.is_changed[row] and (date_masks := masks.rasterize_tile(row)) is not None:
            _write_masks(date_masks, image_directory / split / "label" / file_name)
        entries[file_name] = {
            "filepath": split,
            "filename": file_name,
            "imgid": len(entries),
            "split": split,
            "changeflag": int(result.is_changed[row]),
            "review": result.reviews[row],
            "tile_id": int(result.tiles["tile_id"][row]),
            "sentences": [{"raw": caption, "tokens": caption.split()}],
        }
    return list(entries.values())


def _write_masks(date_masks: NDArray[np.bool_], path: Path) -> None:
    """Write the union of `date_masks` (2, 256, 256) to `path`, and each date's mask beside it."""
    paths = [path, *get_date_mask_paths(path)]
    for mask_path, mask in zip(paths, [date_masks.any(axis=0), *date_masks], strict=True):
        mask_path.parent.mkdir(exist_ok=True)
        Image.fromarray(mask.astype(np.uint8) * 255).save(mask_path)


def _check_overwrite(output: Path, *, overwrite: bool) -> None:
    """Raise unless `output` has no data set, or has an earlier export and `overwrite` is set."""
    index = output / LEVIR_INDEX
    if index.is_file() and CREDIT.encode() in index.read_bytes():
        if not overwrite:
            raise OutputExistsError(output)
    elif output.is_file() or index.exists() or (output / IMAGES).exists():
        raise ForeignOutputError(f"The output {output} holds other data; choose a new directory.")
