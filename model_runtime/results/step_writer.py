"""Appends a run's tiles and footprints to their layers, so that it can resume from any stop."""

import logging
from collections.abc import Sequence

import numpy as np
import shapely
from msgspec.structs import replace
from numpy.typing import NDArray

from model_runtime.core.columns import RecordColumns
from model_runtime.core.errors import UnreadableRasterError
from model_runtime.core.options import Settings
from model_runtime.core.records import Footprint, Status
from model_runtime.core.steps import StepBlock
from model_runtime.geo.features import Features
from model_runtime.results.edit_log import read_edit_log
from model_runtime.results.input_check import check_same_job
from model_runtime.results.metadata import FootprintProgress, RunMetadata
from model_runtime.results.output import Output, create_footprint_layer
from model_runtime.results.schema import (
    OFFSET_FIELDS,
    PAIR_FIELD,
    SEGMENTATION_FIELDS,
    SERIES_FIELDS,
    WAS_NOW_FIELDS,
    FieldTypes,
    get_record_fields,
)

logger = logging.getLogger(__name__)


class StepWriter:
    """Writes steps in tile order. No transaction spans both layers, so each has its own progress.

    Args:
        output: The layers to fill. If it holds a run to resume, that run's progress is restored.
        metadata: The run's metadata.
        settings: The run's settings.
        crs: The CRS of the geometries, as WKT.

    Attributes:
        retry_tile_ids: The tiles that an earlier attempt stored as unreadable.

    Raises:
        ResumeMismatchError: The stored run has another job.
    """

    def __init__(
        self, output: Output, metadata: RunMetadata, settings: Settings, crs: str | None
    ) -> None:
        self.retry_tile_ids: set[int] = set()
        self._output = output
        self._metadata = replace(metadata, overwrite=output.overwrite)
        self._settings = settings
        self._tile_fields = _select_tile_fields(metadata)
        self._footprint_fields = metadata.footprint_fields
        self._crs = crs
        self._pending_blocks: list[StepBlock] = []
        self._has_layers = False
        self._restored_tile_ids = np.empty(0, np.int64)
        self._progress = FootprintProgress()
        if output.resumed_metadata:
            self._restore_progress(output.resumed_metadata)

    def select_pending_tiles(self, tile_ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return those of `tile_ids` that are not stored, or may be part of unsaved footprints."""
        is_pending = ~np.isin(tile_ids, self._restored_tile_ids)
        if self._output.footprints:
            is_pending |= tile_ids >= self._progress.open_from
        return tile_ids[is_pending]

    def check_block(self, block: StepBlock) -> None:
        """Check that `block` may be added.

        Raises:
            UnreadableRasterError: A stored tile has become unreadable, which would truncate
                the footprints that reach into it.
        """
        for tile_id in _get_unreadable_ids(block) - self.retry_tile_ids:
            if tile_id in self._restored_tile_ids:
                raise UnreadableRasterError(
                    f"Cannot resume {self._output.tiles.path}: tile {tile_id} was read before, "
                    "and cannot be read now. Check the rasters, and resume again."
                )

    def add_block(self, block: StepBlock) -> None:
        """Queue the next steps, which `check_block` has accepted, until the next `flush`."""
        self._pending_blocks.append(block)

    def flush(self, *, complete: bool) -> None:
        """Store the queued steps, and with `complete` mark the run as finished."""
        blocks = self._pending_blocks
        self._pending_blocks = []
        block = StepBlock.concatenate(blocks) if blocks else None
        if block:
            self._append_tiles(block.tiles, complete=False)
        if block or complete:
            self._append_footprints(block, complete=complete)
        # This comes last, since it states that nothing is left to resume.
        if complete:
            no_tiles = RecordColumns.create_empty(self._metadata.record_type)
            self._append_tiles(no_tiles, complete=True)

    def replace_unreadable_tiles(self, block: StepBlock) -> set[int]:
        """Store the tiles of `retry_tile_ids` that have now been read, and their footprints.

        Args:
            block: Retried tiles, with every tile into which their footprints reach.

        Returns:
            The ids of the tiles that were stored.
        """
        failed_ids = _get_unreadable_ids(block)
        recovered_ids = self.retry_tile_ids.intersection(block.tiles.tile_ids.tolist()) - failed_ids
        # A neighbour that fails only now would lose its stored footprints.
        tile_ids, is_unreadable = self._read_tile_states()
        if not recovered_ids or np.isin(tile_ids[~is_unreadable], list(failed_ids)).any():
            return set()
        # The tiles come last, so that after a crash they are still marked for a retry.
        self._replace_footprints(block)
        recovered = block.tiles.select_rows(np.isin(block.tiles.tile_ids, list(recovered_ids)))
        tiles = Features.from_columns(recovered, self._tile_fields, self._crs)
        self._replace_tiles(tiles)
        self.retry_tile_ids -= recovered_ids
        return recovered_ids

    def _replace_tiles(self, tiles: Features) -> None:
        """Replace the rows of unreadable tiles with `tiles`, which may have several for each."""
        layer = self._output.tiles
        new_ids = tiles.columns["tile_id"].data
        is_first = np.diff(new_ids, prepend=-1) != 0
        if not is_first.all():
            # A crash may have left further rows beside an unreadable one.
            tile_ids, is_unreadable = self._read_tile_states()
            is_leftover = np.isin(tile_ids, new_ids) & ~is_unreadable
            layer.delete_features(layer.read_feature_ids()[is_leftover].tolist())
            layer.append(tiles.select_rows(~is_first), replace(self._metadata, complete=True))
        layer.update_unreadable_tiles(tiles.select_rows(is_first))

    def _restore_progress(self, stored: RunMetadata) -> None:
        tiles = self._output.tiles
        date_count = len(self._metadata.job.stacks[0].rasters)
        self._settings.check_fingerprint(stored.job.options, date_count, tiles.path)
        check_same_job(stored.job, self._metadata.job, tiles.path)
        tile_ids, is_unreadable = self._read_tile_states()
        logger.info("Resuming %s, which has %d tiles", tiles.path, len(tile_ids))
        if not len(tile_ids):
            # The crash may have come before both layers were created.
            return
        self._has_layers = True
        self._restored_tile_ids = tile_ids
        self.retry_tile_ids = set(tile_ids[is_unreadable].tolist())
        # An earlier release's layer keeps the fields that it has.
        stored_fields = tiles.read_field_names()
        self._tile_fields = {
            name: dtype for name, dtype in self._tile_fields.items() if name in stored_fields
        }
        if footprints := self._output.footprints:
            metadata = footprints.check_writable()
            if metadata and metadata.progress and metadata.job == stored.job:
                self._progress = metadata.progress
                footprints.truncate(self._progress.saved)
            else:
                create_footprint_layer(tiles.path, self._crs, self._build_progress_metadata())

    def _read_tile_states(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return the id of each stored tile, and whether it is unreadable."""
        tiles = self._output.tiles.read(columns=["tile_id", "status"], read_geometry=False)
        return tiles.columns["tile_id"].data, tiles.columns["status"].data == Status.UNREADABLE

    def _append_tiles(self, records: RecordColumns, *, complete: bool) -> None:
        is_stored = np.isin(records.tile_ids, self._restored_tile_ids)
        tiles = Features.from_columns(records.select_rows(~is_stored), self._tile_fields, self._crs)
        if not self._has_layers:
            self._output.create_layers(tiles, self._build_progress_metadata())
            self._has_layers = True
        self._output.tiles.append(tiles, replace(self._metadata, complete=complete))

    def _append_footprints(self, block: StepBlock | None, *, complete: bool) -> None:
        if not (layer := self._output.footprints):
            return
        records = RecordColumns.create_empty(Footprint)
        if block and (last_tile_id := int(block.tiles.tile_ids[-1])) > self._progress.through_tile:
            is_new = block.completing_tile_ids > self._progress.through_tile
            records = block.footprints.select_rows(is_new)
            oldest_open_tile = block.oldest_open_tiles[-1]
            self._progress = FootprintProgress(
                saved=self._progress.saved + len(records),
                through_tile=last_tile_id,
                open_from=last_tile_id + 1 if oldest_open_tile is None else oldest_open_tile,
            )
        footprints = Features.from_columns(records, self._footprint_fields, self._crs)
        layer.append(footprints, self._build_progress_metadata(complete=complete))

    def _replace_footprints(self, block: StepBlock) -> None:
        """Replace the footprints of the tiles in `block`. Equal and edited features stay."""
        if not (layer := self._output.footprints):
            return
        expected = Features.from_columns(block.footprints, self._footprint_fields, self._crs)
        edit_log = read_edit_log(layer.path, layer.name)
        superseded = [original.outline for original in edit_log.values() if original]
        outlines = shapely.from_wkb(expected.geometries).tolist()
        expected = expected.select_rows(~_is_member(outlines, superseded))
        expected_keys = self._get_footprint_keys(expected)
        tile_ids = layer.read_column("tile_id").filled(-1)
        is_affected = np.isin(tile_ids, block.tiles.tile_ids)
        feature_ids = np.setdiff1d(layer.read_feature_ids()[is_affected], list(edit_log))
        stored_keys = []
        if len(feature_ids):
            stored_keys = self._get_footprint_keys(layer.read(fids=feature_ids))
        obsolete_ids = feature_ids[~_is_member(stored_keys, expected_keys)]
        added = expected.select_rows(~_is_member(expected_keys, stored_keys))
        layer.delete_features(obsolete_ids.tolist())
        saved_count = len(tile_ids) - len(obsolete_ids) + len(added.geometries)
        self._progress = replace(self._progress, saved=saved_count)
        layer.append(added, self._build_progress_metadata(complete=True))

    def _get_footprint_keys(self, footprints: Features) -> list[tuple[object, ...]]:
        columns = (footprints.columns[name].tolist() for name in self._footprint_fields)
        return list(zip(footprints.geometries, *columns, strict=True))

    def _build_progress_metadata(self, *, complete: bool = False) -> RunMetadata:
        return replace(self._metadata, complete=complete, progress=self._progress)


def _select_tile_fields(metadata: RunMetadata) -> FieldTypes:
    """Return the fields of the run's record type, without optional ones that it never sets."""
    unused_fields: set[str] = set()
    if metadata.job.scene_model is None:
        unused_fields.update(WAS_NOW_FIELDS)
    if not metadata.settings.get("align"):
        unused_fields.update(OFFSET_FIELDS)
    if not metadata.segments_dates:
        unused_fields.update(SEGMENTATION_FIELDS)
    if not metadata.dates:
        unused_fields.update(SERIES_FIELDS)
    if metadata.job.stacks[0].name is None:
        unused_fields.add(PAIR_FIELD)
    fields = get_record_fields(metadata.record_type, include_optional=True)
    return {name: dtype for name, dtype in fields.items() if name not in unused_fields}


def _get_unreadable_ids(block: StepBlock) -> set[int]:
    columns = block.tiles.columns
    return set(columns["tile_id"][columns["status"] == Status.UNREADABLE])


def _is_member(keys: Sequence[object], other_keys: Sequence[object]) -> NDArray[np.bool_]:
    lookup = set(other_keys)
    return np.array([key in lookup for key in keys], bool)
