"""Restores the plan of a stored series, and extends it by one date."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.crs import CRS

from model_runtime.core.errors import (
    EmptyRegionError,
    InvalidOptionError,
    InvalidResultError,
    NoOverlapError,
    ResumeMismatchError,
)
from model_runtime.core.io_options import Region
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.core.records import Status
from model_runtime.geo import frames
from model_runtime.geo.grid import Grid, plan_grid
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.region import select_tiles
from model_runtime.geo.stack import RasterStack
from model_runtime.pipeline.layout import TileIds
from model_runtime.pipeline.planning import Source, open_source
from model_runtime.pipeline.run_metadata import build_model_metadata
from model_runtime.pipeline.series.dates import (
    GivenDate,
    check_date_count,
    resolve_date,
    sort_by_date,
)
from model_runtime.pipeline.series.planning import (
    compute_shared_area,
    find_outline,
    fit_radiometry,
)
from model_runtime.results.layer import ResultLayer
from model_runtime.results.schema import DATE_FIELDS, TILES
from model_runtime.results.stored_rasters import reopen_raster


class SeriesExtension:
    """The validated plan of a stored series with one more date.

    Args:
        path: The stored series.
        source: The new raster.
        date: Its date, or None for the one that it states.
        moved: Replacements for stored rasters, by their ISO date.
        keywords: Settings that the series does not fix.

    Attributes:
        stack: All dates on the stored grid, with the stored tiles and those that the date adds.
        new_index: The index of the new date in `stack`.
        covered_ids: The tiles of `stack` that the new raster reaches.

    Raises:
        HimecError: The result is no finished series, or an input does not fit it.
    """

    def __init__(
        self,
        path: Path,
        source: Source,
        date: GivenDate,
        moved: Mapping[str, Source],
        keywords: Mapping[str, Any],
    ) -> None:
        layer = ResultLayer(path, TILES)
        self.metadata = metadata = layer.require_metadata()
        layer.check_writable()
        if not (metadata.dates and metadata.grid_size):
            raise InvalidResultError(f"{path} is not a series; describe its rasters as one first.")
        if not metadata.complete:
            raise InvalidResultError(f"{path} holds an unfinished run; resume it first.")
        check_date_count(len(metadata.dates) + 1)
        self.settings = Settings(**keywords, **metadata.job.options)
        self.model = ModelDirectory(self.settings.model)
        if (model := build_model_metadata(self.model.manifest)).sha256 != metadata.job.model.sha256:
            raise ResumeMismatchError(
                f"Cannot add a date to {path}: model is {model}, but the series has "
                f"{metadata.job.model}. Select that model's directory, or describe all dates again."
            )
        tiles = layer.read(
            columns=["tile_id", "status", "changed", *DATE_FIELDS], read_geometry=False
        )
        self._tiles = tiles.columns
        crs = CRS.from_user_input(tiles.crs) if metadata.job.has_crs else None
        size = metadata.grid_size
        transform = Affine(*metadata.job.stacks[0].grid)
        grid = Grid(crs, transform, size.width, size.height, size.pixel_area)

        raster = open_source(source, self.model)
        new_date = resolve_date(raster, date, max(entry.run for entry in metadata.dates) + 1)
        stored_rasters = self._reopen_rasters(path, moved)
        entries = sort_by_date(
            [*zip(metadata.dates, stored_rasters, strict=True), (new_date, raster)]
        )
        dates = tuple(entry for entry, _ in entries)
        rasters = [image for _, image in entries]
        self.new_index = dates.index(new_date)
        # This validates the new raster's georeferencing and pixel size.
        plan_grid([stored_rasters[0], raster], self.model.manifest.pixel_sizes, None)
        tile_ids, self.covered_ids = self._select_tiles(path, grid, stored_rasters, raster)
        # A stored stretch stays. A new raster's is fitted beside that of the adjacent date.
        for index, image in enumerate(rasters):
            if image is raster or image.radiometry.stretch is None:
                neighbor = rasters[index - 1 if index else 1]
                rasters[index] = fit_radiometry(grid, [neighbor, image], self.covered_ids)[1]
        self.stack = RasterStack(tuple(rasters), grid, tile_ids, self.settings.align, dates=dates)

    def create_screening_stack(self) -> RasterStack:
        """Return the new date with the one before it, or after it if it is the earliest."""
        pair = slice(max(self.new_index - 1, 0), max(self.new_index + 1, 2))
        rasters, dates = self.stack.rasters[pair], self.stack.dates[pair]
        return replace(self.stack, rasters=rasters, dates=dates, tile_ids=self.covered_ids)

    def find_open_tiles(self) -> TileIds:
        """Return the covered tiles without a prediction, or with a change beside the new date."""
        nearby = self.stack.dates[max(self.new_index - 1, 0) : self.new_index + 2]
        start, end = (np.datetime64(entry.date) for entry in (nearby[0], nearby[-1]))
        tiles = self._tiles
        is_nearby = (tiles["date_to"].data >= start) & (tiles["date_from"].data <= end)
        is_settled = (tiles["status"].data == Status.OK) & ~(tiles["changed"].filled(0) & is_nearby)
        open_ids = np.union1d(
            self._select_ids(~is_settled), np.setdiff1d(self.covered_ids, tiles["tile_id"].data)
        )
        return np.intersect1d(open_ids, self.covered_ids)

    def find_readable_tiles(self) -> TileIds:
        """Return the stored tiles that were read."""
        return self._select_ids(self._tiles["status"].data != Status.UNREADABLE)

    def _select_ids(self, is_selected: NDArray[np.bool_]) -> TileIds:
        return np.unique(self._tiles["tile_id"].data[is_selected]).astype(np.int64)

    def _reopen_rasters(self, path: Path, moved: Mapping[str, Source]) -> list[Raster]:
        stored = self.metadata.job.stacks[0].rasters
        inputs = {
            str(role): source if isinstance(source, RasterInput) else RasterInput(source)
            for role, source in moved.items()
        }
        if unknown_roles := inputs.keys() - stored.keys():
            raise InvalidOptionError(
                f"{path} has no date {min(unknown_roles)}; its dates are {', '.join(stored)}."
            )
        return [reopen_raster(stored, role, path.parent, inputs.get(role)) for role in stored]

    def _select_tiles(
        self, path: Path, grid: Grid, stored_rasters: list[Raster], raster: Raster
    ) -> tuple[TileIds, TileIds]:
        """Return the tiles of the extended series, and those of them that `raster` reaches."""
        # The stored extent is in the CRS of the first run's earliest raster.
        runs = [entry.run for entry in self.metadata.dates]
        reference = stored_rasters[runs.index(min(runs))]
        area = compute_shared_area(grid, [*stored_rasters, raster])
        area &= find_outline(grid, raster, reference) & frames.get_pixel_outline(grid)
        region = Region(self.metadata.settings.get("extent"))
        stored_ids = np.unique(self._tiles["tile_id"].data)
        is_masked = self.metadata.settings.get("masked")
        max_tiles = grid.row_count * grid.column_count if is_masked else self.settings.max_tiles
        try:
            covered_ids = select_tiles(grid, reference, area, region, max_tiles)
        except EmptyRegionError:
            covered_ids = stored_ids[:0]
        if is_masked:
            covered_ids = np.intersect1d(covered_ids, stored_ids)
        if not len(covered_ids):
            raise NoOverlapError(f"{raster.name} covers no tile of the series {path}.")
        return np.union1d(stored_ids, covered_ids), covered_ids
