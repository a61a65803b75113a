"""Builds the metadata that a result stores about a planned run."""

import hashlib
from datetime import UTC, datetime

from model_runtime.core.manifest import Architecture, Manifest, ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.records import Record
from model_runtime.core.version import VERSION
from model_runtime.geo.stack import RasterStack
from model_runtime.pipeline.layout import TileIds
from model_runtime.pipeline.planning import FolderRun, StackRun
from model_runtime.pipeline.run import Run
from model_runtime.results.metadata import (
    INFORMATIVE_OPTIONS,
    GridSize,
    Job,
    ModelMetadata,
    RasterMetadata,
    RunMetadata,
    StackMetadata,
)
from model_runtime.results.schema import get_input_roles


def build_run_metadata(run: Run[Record]) -> RunMetadata:
    """Return the metadata of `run`. This reads a sample of each raster, for its fingerprint."""
    fingerprint = run.settings.compute_fingerprint(len(run.stacks[0].rasters))
    scene_model = None
    if run.settings.was_now:
        directory = ModelDirectory(run.settings.scene_model, ModelKind.SCENES)
        scene_model = build_model_metadata(directory.manifest)
    job = Job(
        stacks=[_build_stack_metadata(stack, run.first_tile_ids[stack]) for stack in run.stacks],
        tiles=len(run),
        region_sha256=hash_tile_ids(run.tile_ids),
        model=build_model_metadata(run.model.manifest),
        scene_model=scene_model,
        distinct_pairs=run.has_distinct_pairs if isinstance(run, FolderRun) else None,
        options={"footprints": run.settings.footprints} | fingerprint,
    )
    settings = {name: fingerprint[name] for name in INFORMATIVE_OPTIONS if name in fingerprint}
    if isinstance(run, StackRun):
        settings["extent"] = run.extent and list(map(float, run.extent))
        settings["masked"] = run.mask is not None
    grid = run.stacks[0].grid
    return RunMetadata(
        software=f"HIMEC {VERSION}",
        written=datetime.now(UTC).isoformat(timespec="seconds"),
        device=run.device,
        job=job,
        settings=settings,
        mask_classes=run.model.manifest.classes.masks,
        pixel_sizes=run.model.manifest.pixel_sizes,
        segments_dates=run.model.manifest.architecture == Architecture.SEMANTIC,
        dates=run.stacks[0].dates,
        grid_size=GridSize(grid.width, grid.height, grid.pixel_area)
        if run.stacks[0].dates
        else None,
        local_unit_area=_compute_local_unit_area(run.stacks),
        skipped=run.skipped if isinstance(run, FolderRun) else [],
    )


def hash_tile_ids(tile_ids: TileIds) -> str:
    """Return `Job.region_sha256`."""
    return hashlib.sha256(tile_ids.tobytes()).hexdigest()


def build_model_metadata(manifest: Manifest) -> ModelMetadata:
    """Return what identifies a model in a result."""
    return ModelMetadata(manifest.name, manifest.licence, manifest.weights_sha256)


def _compute_local_unit_area(stacks: list[RasterStack]) -> float | None:
    """Return `RunMetadata.local_unit_area`, which is None unless all grids have the same unit."""
    grids = [stack.grid for stack in stacks]
    areas = {round((grid.pixel_area or 0) / abs(grid.transform.determinant), 9) for grid in grids}
    return None if grids[0].crs or len(areas) > 1 else areas.pop() or None


def _build_stack_metadata(stack: RasterStack, first_tile_id: int) -> StackMetadata:
    rasters = map(RasterMetadata.from_raster, stack.rasters)
    roles = [date.role for date in stack.dates] or get_input_roles(len(stack.rasters))
    return StackMetadata(
        name=stack.name,
        first_tile_id=first_tile_id,
        rasters=dict(zip(roles, rasters, strict=True)),
        grid=list(map(float, stack.grid.transform[:6])),
        offset=stack.offset,
        shift=stack.shift,
    )
