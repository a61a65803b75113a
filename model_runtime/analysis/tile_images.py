"""Reads the imagery under a stored result, from the rasters that its run read."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from PIL import Image
from rasterio.crs import CRS
from rasterio.errors import RasterioIOError

from model_runtime.core.batches import Offset
from model_runtime.core.errors import (
    InvalidOptionError,
    RasterMismatchError,
)
from model_runtime.core.tiles import GAP_FILL, TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.grid import TILE_CORNERS
from model_runtime.geo.offset_field import register_tile
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.reading import read_tile
from model_runtime.geo.seamlines import TileImage
from model_runtime.geo.tile_matching import TileMatcher, exceeds_tolerance
from model_runtime.results.metadata import StackMetadata
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.schema import OFFSET_FIELDS
from model_runtime.results.stored_rasters import reopen_raster

ROLES = ("before", "after")
NODATA_COLOR = (232, 234, 236)
COVERAGE_TOLERANCE = 0.05

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class View:
    """The georeferencing and the size in pixels of an image."""

    crs: CRS | None
    transform: Affine
    width: int = TILE_SIZE
    height: int = TILE_SIZE

    def transform_to_pixels(self, shape: shapely.Geometry) -> frames.Points:
        """Return the vertices (N, 2) of `shape` in the image's pixel coordinates."""
        return frames.apply_affine(~self.transform, shapely.get_coordinates(shape))


def create_tile_view(result: ReviewedResult, row: int) -> View:
    """Return the view that shows exactly the tile in `row`."""
    top_left, bottom_left, _, top_right = shapely.get_coordinates(result.outlines[row])[:4]
    axes = np.column_stack([top_right - top_left, bottom_left - top_left]) / TILE_SIZE
    return View(result.crs, Affine(*np.column_stack([axes, top_left]).ravel()))


def get_tile_shift(result: ReviewedResult, row: int, role: str = "after") -> Offset:
    """Return the translation, in grid pixels, with which the run read most of a tile's image.

    A row stores the offset of its later image only, so that of any other date of a series is
    known only if another row of the tile ends on it.
    """
    if role != result.get_roles(row)[1]:
        rows = np.flatnonzero(result.tiles["tile_id"].data == result.tiles["tile_id"][row]).tolist()
        if not (rows := [other for other in rows if result.get_roles(other)[1] == role]):
            return (0, 0)
        row = rows[0]
    if OFFSET_FIELDS[0] not in result.tiles:
        return result.stacks[result.get_stack_index(row)].shift
    right, down = (int(np.ma.filled(result.tiles[name][row], 0)) for name in OFFSET_FIELDS)
    return (right, down) if exceeds_tolerance((right, down)) else (0, 0)


class StoredRasterReader:
    """Reads images from a result's rasters, at their stored paths or else beside the result.

    Args:
        result_path: The result.
        stacks: The stacks of its run.
        replacements: The rasters to use in place of the stored ones, by role.

    Raises:
        InvalidOptionError: A raster is given for a result of several pairs, or for a role that
            the result does not have.
    """

    def __init__(
        self,
        result_path: Path,
        stacks: list[StackMetadata],
        replacements: Mapping[str, RasterInput | None],
    ) -> None:
        if any(replacements.values()) and len(stacks) > 1:
            raise InvalidOptionError(
                f"{result_path} has several raster pairs, so before and after cannot be "
                "given; put the two input directories beside it."
            )
        roles = stacks[0].rasters
        for role, raster in replacements.items():
            if raster and role not in roles:
                raise InvalidOptionError(
                    f"{result_path} has no image '{role}' to replace; it has {', '.join(roles)}."
                )
        self._result_path = result_path
        self._stacks = stacks
        self._replacements = replacements
        self._rasters: dict[tuple[int, str], Raster] = {}

    def read_view(
        self, view: View, stack_index: int, role: str, shift: Offset = (0, 0)
    ) -> Image.Image:
        """Return one raster resampled to `view`, as RGBA with transparent gaps.

        Args:
            view: The image to produce.
            stack_index: The index in the result's `stacks`.
            role: The raster's role in that stack.
            shift: An offset to add to the view's pixel coordinates.
        """
        if (stack_index, role) not in self._rasters:
            self._rasters[stack_index, role] = reopen_raster(
                self._stacks[stack_index].rasters,
                role,
                self._result_path.parent,
                self._replacements.get(role),
            )
        raster = self._rasters[stack_index, role]
        image = Image.new("RGBA", (view.width, view.height), (*NODATA_COLOR, 0))
        with raster.open() as dataset:
            for top in range(0, view.height, TILE_SIZE):
                for left in range(0, view.width, TILE_SIZE):
                    corners = TILE_CORNERS + np.add((left, top), shift)
                    corners = frames.transform_pixel_points(corners, view, raster)
                    try:
                        pixels, is_valid = read_tile(raster, dataset, corners)
                    except RasterioIOError:
                        logger.warning("A block of %s is unreadable and stays blank", raster.name)
                        continue
                    image.paste(Image.fromarray(pixels), (left, top), Image.fromarray(is_valid))
        return image


class TileImageReader(StoredRasterReader):
    """Reads the tiles of a change result.

    Args:
        result: The result.
        before: A raster to use in place of the stored earlier one.
        after: A raster to use in place of the stored later one.
        moved: The rasters to use in place of those of a series, by ISO date.
    """

    def __init__(
        self,
        result: ReviewedResult,
        before: RasterInput | None,
        after: RasterInput | None,
        moved: Mapping[str, RasterInput] | None = None,
    ) -> None:
        replacements = {"before": before, "after": after, **(moved or {})}
        super().__init__(result.path, result.stacks, replacements)
        self._result = result

    def read_model_input(self, row: int) -> list[Image.Image]:
        """Return the tile's RGB image of each date, with the gaps of any date filled in all.

        Raises:
            RasterMismatchError: The tile's coverage differs from the stored one.
        """
        pixels = np.stack([np.asarray(self.read_tile(row, role)) for role in ROLES])
        if OFFSET_FIELDS[0] in self._result.tiles:
            # The stored offset does not describe a rotation, or a seamline within the tile.
            matcher = TileMatcher(*(partial(self._read_window, row, role) for role in ROLES))
            if image := register_tile(matcher, (0, 0)).image:
                pixels[1] = np.dstack(image)
        is_valid = pixels[..., 3].all(axis=0)
        tiles = self._result.tiles
        if abs(is_valid.mean() - tiles["coverage"][row]) > COVERAGE_TOLERANCE:
            raise RasterMismatchError(
                f"The rasters do not cover the tile {tiles['tile_id'][row]} as they did in the run."
            )
        pixels[:, ~is_valid, :3] = GAP_FILL
        return [Image.fromarray(image[..., :3]) for image in pixels]

    def _read_window(self, row: int, role: str, corners: frames.Points) -> TileImage:
        """Read one date at four `TILE_CORNERS`, given in the pixels of the tile in `row`."""
        view = create_tile_view(self._result, row)
        window = Affine(*np.vstack([(corners[1:3] - corners[0]) / TILE_SIZE, corners[0]]).T.ravel())
        view = View(view.crs, view.transform @ window)
        pixels = np.asarray(self.read_view(view, self._result.get_stack_index(row), role))
        return pixels[..., :3], pixels[..., 3] > 0

    def read_tile(self, row: int, role: str) -> Image.Image:
        """Return the RGBA image of one tile on one date, aligned as in the run."""
        stack_index = self._result.get_stack_index(row)
        shift = get_tile_shift(self._result, row, role)
        return self.read_view(create_tile_view(self._result, row), stack_index, role, shift)
