"""Plans a comparison of one image with a register, and saves it."""

import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack, cast

import numpy as np

from model_runtime.core.errors import (
    GeoreferencingError,
    InvalidOptionError,
    NoOverlapError,
    UnreadableRasterError,
)
from model_runtime.core.io_options import OverwritePolicy
from model_runtime.core.option_keywords import CommonKeywords, RegionKeywords
from model_runtime.core.options import DEFAULT_SENSITIVITY, ChangeSettings
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.core.records import Status
from model_runtime.geo import geopackage
from model_runtime.geo.features import Features
from model_runtime.geo.vector_files import check_output
from model_runtime.pipeline.planning import Source
from model_runtime.pipeline.register.comparison import Comparison
from model_runtime.pipeline.register.decision import DecisionRule
from model_runtime.pipeline.register.index import BuildingIndex
from model_runtime.pipeline.register.output import ComparisonOutput
from model_runtime.pipeline.register.segmentation import LogitRecord, SegmentationRun
from model_runtime.pipeline.register.source import RegisterInput, RegisterReader
from model_runtime.pipeline.register.summary import ComparisonSummary, create_comparison_summary
from model_runtime.pipeline.register.tile_store import TileStore
from model_runtime.pipeline.run_metadata import build_run_metadata
from model_runtime.pipeline.saving import SAVE_INTERVAL_SECONDS
from model_runtime.results.input_check import check_same_job
from model_runtime.results.metadata import RunMetadata

logger = logging.getLogger(__name__)

ProgressCallback = Callable[[float], object]

SEGMENTATION_PROGRESS = 0.75
"""The fraction of the progress that the model takes. The two passes take the rest."""


class RegisterRunKeywords(RegionKeywords, CommonKeywords):
    """The keywords of `compare_with_register` that plan its run."""


def compare_with_register(
    raster: Source,
    register: str | Path | RegisterInput,
    output: str | Path,
    *,
    sensitivity: float = DEFAULT_SENSITIVITY,
    overwrite: bool = False,
    resume: bool = False,
    discard_review: bool = False,
    on_progress: ProgressCallback = lambda fraction: None,
    **keywords: Unpack[RegisterRunKeywords],
) -> ComparisonSummary:
    """Compare the buildings of one image with a register, into the layer `buildings`.

    Args:
        raster: Any source that GDAL opens, or a directory of sheets.
        register: A polygon layer of known buildings, in any CRS.
        output: A GeoPackage. Its other layers are kept.
        sensitivity: A finding needs a confidence of at least 1 - `sensitivity`.
        overwrite: Whether to replace an earlier comparison.
        resume: Whether to continue an interrupted run, and retry its unreadable tiles.
        discard_review: Whether `overwrite` also replaces a result with a review or added fields.
        on_progress: Called with the finished fraction. If it raises, the output stays as it was,
            and `resume` continues from the finished tiles.
        **keywords: The options of `Region` and `CommonSettings`.

    Raises:
        HimecError: An input or an option is invalid, or the output cannot be written.
    """
    register = register if isinstance(register, RegisterInput) else RegisterInput(register)
    run = RegisterRun(raster, register, sensitivity, **keywords)
    return run.save(output, OverwritePolicy(overwrite, resume, discard_review), on_progress)


class RegisterRun(SegmentationRun):
    """A planned comparison. See `compare_with_register` for the arguments and the errors."""

    def __init__(
        self,
        raster: Source,
        register: RegisterInput,
        sensitivity: float = DEFAULT_SENSITIVITY,
        **keywords: Unpack[RegisterRunKeywords],
    ) -> None:
        if names := ChangeSettings.select_values(keywords):
            raise InvalidOptionError(f"{min(names)} applies to changes, not to a comparison.")
        self._reader = RegisterReader(register)
        super().__init__(raster, {**keywords, "sensitivity": sensitivity})
        self._image_name = self.stacks[0].rasters[0].name
        if not self.grid.crs:
            raise GeoreferencingError(
                f"{self._image_name} has no CRS, so it cannot be compared with a register; "
                "georeference it."
            )

    def save(
        self, path: str | Path, policy: OverwritePolicy, on_progress: ProgressCallback
    ) -> ComparisonSummary:
        """Index the register, segment the tiles, judge the buildings, and write them to `path`."""
        finding_counts: Counter[str] = Counter()
        with self.prepare_output(path, policy, on_progress) as (output, index):
            metadata = self._build_metadata(output)
            unreadable_count = self._judge_buildings(index, output, metadata, on_progress)
            output.commit(self._iterate_buildings(index, finding_counts, on_progress), metadata)
            if not unreadable_count:
                geopackage.remove_database(output.checkpoint_path)
        logger.info("Saved %d buildings to %s", finding_counts.total(), path)
        return create_comparison_summary(
            self, output.path, finding_counts, unreadable_count, self._reader.skipped_count
        )

    @contextmanager
    def prepare_output(
        self, path: str | Path, policy: OverwritePolicy, on_progress: ProgressCallback
    ) -> Iterator[tuple[ComparisonOutput, BuildingIndex]]:
        """Lock the output, and index the register beside it. No result is written yet.

        Raises:
            HimecError: The output cannot be replaced, or the register is unusable.
        """
        path = Path(path).absolute()
        check_output(path, (".gpkg",))
        with lock_output_directory(path) as directory:
            output = ComparisonOutput(path, directory, policy)
            index_path = directory / "index.sqlite"
            # A killed run may have left one.
            geopackage.remove_database(index_path)
            with geopackage.open_transaction(index_path) as database:
                yield output, self._index_register(database, on_progress)

    def _build_metadata(self, output: ComparisonOutput) -> RunMetadata:
        metadata = build_run_metadata(self)
        # The checkpoint holds only logits, so the register and the sensitivity may differ.
        if stored := output.resumed_metadata:
            self.settings.check_fingerprint(stored.job.options, 1, output.path)
            check_same_job(stored.job, metadata.job, output.path)
        metadata.settings.update(register=self._reader.name, sensitivity=self.settings.sensitivity)
        return metadata

    def _index_register(
        self, database: sqlite3.Connection, on_progress: ProgressCallback
    ) -> BuildingIndex:
        index = BuildingIndex(database, self.grid)
        for polygons, register_ids in self._reader.iterate_batches(self.grid.crs):
            index.add_registered(polygons, register_ids)
            on_progress(0)
        if not index.overlaps_grid():
            raise NoOverlapError(
                f"The register {self._reader.name} and {self._image_name} do not overlap; "
                "check their extents and CRSs."
            )
        return index

    def _judge_buildings(
        self,
        index: BuildingIndex,
        output: ComparisonOutput,
        metadata: RunMetadata,
        on_progress: ProgressCallback,
    ) -> int:
        """Fill the checkpoint, store the findings in `index`, and count the unreadable tiles."""
        if not output.resumed_metadata:
            geopackage.remove_database(output.checkpoint_path)
        with geopackage.open_transaction(output.checkpoint_path) as database:
            store = TileStore(database, self.grid)
            output.store_checkpoint_metadata(database, metadata)
            unreadable_count = self._segment_tiles(store, database.commit, on_progress)
            if unreadable_count < len(self):
                self._store_findings(store, index, on_progress)
                output.allow_resumed_overwrite(database, metadata)
                return unreadable_count
        geopackage.remove_database(output.checkpoint_path)
        file_names = self.stacks[0].file_names
        raise UnreadableRasterError(f"No tile can be read: {file_names} is missing or damaged.")

    def _store_findings(
        self, store: TileStore, index: BuildingIndex, on_progress: ProgressCallback
    ) -> None:
        finished_count = 0

        def report_tiles(tile_count: int) -> None:
            nonlocal finished_count
            finished_count += tile_count
            remaining_fraction = 1 - finished_count / (2 * len(self))
            on_progress(1 - (1 - SEGMENTATION_PROGRESS) * remaining_fraction)

        rule = replace(DecisionRule.load(), min_confidence=1 - self.settings.sensitivity)
        with self.executor.open_session(len(self)) as session:
            inputs = (self.grid, self.tile_ids, store, index, rule)
            Comparison(*inputs, session, report_tiles).store_findings()

    def _segment_tiles(
        self, store: TileStore, commit: Callable[[], object], on_progress: ProgressCallback
    ) -> int:
        """Add the tiles that `store` lacks, and count the unreadable ones."""
        tile_ids = np.setdiff1d(self.tile_ids, store.list_tile_ids())
        unreadable_count = 0
        last_commit_time = time.monotonic()
        try:
            with closing(self.describe_tiles(tile_ids)) as steps:
                for finished_count, step in enumerate(steps, len(self) - len(tile_ids) + 1):
                    record = cast(LogitRecord, step.record)
                    if record.status is Status.UNREADABLE:
                        unreadable_count += 1
                    else:
                        store.add_tile(record.tile_id, record.logits, record.appearance)
                    if time.monotonic() - last_commit_time > SAVE_INTERVAL_SECONDS:
                        commit()
                        last_commit_time = time.monotonic()
                    on_progress(SEGMENTATION_PROGRESS * finished_count / len(self))
        finally:
            commit()
        return unreadable_count

    def _iterate_buildings(
        self, index: BuildingIndex, finding_counts: Counter[str], on_progress: ProgressCallback
    ) -> Iterator[Features]:
        """Yield the batches of the result, and add their findings to `finding_counts`."""
        for features in index.iterate_features():
            if self.extent or self.mask:
                is_in_region = np.isin(features.columns["tile_id"].filled(-1), self.tile_ids)
                features = features.select_rows(is_in_region)
            finding_counts.update(features.columns["finding"].tolist())
            on_progress(1)
            yield features
