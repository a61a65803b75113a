"""Plans a run over a pair of rasters, over two directories of rasters, or over one raster."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, Unpack

from model_runtime.core.errors import (
    HimecError,
    InvalidOptionError,
    NoUsablePairError,
    TooManyTilesError,
)
from model_runtime.core.io_options import FileMatching, PairBands, Region
from model_runtime.core.manifest import ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.option_keywords import (
    ChangeKeywords,
    CommonKeywords,
    MatchingKeywords,
    PairBandsKeywords,
    RegionKeywords,
)
from model_runtime.core.option_spec import OptionGroup
from model_runtime.core.options import ChangeSettings, Settings
from model_runtime.core.records import SceneRecord, TileRecord
from model_runtime.geo.file_matching import FileMatch, match_files
from model_runtime.geo.imagery import combine_sheets, open_imagery
from model_runtime.geo.proj_database import require_proj_database
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.sheets import Skipped, list_raster_paths, scan_sheets, skip_directory_listing
from model_runtime.geo.stack import RasterStack, plan_stack
from model_runtime.pipeline.run import RecordType, Run
from model_runtime.pipeline.worker import PredictorLoader
from model_runtime.predictors import registry
from model_runtime.results.metadata import RunMetadata

logger = logging.getLogger(__name__)
Source = str | Path | RasterInput


class SceneRunKeywords(RegionKeywords, CommonKeywords):
    """The keywords of `SceneRun`."""


class ChangeRunKeywords(RegionKeywords, ChangeKeywords, CommonKeywords):
    """The keywords of `ChangeRun`."""


class FolderRunKeywords(MatchingKeywords, PairBandsKeywords, ChangeKeywords, CommonKeywords):
    """The keywords of `FolderRun`."""


class StackRun(Run[RecordType]):
    """A run over one stack, which was planned for `region`."""

    def __init__(
        self,
        stack: RasterStack,
        region: Region,
        settings: Settings,
        model: ModelDirectory,
        load_predictor: PredictorLoader = registry.load_predictor,
    ) -> None:
        self.grid = stack.grid
        self.mask = region.mask
        self.extent = None if region.extent is None else tuple(region.extent)
        super().__init__([stack], settings, model, load_predictor)


class RegionRun(StackRun[RecordType]):
    """A run over the region that all of `sources` cover."""

    def __init__(
        self,
        sources: Sequence[Source],
        keywords: Mapping[str, object],
        kind: ModelKind,
        load_predictor: PredictorLoader = registry.load_predictor,
    ) -> None:
        require_proj_database()
        region = Region.from_values(keywords)
        settings = create_settings(keywords, Region)
        model = ModelDirectory(settings.model, kind)
        rasters = [open_source(source, model) for source in sources]
        stack = plan_stack(rasters, region, settings, model.manifest.pixel_sizes)
        super().__init__(stack, region, settings, model, load_predictor)


class ChangeRun(RegionRun[TileRecord]):
    """A planned run over two rasters.

    Args:
        before: The earlier raster, as any source that GDAL opens or a directory of sheets. It
            defines the grid.
        after: The later raster.
        **keywords: The options of `Region` and `Settings`.

    Raises:
        HimecError: An input or an option is invalid.
    """

    def __init__(
        self, before: Source, after: Source, **keywords: Unpack[ChangeRunKeywords]
    ) -> None:
        super().__init__((before, after), keywords, ModelKind.CHANGE)


class SceneRun(RegionRun[SceneRecord]):
    """A planned run of a scene model over one raster.

    Args:
        raster: Any source that GDAL opens, or a directory of sheets.
        **keywords: The options of `Region` and `CommonSettings`.

    Raises:
        HimecError: An input or an option is invalid.
    """

    def __init__(self, raster: Source, **keywords: Unpack[SceneRunKeywords]) -> None:
        if names := ChangeSettings.select_values(keywords):
            raise InvalidOptionError(f"{min(names)} applies to changes, not to scenes.")
        super().__init__((raster,), {**keywords, "align": False}, ModelKind.SCENES)


class FolderRun(Run[TileRecord]):
    """A planned run over two directories, whose connected sheets are read as mosaics.

    Args:
        before: The directory of earlier rasters.
        after: The directory of later rasters.
        **keywords: The options of `FileMatching`, `PairBands` and `Settings`. The bands apply to
            every file of their directory.

    Attributes:
        skipped: The files that are left out, with the reasons.
        has_distinct_pairs: Whether sheets of the same ground are joined, so that pairs share none.

    Raises:
        HimecError: An option is invalid, or no pair is usable.
    """

    def __init__(
        self, before: str | Path, after: str | Path, **keywords: Unpack[FolderRunKeywords]
    ) -> None:
        require_proj_database()
        settings = create_settings(keywords, FileMatching, PairBands)
        bands = PairBands.from_values(keywords)
        model = ModelDirectory(settings.model)
        self._inputs = (
            RasterInput(before, bands.before_bands),
            RasterInput(after, bands.after_bands),
        )
        match = FileMatching.from_values(keywords).match
        self.has_distinct_pairs = match != "name"
        matches, self.skipped = match_files(*self._inputs, match, model.manifest.pixel_sizes)
        self._plan_run(matches, settings, model)

    def adopt_stored_pairs(self, stored: RunMetadata) -> None:
        """Plan the pairs of the run `stored` instead, if it paired these files one by one.

        Releases before 0.4 formed no mosaics, and their tile ids depend on their pairs. If the
        directories hold other files than that run saw, the plan stays, and resuming refuses it.
        """
        self.has_distinct_pairs = bool(stored.job.distinct_pairs)
        stacks = stored.job.stacks
        rasters = [raster for stack in stacks for raster in stack.rasters.values()]
        is_same_plan = [stack.name for stack in stacks] == [stack.name for stack in self.stacks]
        if is_same_plan or stacks[0].name is None or any(raster.sheets for raster in rasters):
            return
        names = [PureWindowsPath(raster.source).name for raster in rasters]
        known_names = set(names).union(
            *(PureWindowsPath(skipped.name).name.split(" + ") for skipped in stored.skipped)
        )
        dates = []
        for date_index, source in enumerate(self._inputs):
            directory = Path(source.path).absolute()
            sheets, failures = scan_sheets([directory / n for n in names[date_index::2]], source)
            if failures or any(p.name not in known_names for p in list_raster_paths(directory)):
                return
            dates.append([[sheet] for sheet in sheets])
        self.skipped = list(stored.skipped)
        self._plan_run(list(map(FileMatch, *dates)), self.settings, self.model)

    def _plan_run(
        self, matches: list[FileMatch], settings: Settings, model: ModelDirectory
    ) -> None:
        with skip_directory_listing():
            stacks = self._plan_stacks(matches, settings, model)
        if not stacks:
            raise NoUsablePairError(f"No pair of files can be described. {self.skipped[0]}")
        if any(stack.grid.crs for stack in stacks):
            reason = "It has no CRS, so it cannot share a layer with the pairs that have one."
            self.skipped += [
                Skipped(str(stack.name), reason) for stack in stacks if not stack.grid.crs
            ]
            stacks = [stack for stack in stacks if stack.grid.crs]
        logger.info("Planned %d pairs, and skipped %d files", len(stacks), len(self.skipped))
        super().__init__(stacks, settings, model)

    def _plan_stacks(
        self, matches: list[FileMatch], settings: Settings, model: ModelDirectory
    ) -> list[RasterStack]:
        stacks: list[RasterStack] = []
        tile_count = 0
        for match in matches:
            try:
                rasters = list(map(combine_sheets, match, self._inputs))
                stack = plan_stack(rasters, Region(), settings, model.manifest.pixel_sizes)
            except TooManyTilesError:
                raise
            except HimecError as error:
                self.skipped.append(Skipped(match.name, str(error)))
                continue
            stacks.append(replace(stack, name=match.name))
            tile_count += len(stack.tile_ids)
            if tile_count > settings.max_tiles:
                raise TooManyTilesError(tile_count, settings.max_tiles)
        return stacks


def describe_changes(
    before: Source, after: Source, **keywords: Unpack[ChangeRunKeywords]
) -> Iterator[TileRecord]:
    """Validate a `ChangeRun` immediately, and return an iterator over its records."""
    return iter(ChangeRun(before, after, **keywords))


def describe_scenes(raster: Source, **keywords: Unpack[SceneRunKeywords]) -> Iterator[SceneRecord]:
    """Validate a `SceneRun` immediately, and return an iterator over its records."""
    return iter(SceneRun(raster, **keywords))


def open_source(source: Source, model: ModelDirectory) -> Raster:
    """Open a raster or a directory of sheets for a run of `model`."""
    source = source if isinstance(source, RasterInput) else RasterInput(source)
    return open_imagery(source, model.manifest.pixel_sizes)


def create_settings(keywords: Mapping[str, Any], *other_groups: type[OptionGroup]) -> Settings:
    """Create settings from the keywords outside `other_groups`. An unknown one is a `TypeError`."""
    other_names = {name for group in other_groups for name in group.select_values(keywords)}
    return Settings(**{name: keywords[name] for name in keywords.keys() - other_names})
