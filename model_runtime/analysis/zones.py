"""Writes a zone summary: a copy of a polygon layer with the statistics of each zone."""

import warnings
from collections.abc import Callable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Unpack

from model_runtime.analysis.building_result import BuildingResult
from model_runtime.analysis.outputs import OutputFormat
from model_runtime.analysis.permits.matching import match_permits
from model_runtime.analysis.permits.options import PermitKeywords, PermitOptions
from model_runtime.analysis.zonal_statistics import ZoneStatistics, ZoneSummariser
from model_runtime.core.errors import InvalidOutputError
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.core.resources import load_pattern
from model_runtime.geo import vector_files
from model_runtime.geo.attributes import (
    AttributeBatch,
    FeatureSpool,
    LayerStream,
    check_shapefile_limits,
    convert_column,
)
from model_runtime.geo.table_files import is_table_file
from model_runtime.geo.vector_files import SHAPEFILE_NAME_LENGTH

SUMMARY_FORMAT = OutputFormat("zone_summary", load_pattern("zone_summary_fields"))

BatchCallback = Callable[[AttributeBatch, ZoneStatistics], object]


def summarise_zones(
    result: str | Path,
    zones: str | Path,
    output: str | Path,
    *,
    zones_layer: str | None = None,
    permits: str | Path | None = None,
    overwrite: bool = False,
    **permit_options: Unpack[PermitKeywords],
) -> int:
    """Write the zones with their own fields and the summary's.

    Args:
        result: A GeoPackage of changes with footprints, or of a comparison with a register.
        zones: A vector file of polygons.
        output: A .gpkg, .geojson, .fgb, .shp, .csv or .xlsx file. Other tables of a GeoPackage
            are kept.
        zones_layer: The layer of `zones`, if it has several.
        permits: Points, polygons or a table of permits, which add the permit fields.
        overwrite: Whether to replace an earlier summary.
        permit_options: How to read `permits`; see `PermitOptions`.

    Returns:
        The number of zones.

    Raises:
        ForeignOutputError: `output` holds anything but an earlier summary.
        InvalidZonesError: No zone lies on a described tile.
        InvalidPermitsError: The permits are unreadable or ambiguous.
    """
    output = Path(output).absolute()
    SUMMARY_FORMAT.check_output(output, [zones, permits], overwrite=overwrite)
    options = PermitOptions(permits, **permit_options)
    zone_stream = LayerStream(zones, zones_layer, "zones")
    building_result = BuildingResult(result)
    if building_result.date_texts and output.suffix.lower() == ".shp":
        raise InvalidOutputError(
            "A shapefile's field names are too short for the dates of a series; choose .gpkg."
        )
    summary = ZoneSummary(building_result, zone_stream, options)

    def check_batch(batch: AttributeBatch, statistics: ZoneStatistics) -> None:
        if output.suffix.lower() == ".shp":
            check_shapefile_limits(dict(zip(summary.names, batch.arrays, strict=False)))

    with lock_output_directory(output) as directory:
        spool = summary.spool_features(directory, check_batch)
        summary.write_output(spool, output, directory)
    return spool.feature_count


class ZoneSummary:
    """The summary of a layer of zones, of which one batch is in memory at a time.

    Attributes:
        permits: The buildings' permit statuses, or None if `options` name no permits.
        names: The unique output name of each of the zones' fields, and then of the summary's.
        summary_names: The output name of each of the summary's fields.
    """

    def __init__(self, result: BuildingResult, zones: LayerStream, options: PermitOptions) -> None:
        self._zones = zones
        self.permits = match_permits(result, zones, options) if options.permits else None
        self._summariser = ZoneSummariser(result, zones.name, self.permits)
        fields = self._summariser.list_fields()
        self.names = _deduplicate_names([*zones.names, *fields])
        self.summary_names = dict(zip(fields, self.names[len(zones.names) :], strict=True))

    def iter_statistics(self) -> Iterator[tuple[AttributeBatch, ZoneStatistics]]:
        """Yield each batch with its summary, and then raise if no zone overlaps the result."""
        for batch in self._zones.iter_batches():
            yield batch, self._summariser.summarise_batch(batch.features)
        self._summariser.require_overlap()

    def spool_features(self, scratch_directory: Path, on_batch: BatchCallback) -> FeatureSpool:
        """Summarise every zone into a temporary file, and call `on_batch` for each batch."""

        def iter_batches() -> Iterator[AttributeBatch]:
            for batch, statistics in self.iter_statistics():
                on_batch(batch, statistics)
                arrays = [*batch.arrays, *map(convert_column, statistics.columns.values())]
                yield AttributeBatch(batch.features, arrays)

        path = scratch_directory / "summary.arrows"
        return FeatureSpool(path, self.names, self._zones.crs, iter_batches())

    def write_output(self, spool: FeatureSpool, output: Path, scratch_directory: Path) -> None:
        """Replace `output`, or its layer if it is a GeoPackage, with the spooled summary."""
        if is_table_file(output):
            SUMMARY_FORMAT.replace_table(output, self.names, spool.iter_rows(), scratch_directory)
            return
        layer_options = {}
        if vector_files.is_geopackage(output):
            # A field named "fid" that is not the zones' primary key need not hold unique integers.
            unused_name = _find_unused_name("fid", self.names)
            layer_options["FID"] = "fid" if self._zones.has_fid_key else unused_name
            layer_options["GEOMETRY_NAME"] = _find_unused_name("geom", self.names)
        elif output.suffix.lower() == ".fgb" and spool.has_null_geometry:
            # FlatGeobuf's spatial index cannot hold a feature without a geometry.
            layer_options["SPATIAL_INDEX"] = "NO"
        with warnings.catch_warnings():
            # GDAL warns on reading back a GeoPackage's date-times that keep their UTC offsets.
            warnings.filterwarnings("ignore", "Non-conformant content")
            vector_files.replace_file(
                spool, output, SUMMARY_FORMAT.layer, scratch_directory, **layer_options
            )


def _deduplicate_names(names: list[str]) -> list[str]:
    """Add a numeric suffix to each name that repeats an earlier one, in any letter case."""
    unique_names: list[str] = []
    for name in names:
        is_repeated = name.lower() in map(str.lower, unique_names)
        unique_names.append(_find_unused_name(name, names + unique_names) if is_repeated else name)
    return unique_names


def _find_unused_name(name: str, used_names: list[str]) -> str:
    lower_names = set(map(str.lower, used_names))
    numbered = (f"{name[: SHAPEFILE_NAME_LENGTH - 2]}_{number}" for number in count(2))
    return next(option for option in chain([name], numbered) if option.lower() not in lower_names)
