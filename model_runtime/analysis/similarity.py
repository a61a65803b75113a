"""Ranks a result's tiles by the cosine similarity of their embeddings."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from model_runtime.core.embeddings import compute_cosine_similarity
from model_runtime.core.errors import InvalidOptionError, InvalidResultError
from model_runtime.geo.features import Column
from model_runtime.results.layer import ResultLayer
from model_runtime.results.review import apply_corrections
from model_runtime.results.schema import REJECTED, REVIEW_FIELDS, SIGNATURE_FIELD, TILES

_REQUIRED_FIELDS = {"tile_id", "caption", SIGNATURE_FIELD}


@dataclass(frozen=True)
class Match:
    """A tile that is similar to the query tile.

    Attributes:
        likeness: The cosine similarity of the two embeddings, at most 1.
        caption: The caption after review. None for a rejected tile.
    """

    tile_id: int
    likeness: float
    caption: str | None


def find_similar(result: str | Path, tile_id: int, count: int | None = None) -> list[Match]:
    """Rank the tiles of a result by their similarity to one of them.

    Args:
        result: A GeoPackage of changes or scenes.
        tile_id: The query tile.
        count: The maximum number of matches. By default, all tiles that have an embedding.

    Returns:
        The other tiles, the most similar first.

    Raises:
        InvalidOptionError: `count` is below 1, or `tile_id` has no embedding.
        InvalidResultError: `result` is a series, or has no valid embeddings.
    """
    if count is not None and count < 1:
        raise InvalidOptionError(f"count is {count}, but must be 1 or more.")
    path = Path(result).absolute()
    tiles = _read_columns(path)
    tile_ids = tiles["tile_id"].data
    signatures = tiles[SIGNATURE_FIELD].filled("")
    is_query = tile_ids == tile_id
    if not is_query.any():
        raise InvalidOptionError(f"{path} has no tile {tile_id}.")
    if not (query_signature := signatures[is_query][0]):
        raise InvalidOptionError(f"The tile {tile_id} has no data to compare, or is obscured.")
    rows = np.flatnonzero((signatures != "") & ~is_query)
    try:
        similarities = compute_cosine_similarity(signatures[rows].tolist(), query_signature)
    except ValueError as error:
        message = f"The field {SIGNATURE_FIELD} of {path} has been altered."
        raise InvalidResultError(message) from error
    order = np.argsort(-similarities, kind="stable")[:count]
    rows = rows[order]
    rounded = similarities[order].astype(float).round(4)
    reviews, captions, _ = apply_corrections(tiles)
    if "reviewed_caption" in tiles:
        recounts = tiles["reviewed_caption"].filled("")
        captions = np.where(recounts != "", recounts, captions)
        reviews = np.where(recounts != "", "", reviews)
    captions = np.ma.masked_where((reviews == REJECTED) | (captions == ""), captions)
    return list(map(Match, tile_ids[rows].tolist(), rounded.tolist(), captions[rows].tolist()))


def _read_columns(path: Path) -> dict[str, Column]:
    layer = ResultLayer(path, TILES)
    if layer.require_metadata().dates:
        raise InvalidResultError(
            f"{path} is a series, and similar tiles are found only among scenes or pairs."
        )
    field_names = layer.read_field_names()
    if missing_fields := _REQUIRED_FIELDS - field_names:
        raise InvalidResultError(
            f"{path} lacks the field {min(missing_fields)}; describe its rasters again."
        )
    columns = sorted(field_names & {*_REQUIRED_FIELDS, *REVIEW_FIELDS})
    return layer.read(columns=columns, read_geometry=False).columns
