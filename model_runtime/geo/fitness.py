"""Refuses imagery that is unfit for the model, and fits the radiometry of the rest."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import combinations, pairwise

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray

from model_runtime.core.errors import CoarseImageryError, ReversedDatesError, TooSmallError
from model_runtime.core.tiles import MIN_COVERAGE, TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.grid import Grid
from model_runtime.geo.raster import Raster
from model_runtime.geo.region import compute_overlap
from model_runtime.geo.sampling import PatchReader, select_centers
from model_runtime.geo.stretch import Sample, Stretch, fit_stretches, is_conclusive
from model_runtime.geo.upsampling import is_upsampled

PATCH_COUNTS = (4, 12, 32, 64, 128)
"""The sample grows through these sizes until it is conclusive. Good 8-bit imagery needs 4 or 12."""
MIN_REFUSAL_PATCH_COUNT = 32
MAX_SHARP_FRACTIONS = {False: 0.25, True: 0.5}
"""By `may_be_enlarged`. A web map often has detail in only a part of the region."""
REGION_PATCH_COUNT = 8


def check_date_order(rasters: Sequence[Raster]) -> None:
    """Raise `ReversedDatesError` if a raster states an earlier date than one that precedes it."""
    for first, second in combinations(rasters, 2):
        first_date, second_date = first.acquisition_date, second.acquisition_date
        if first_date and second_date and first_date.first_day > second_date.last_day:
            raise ReversedDatesError(
                f"The dates are in the wrong order: {first.name} is given first but its "
                f"{first_date.source} says {first_date.text}, and {second.name} is given second "
                f"but its {second_date.source} says {second_date.text}"
            )


def check_large_enough(grid: Grid, rasters: Sequence[Raster], overlap: shapely.Geometry) -> None:
    """Raise `TooSmallError` if `overlap`, in grid pixels, covers no tile by `MIN_COVERAGE`."""
    min_area = MIN_COVERAGE * TILE_SIZE**2
    left, top, right, bottom = overlap.bounds
    tile_ranges = [
        np.arange(start // TILE_SIZE, stop / TILE_SIZE)
        for start, stop in ((left, right), (top, bottom))
    ]
    if overlap.area >= min_area * len(tile_ranges[0]) * len(tile_ranges[1]):
        return
    # A disc of half a tile's width covers enough of one of the four tiles that it may span.
    if not overlap.buffer(-TILE_SIZE / 2).is_empty:
        return
    points = shapely.get_coordinates(shapely.segmentize(overlap, TILE_SIZE / 8))
    corners = np.unique(points // TILE_SIZE, axis=0) * TILE_SIZE
    tiles = shapely.box(*corners.T, *(corners + TILE_SIZE).T)
    if shapely.area(shapely.intersection(tiles, overlap)).max() < min_area:
        scale, unit = (grid.pixel_area**0.5, "m") if grid.pixel_area else (1, "pixels")
        raise TooSmallError(
            f"The imagery of {' and '.join(raster.name for raster in rasters)} is too small to "
            f"describe: it spans {(right - left) * scale:.0f} x {(bottom - top) * scale:.0f} "
            f"{unit}, and must fill {min_area**0.5 * scale + 0.5:.0f} {unit} square of one tile."
        )


def normalize_rasters(
    grid: Grid,
    rasters: Sequence[Raster],
    overlap: shapely.Geometry,
    tile_ids: NDArray[np.int64],
) -> tuple[Raster, ...]:
    """Return copies of `rasters` with stretches that are fitted to the ground that they share.

    A staged copy's extent depends on the region, so it is fitted alone and affects no other raster.

    Args:
        grid: The grid on which the rasters are read.
        rasters: One raster for each date.
        overlap: The area that all of them cover, in grid pixels.
        tile_ids: The region's tiles. A staged copy may be empty elsewhere, so it is sampled there.

    Raises:
        CoarseImageryError: A raster shows enlarged imagery.
    """
    files = [raster for raster in rasters if not raster.is_staged_copy]
    fitted: dict[Raster, Raster] = {}
    if files:
        area = overlap if len(files) == len(rasters) else compute_overlap(grid, files)
        centers = select_centers(grid, area, PATCH_COUNTS[-1])
        fitted |= zip(files, _fit_rasters(grid, files, centers), strict=True)
    for raster in rasters:
        if raster.is_staged_copy:
            region_ids = np.random.default_rng(0).permutation(tile_ids)[:REGION_PATCH_COUNT]
            region_centers = [grid.get_tile_corners(int(i)).mean(axis=0) for i in region_ids]
            centers = np.vstack([region_centers, select_centers(grid, overlap, PATCH_COUNTS[2])])
            (fitted[raster],) = _fit_rasters(grid, [raster], centers)
    return tuple(fitted[raster] for raster in rasters)


def fit_own_stretch(raster: Raster) -> Stretch | None:
    """Return the stretch of `raster` by itself, in its own pixels."""
    grid = Grid(raster.crs, raster.transform, raster.width, raster.height, None)
    centers = select_centers(grid, frames.get_pixel_outline(raster), PATCH_COUNTS[-1])
    return _fit_rasters(grid, [raster], centers, checks_detail=False)[0].radiometry.stretch


def _fit_rasters(
    grid: Grid, rasters: Sequence[Raster], centers: frames.Points, *, checks_detail: bool = True
) -> list[Raster]:
    with rasterio.Env(), ExitStack() as exit_stack:
        datasets = [exit_stack.enter_context(raster.open()) for raster in rasters]
        readers = [PatchReader(grid, *pair) for pair in zip(rasters, datasets, strict=True)]
        for start, stop in pairwise((0, *PATCH_COUNTS)):
            samples = [reader.extend_sample(centers[start:stop]) for reader in readers]
            is_last = stop >= len(centers)
            if not (is_last or is_conclusive(samples)):
                continue
            stretches = fit_stretches(samples)
            enlarged = _find_enlarged(rasters, samples, stretches) if checks_detail else None
            if enlarged and (is_last or stop >= MIN_REFUSAL_PATCH_COUNT):
                raise CoarseImageryError(
                    f"{enlarged.name} shows enlarged imagery, too coarse for the model to detect "
                    "buildings; use finer imagery."
                )
            if is_last or not enlarged:
                break
        for index, (reader, sample) in enumerate(zip(readers, samples, strict=True)):
            # The patches can all miss the imagery of a raster that is mostly nodata.
            is_missed = not (sample.is_8_bit or sample.values.any())
            if is_missed and len(located := reader.locate_imagery(PATCH_COUNTS[2])):
                (stretches[index],) = fit_stretches([reader.extend_sample(located)])
        fitted = list(map(Raster.copy_with_stretch, rasters, stretches))
        for raster, dataset in zip(fitted, datasets, strict=True):
            raster.stale_overview_files = raster.list_stale_overviews(dataset)
    return fitted


def _find_enlarged(
    rasters: Sequence[Raster], samples: Sequence[Sample], stretches: Sequence[Stretch]
) -> Raster | None:
    for raster, sample, stretch in zip(rasters, samples, stretches, strict=True):
        if is_upsampled(sample, stretch, MAX_SHARP_FRACTIONS[raster.may_be_enlarged]):
            return raster
    return None
