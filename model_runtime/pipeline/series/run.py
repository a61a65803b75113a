"""A run over a series, whose tiles have one record for each interval in which they changed."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Unpack

import numpy as np

from model_runtime.core.columns import RecordColumns
from model_runtime.core.errors import InvalidOptionError, UnsupportedModelError
from model_runtime.core.io_options import Region
from model_runtime.core.manifest import Architecture, ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.core.records import TileRecord
from model_runtime.core.steps import StepBlock
from model_runtime.geo.proj_database import require_proj_database
from model_runtime.geo.stack import RasterStack
from model_runtime.pipeline.layout import TileIds
from model_runtime.pipeline.planning import (
    ChangeRunKeywords,
    Source,
    StackRun,
    create_settings,
    open_source,
)
from model_runtime.pipeline.series.dates import (
    GivenDate,
    check_date_count,
    resolve_date,
    sort_by_date,
)
from model_runtime.pipeline.series.planning import plan_series_stack
from model_runtime.predictors import registry
from model_runtime.predictors.base import Predictor
from model_runtime.predictors.series.predictor import SeriesPredictor


class DatedRun(StackRun[TileRecord]):
    """A run over a planned stack that has `dates`. Two dates use the predictor of pairs.

    Raises:
        UnsupportedModelError: There are more than two dates, and the model does not segment each.
    """

    def __init__(
        self, stack: RasterStack, region: Region, settings: Settings, model: ModelDirectory
    ) -> None:
        self._days = [entry.date for entry in stack.dates]
        if len(self._days) == 2:
            super().__init__(stack, region, settings, model)
        elif model.manifest.architecture == Architecture.SEMANTIC:
            super().__init__(stack, region, settings, model, partial(_load_predictor, self._days))
        else:
            raise UnsupportedModelError(
                f"The model '{model.manifest.name}' does not segment single dates, so it takes 2 "
                f"dates, not {len(self._days)}. Use the bundled model, or one fine-tuned from it."
            )

    def describe_blocks(self, tile_ids: TileIds) -> Generator[StepBlock, None, None]:
        """See `Run.describe_blocks`. The rows of one tile are consecutive, and in one block."""
        with closing(super().describe_blocks(tile_ids)) as blocks:
            yield from map(self._expand_intervals, blocks)

    def describe_connected_tiles(
        self, tile_ids: list[int], on_chunk: Callable[[], object]
    ) -> StepBlock:
        """See `Run.describe_connected_tiles`."""
        return self._expand_intervals(super().describe_connected_tiles(tile_ids, on_chunk))

    def _expand_intervals(self, block: StepBlock) -> StepBlock:
        """Give each interval of a tile its own row. Other rows span the whole series."""
        if len(self._days) == 2:
            footprints = self._fill_dates(block.footprints)
            return replace(block, tiles=self._fill_dates(block.tiles), footprints=footprints)
        intervals = [rows or [{}] for rows in block.tiles.columns["intervals"]]
        indices = np.repeat(np.arange(len(block)), list(map(len, intervals)))
        tiles = self._fill_dates(block.tiles.select_rows(indices))
        columns = dict(tiles.columns)
        del columns["intervals"]
        all_offsets = columns.pop("offsets")
        for index, values in enumerate(row for rows in intervals for row in rows):
            for name, value in values.items():
                columns[name][index] = value
            if offsets := all_offsets[index]:
                offset = offsets[self._days.index(columns["date_to"][index]) - 1]
                columns["offset_x"][index], columns["offset_y"][index] = offset or (None, None)
        return replace(
            block,
            tiles=RecordColumns(TileRecord, tiles.geometries, columns),
            oldest_open_tiles=[block.oldest_open_tiles[index] for index in indices.tolist()],
        )

    def _fill_dates(self, records: RecordColumns) -> RecordColumns:
        dates = {
            "date_from": np.full(len(records), self._days[0], object),
            "date_to": np.full(len(records), self._days[-1], object),
        }
        return replace(records, columns={**records.columns, **dates})


class SeriesRun(DatedRun):
    """A planned run over 2 to 50 dates.

    Args:
        rasters: Sources that GDAL opens, or directories of sheets, in any order. The earliest
            defines the grid.
        dates: One entry for each raster: a date, "YYYY-MM-DD", or None for the date in its
            metadata or else its file name. By default all are None.
        **keywords: The options of `Region` and `Settings`.

    Attributes:
        dates: The date of each of `rasters`, in their given order.

    Raises:
        SeriesDateError: A date is missing, invalid or repeated.
        HimecError: Another input or an option is invalid.
    """

    def __init__(
        self,
        rasters: Sequence[Source],
        dates: Sequence[GivenDate] | None = None,
        **keywords: Unpack[ChangeRunKeywords],
    ) -> None:
        require_proj_database()
        check_date_count(1 if isinstance(rasters, str | os.PathLike) else len(rasters))
        if dates is not None and len(dates) != len(rasters):
            raise InvalidOptionError(
                f"The number of dates is {len(dates)}, but must equal that of the rasters, "
                f"{len(rasters)}."
            )
        if keywords.get("allow_reversed_dates"):
            raise InvalidOptionError(
                "allow_reversed_dates applies to a pair; a series sorts its rasters by date."
            )
        region = Region.from_values(keywords)
        settings = create_settings(keywords, Region)
        model = ModelDirectory(settings.model)
        images = [open_source(source, model) for source in rasters]
        self.dates = list(map(resolve_date, images, dates or [None] * len(images)))
        entries = sort_by_date(list(zip(self.dates, images, strict=True)))
        stack = plan_series_stack(entries, region, settings, model.manifest.pixel_sizes)
        super().__init__(stack, region, settings, model)


def describe_series(
    rasters: Sequence[Source],
    dates: Sequence[GivenDate] | None = None,
    **keywords: Unpack[ChangeRunKeywords],
) -> Iterator[TileRecord]:
    """Validate a `SeriesRun` immediately, and return an iterator over its records."""
    return iter(SeriesRun(rasters, dates, **keywords))


def _load_predictor(
    dates: Sequence[date],
    model: ModelDirectory,
    settings: Settings,
    load_engine: registry.EngineLoader,
) -> Predictor:
    scene_predictor = None
    if settings.was_now:
        scene_model = ModelDirectory(settings.scene_model, ModelKind.SCENES)
        scene_engine = load_engine(scene_model, settings.device)
        scene_predictor = registry.create_predictor(scene_model.manifest, scene_engine)
    engine = load_engine(model, settings.device)
    return SeriesPredictor(model.manifest, engine, settings, dates, scene_predictor)
