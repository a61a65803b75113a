"""Rasterizes the reviewed outlines of a result, as training masks."""

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import geometry_mask

from model_runtime.analysis.tile_images import create_tile_view
from model_runtime.core.records import Change
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.results.reviewed import ReviewedResult

DATE_CLASSES = (Change.REMOVED, Change.APPEARED)
"""The class of the changed buildings that each date shows, earliest first."""


class ReviewMasks:
    """The masks of the tiles whose buildings were reviewed one by one.

    Attributes:
        has_verdicts: Whether each tile (N,) was recounted, or has a building with its own verdict.
        has_undecided: Whether each tile (N,) has a building without any verdict.
    """

    def __init__(self, result: ReviewedResult) -> None:
        self._result = result
        self.has_verdicts = result.is_recounted.copy()
        self.has_undecided = np.zeros_like(self.has_verdicts)
        self._index = shapely.STRtree(result.footprints.outlines if result.footprints else [])
        if footprints := result.footprints:
            self.has_verdicts[footprints.tile_rows[footprints.has_own_verdict]] = True
            self.has_undecided[footprints.tile_rows[footprints.reviews == ""]] = True

    def rasterize_tile(self, row: int) -> NDArray[np.bool_] | None:
        """Return the changed buildings of each date (2, 256, 256), for the tile in `row`.

        The result is None unless the tile has verdicts and a building. A changed tile without
        outlines may hold a building that was described but not drawn.
        """
        result = self._result
        if not (result.footprints and self.has_verdicts[row]):
            return None
        footprints = result.footprints
        indices = [
            index
            for index in self._index.query(result.outlines[row], "intersects")
            if result.get_stack_index(footprints.tile_rows[index]) == result.get_stack_index(row)
        ]
        transform = create_tile_view(result, row).transform
        masks = np.zeros((len(DATE_CLASSES), TILE_SIZE, TILE_SIZE), bool)
        for mask, class_name in zip(masks, DATE_CLASSES, strict=True):
            outlines = footprints.outlines[indices][footprints.class_names[indices] == class_name]
            if len(outlines):
                mask[:] = geometry_mask(outlines, mask.shape, transform, invert=True)
        return masks if masks.any() else None
