"""Caption the changes between two images of one area, or the contents of one image.

Public names are imported on first use, so that training does not need rasterio or pyogrio.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# Both libraries read their variable on import, and ONNX Runtime queues its first event then.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

__all__ = [
    "Change",
    "ChangeRun",
    "FolderRun",
    "Footprint",
    "HimecError",
    "Kind",
    "RasterInput",
    "RegisterInput",
    "SceneRecord",
    "SceneRun",
    "SeriesRun",
    "SeriesUpdate",
    "Status",
    "Summary",
    "TileRecord",
    "add_date",
    "check_permits",
    "compare_with_register",
    "describe_changes",
    "describe_scenes",
    "describe_series",
    "export_training_data",
    "find_similar",
    "hand_over",
    "review_buildings",
    "save_changes",
    "save_scenes",
    "summarise_zones",
    "write_report",
]

if TYPE_CHECKING:
    from model_runtime.analysis.data_export import export_training_data
    from model_runtime.analysis.handover import hand_over
    from model_runtime.analysis.permits.check import check_permits
    from model_runtime.analysis.report import write_report
    from model_runtime.analysis.similarity import find_similar
    from model_runtime.analysis.zones import summarise_zones
    from model_runtime.core.errors import HimecError
    from model_runtime.core.records import Change, Footprint, Kind, SceneRecord, Status, TileRecord
    from model_runtime.geo.raster import RasterInput
    from model_runtime.pipeline.planning import (
        ChangeRun,
        FolderRun,
        SceneRun,
        describe_changes,
        describe_scenes,
    )
    from model_runtime.pipeline.register.run import compare_with_register
    from model_runtime.pipeline.register.source import RegisterInput
    from model_runtime.pipeline.saving import save_run as save_changes
    from model_runtime.pipeline.saving import save_run as save_scenes
    from model_runtime.pipeline.series.run import SeriesRun, describe_series
    from model_runtime.pipeline.series.update import SeriesUpdate, add_date
    from model_runtime.results.summary import Summary
    from model_runtime.results.verdicts import review_buildings
else:
    _MODULE_BY_NAME = {
        **dict.fromkeys(
            ("Change", "Footprint", "Kind", "SceneRecord", "Status", "TileRecord"), "core.records"
        ),
        **dict.fromkeys(
            ("ChangeRun", "FolderRun", "SceneRun", "describe_changes", "describe_scenes"),
            "pipeline.planning",
        ),
        **dict.fromkeys(("SeriesRun", "describe_series"), "pipeline.series.run"),
        **dict.fromkeys(("SeriesUpdate", "add_date"), "pipeline.series.update"),
        "HimecError": "core.errors",
        "RasterInput": "geo.raster",
        "RegisterInput": "pipeline.register.source",
        "compare_with_register": "pipeline.register.run",
        "Summary": "results.summary",
        "check_permits": "analysis.permits.check",
        "hand_over": "analysis.handover",
        "export_training_data": "analysis.data_export",
        "find_similar": "analysis.similarity",
        "review_buildings": "results.verdicts",
        "summarise_zones": "analysis.zones",
        "write_report": "analysis.report",
    }

    def __getattr__(name: str) -> object:
        if name in ("save_changes", "save_scenes"):
            return import_module(".pipeline.saving", __name__).save_run
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
