"""The jobs that work by parcel: zone summaries, permit checks and hand-overs."""

import json
from dataclasses import asdict
from pathlib import Path

from model_runtime.analysis.building_result import BuildingResult
from model_runtime.analysis.handover import HandOverWriter
from model_runtime.analysis.permits.check import create_building_features
from model_runtime.analysis.permits.matching import match_permits
from model_runtime.analysis.permits.options import PermitOptions
from model_runtime.analysis.zones import ZoneSummary
from model_runtime.geo.attributes import LayerStream, map_fids_to_geojson_ids
from model_runtime.worker import messages
from model_runtime.worker.channel import ProgressReporter
from model_runtime.worker.messages import JsonObject
from model_runtime.worker.run_tasks import create_raster_keywords


def summarise_zones(job: messages.ZonesJob) -> JsonObject:
    """Write each zone's values to `job.output` as a JSON line, and return the fields' names."""
    zones = LayerStream(job.zones, None, "zones", job.zones_name)
    summary = ZoneSummary(BuildingResult(job.result), zones, PermitOptions(**job.permit_options))
    with Path(job.output).open("w", encoding="utf-8") as file:
        for _, statistics in summary.iter_statistics():
            rows = zip(*(column.tolist() for column in statistics.columns.values()), strict=True)
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
    return {
        "fields": list(summary.summary_names),
        "ids_by_fid": map_fids_to_geojson_ids(job.geojson_path) if job.geojson_path else [],
        "text": summary.permits.method if summary.permits else "",
    }


def check_permits(job: messages.PermitsJob) -> JsonObject:
    """Return the changed buildings' hexadecimal WKB and columns, and the count of each status."""
    result = BuildingResult(job.result)
    zones = LayerStream(job.zones, None, "zones", job.zones_name) if job.zones else None
    check = match_permits(result, zones, PermitOptions(**job.permit_options))
    features = create_building_features(result, check)
    return {
        "geometries": [wkb.hex() for wkb in features.geometries],
        "columns": {name: column.tolist() for name, column in features.columns.items()},
        "counts": check.count_buildings(),
        "text": check.method,
    }


def write_hand_over(job: messages.HandOverJob) -> JsonObject:
    """Write the files of a hand-over, and return its summary."""
    options = job.options
    zones = LayerStream(options["zones"], None, "zones", options["zones_name"])
    permit_options = PermitOptions(**options["permit_options"])
    summary = HandOverWriter(BuildingResult(job.result), zones, permit_options).write_directory(
        job.output,
        options["table_format"],
        options["title"],
        on_progress=ProgressReporter().report_fraction,
        **create_raster_keywords(job),
    )
    return asdict(summary) | {"text": str(summary)}
