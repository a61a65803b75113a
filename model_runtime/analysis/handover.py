"""Writes a hand-over: the styled parcels, their table, and the data of a page for each change."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from model_runtime.analysis.building_result import BuildingResult
from model_runtime.analysis.parcel_pages import ChangedParcel, PageBuilder
from model_runtime.analysis.permits.check import create_building_features
from model_runtime.analysis.permits.keys import ROW_NUMBER_NAME
from model_runtime.analysis.permits.options import PermitKeywords, PermitOptions
from model_runtime.analysis.permits.table import PARCEL_KEY_NAME, find_field, format_cell
from model_runtime.analysis.tile_images import StoredRasterReader
from model_runtime.analysis.zonal_statistics import ZoneStatistics
from model_runtime.analysis.zone_style import store_zone_style
from model_runtime.analysis.zones import SUMMARY_FORMAT, ZoneSummary
from model_runtime.core.atomic import create_staging_directory
from model_runtime.core.errors import InvalidOptionError, InvalidOutputError
from model_runtime.core.formatting import format_count
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.geo.attributes import AttributeBatch, LayerStream
from model_runtime.geo.features import Features, create_column
from model_runtime.geo.paths import check_vector_path
from model_runtime.geo.raster import RasterInput
from model_runtime.geo.vector_files import replace_file

LAYERS_FILE = "parcels.gpkg"
IMAGES_DIRECTORY = "images"
BUILDINGS_LAYER = "changed_buildings"
PAGES_LAYER = "pages"
LABEL_NAME = re.compile(r"(.*[\W_])?(id|key|ref|no|nr|number|code|name)", re.IGNORECASE)
SIZE_NAME = re.compile(r"area|size|acre|sq|width|depth|value|type|use", re.IGNORECASE)

TableFormat = Literal["xlsx", "csv"]
TABLE_FORMATS: tuple[TableFormat, ...] = ("xlsx", "csv")


@dataclass(frozen=True)
class HandOverSummary:
    """What a hand-over holds.

    Attributes:
        parcel_count: The number of parcels.
        changed_count: The number of them with a changed building, each of which has a page,
            or in a series one for each interval.
        permit_counts: The number of those parcels' buildings of each permit status. Empty
            without permits.
        method: Sentences that say how permits were matched.
    """

    parcel_count: int
    changed_count: int
    permit_counts: dict[str, int]
    method: str

    def __str__(self) -> str:
        """Return the counts as sentences."""
        text = f"{self.changed_count:,} of {format_count(self.parcel_count, 'parcel')} changed."
        if not self.permit_counts:
            return text
        counts = ", ".join(f"{count:,} {status}" for status, count in self.permit_counts.items())
        return f"{text} Buildings: {counts}. {self.method}"


def hand_over(
    result: str | Path,
    zones: str | Path,
    output: str | Path,
    *,
    zones_layer: str | None = None,
    permits: str | Path | None = None,
    table_format: TableFormat = "xlsx",
    title: str | None = None,
    before: RasterInput | None = None,
    after: RasterInput | None = None,
    moved: Mapping[str, RasterInput] | None = None,
    on_progress: Callable[[float], object] = lambda fraction: None,
    **permit_options: Unpack[PermitKeywords],
) -> HandOverSummary:
    """Write all of a hand-over that needs no QGIS: parcels.gpkg, the table and the images.

    Args:
        result: A GeoPackage of changes with footprints, or of a comparison with a register.
        zones: A vector file of parcels.
        output: A directory that is new or empty.
        zones_layer: The layer of `zones`, if it has several.
        permits: Points, polygons or a table of permits.
        table_format: The suffix of the table.
        title: The heading of the pages. By default it names the result.
        before: The earlier raster, if it has moved since the run.
        after: The later raster, or a comparison's only one, if it has moved.
        moved: The rasters of a series that have moved, by their ISO date.
        on_progress: Called with the finished fraction of the pages.
        permit_options: How to read `permits`, the parcels' id field and the images' dates; see
            `PermitOptions`.

    Raises:
        InvalidOutputError: `output` is not a new or empty directory.
        InvalidZonesError: No parcel lies in the result's region.
        InvalidPermitsError: The permits are unreadable or ambiguous.
    """
    writer = HandOverWriter(
        BuildingResult(result),
        LayerStream(zones, zones_layer, "zones"),
        PermitOptions(permits, **permit_options),
    )
    return writer.write_directory(
        output,
        table_format,
        title,
        before=before,
        after=after,
        moved=moved,
        on_progress=on_progress,
    )


class HandOverWriter:
    """Summarises parcels once, for all the files of a hand-over. See `hand_over`."""

    def __init__(self, result: BuildingResult, zones: LayerStream, options: PermitOptions) -> None:
        self._result = result
        self._options = options
        self._summary = ZoneSummary(result, zones, options)
        joined_key = self._summary.permits.zone_key if self._summary.permits else None
        self._label_index = _find_label_field(zones, options.zone_key or joined_key)
        self._parcels: list[ChangedParcel] = []
        self._parcel_count = 0
        self._changed_count = 0

    def write_directory(
        self,
        output: str | Path,
        table_format: TableFormat,
        title: str | None,
        *,
        on_progress: Callable[[float], object],
        before: RasterInput | None = None,
        after: RasterInput | None = None,
        moved: Mapping[str, RasterInput] | None = None,
    ) -> HandOverSummary:
        """Write the files, which appear in `output` only once all of them are complete."""
        result, permits = self._result, self._summary.permits
        output = Path(output).absolute()
        if table_format not in TABLE_FORMATS:
            raise InvalidOptionError(f"table_format is '{table_format}', but must be xlsx or csv.")
        _check_directory(output)
        pages = PageBuilder(result, permits, self._options, title or result.path.stem)
        rasters = {"before": before, "after" if result.tiles else "image": after, **(moved or {})}
        reader = StoredRasterReader(result.path, result.stacks, rasters)
        table_file = f"parcels.{table_format}"
        with lock_output_directory(output) as scratch, create_staging_directory(scratch) as staging:
            spool = self._summary.spool_features(scratch, self._collect_parcels)
            (staging / IMAGES_DIRECTORY).mkdir()
            for number, parcel in enumerate(self._parcels, 1):
                on_progress((number - 1) / len(self._parcels))
                pages.write_images(number, parcel, reader, staging / IMAGES_DIRECTORY)
            self._summary.write_output(spool, staging / table_file, scratch)
            layers = staging / LAYERS_FILE
            self._summary.write_output(spool, layers, scratch)
            replace_file(self._create_building_features(), layers, BUILDINGS_LAYER, scratch)
            replace_file(pages.create_features(self._parcels), layers, PAGES_LAYER, scratch)
            change_fields = list(result.count_fields.values())
            store_zone_style(
                layers, SUMMARY_FORMAT.layer, change_fields, self._summary.summary_names
            )
            output.mkdir(exist_ok=True)
            for name in (IMAGES_DIRECTORY, table_file, LAYERS_FILE):
                (staging / name).replace(output / name)
        if not permits:
            return HandOverSummary(self._parcel_count, self._changed_count, {}, "")
        indices = list({index for parcel in self._parcels for index in parcel.buildings})
        counts = replace(permits, statuses=permits.statuses[indices]).count_buildings()
        return HandOverSummary(self._parcel_count, self._changed_count, counts, permits.method)

    def _collect_parcels(self, batch: AttributeBatch, statistics: ZoneStatistics) -> None:
        join = statistics.building_join
        areas = self._result.buildings.areas
        join = join.select_pairs(np.lexsort([-areas[join.items], join.zones]))
        get_roles = self._result.roles.__getitem__
        buildings_by_zone = defaultdict(list)
        for zone, building in zip(join.zones.tolist(), join.items.tolist(), strict=True):
            buildings_by_zone[zone].append(building)
        ids = [] if self._label_index is None else batch.read_values(self._label_index)
        for zone, buildings in buildings_by_zone.items():
            label = format_cell(ids[zone]) if ids else ""
            label = label or f"in row {self._parcel_count + zone + 1}"
            for _, group in groupby(sorted(buildings, key=get_roles), get_roles):
                indices = np.array(list(group))
                self._parcels.append(ChangedParcel(label, statistics.shapes[zone], indices))
        self._changed_count += len(buildings_by_zone)
        self._parcel_count += len(statistics.shapes)

    def _create_building_features(self) -> Features:
        """Return the buildings with their parcel, its page, and their number on that page.

        A building in overlapping parcels has a row for each.
        """
        features = create_building_features(self._result, self._summary.permits)
        rows = [
            (index, parcel.label, page, number)
            for page, parcel in enumerate(self._parcels, 1)
            for number, index in enumerate(parcel.buildings.tolist(), 1)
        ]
        unassigned = np.setdiff1d(np.arange(len(features.geometries)), [row[0] for row in rows])
        all_rows = [*rows, *((index, None, None, None) for index in unassigned)]
        indices = np.array([row[0] for row in all_rows], np.intp)
        columns = {name: column[indices] for name, column in features.columns.items()}
        added_fields = {"parcel": str, "page": int, "number": int}
        for position, (name, field_type) in enumerate(added_fields.items(), 1):
            columns[name] = create_column([row[position] for row in all_rows], field_type)
        return replace(features, geometries=features.geometries[indices], columns=columns)


def _check_directory(output: Path) -> None:
    check_vector_path(output / LAYERS_FILE)
    if not output.parent.is_dir():
        raise InvalidOutputError(f"The output directory {output.parent} does not exist.")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InvalidOutputError(f"The output {output} must be a new or empty directory.")


def _find_label_field(zones: LayerStream, requested: str | None) -> int | None:
    """Return the index of the field that identifies a parcel to a reader, if there is one."""
    if requested:
        return zones.names.index(find_field(zones.names, requested, zones.name))

    def rank_name(name: str) -> tuple[bool, ...]:
        is_id = bool(LABEL_NAME.fullmatch(name)) or name.lower().endswith("id")
        is_parcel_id = bool(PARCEL_KEY_NAME.search(name)) and not SIZE_NAME.search(name)
        return is_parcel_id, is_id, not ROW_NUMBER_NAME.fullmatch(name)

    names = [name for name in zones.names if any(rank_name(name)[:2])]
    return zones.names.index(max(names, key=rank_name)) if names else None
