"""Applies the decisions of a review to the tiles' captions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_runtime.geo.features import Column
from model_runtime.results.schema import CORRECTED, CORRECTION_FIELD, REVIEW_FIELD


class ReviewedCaptions(NamedTuple):
    """Arrays (N,) over the tiles. Missing text is the empty string.

    Attributes:
        reviews: The decision.
        captions: The correction if there is one, and otherwise the model's caption.
        is_corrected: Whether the caption is a correction.
    """

    reviews: NDArray[Any]
    captions: NDArray[Any]
    is_corrected: NDArray[np.bool_]


def apply_corrections(tiles: dict[str, Column]) -> ReviewedCaptions:
    """Return the captions after review. `tiles` may lack the review's fields."""
    captions = tiles["caption"].filled("")
    reviews, corrections = (
        tiles[name].filled("") if name in tiles else np.full(len(captions), "")
        for name in (REVIEW_FIELD, CORRECTION_FIELD)
    )
    is_corrected = (reviews == CORRECTED) & (corrections != "")
    return ReviewedCaptions(reviews, np.where(is_corrected, corrections, captions), is_corrected)
