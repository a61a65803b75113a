"""Makes a resumed run read its remaining tiles as the stored run read the others."""

from dataclasses import replace

from model_runtime.geo.legacy_stretch import fit_legacy_stretch
from model_runtime.geo.raster import Raster
from model_runtime.geo.stack import RasterStack
from model_runtime.pipeline.run import RecordType, Run
from model_runtime.results.metadata import RasterMetadata, StackMetadata
from model_runtime.results.output import Output
from model_runtime.results.schema import OFFSET_FIELDS


def restore_read_settings(run: Run[RecordType], output: Output) -> Run[RecordType]:
    """Return `run`, or a copy with the stretches and the registration of the tiles in `output`.

    A stored run with other inputs is left for `check_same_job` to refuse.
    """
    stored_stacks = output.resumed_metadata.job.stacks if output.resumed_metadata else []
    stored_counts = [len(stack.rasters) for stack in stored_stacks]
    if stored_counts != [len(stack.rasters) for stack in run.stacks]:
        return run
    if not len(output.tiles.read_feature_ids()):
        return run
    has_tile_offsets = output.tiles.read_field_names() >= set(OFFSET_FIELDS)
    stacks = [
        _restore_stack(stack, stored, has_tile_offsets=has_tile_offsets)
        for stack, stored in zip(run.stacks, stored_stacks, strict=True)
    ]
    return run if stacks == run.stacks else run.copy_with_stacks(stacks)


def _restore_stack(
    stack: RasterStack, stored: StackMetadata, *, has_tile_offsets: bool
) -> RasterStack:
    rasters = tuple(map(_restore_stretch, stack.rasters, stored.rasters.values()))
    if stack.align and not has_tile_offsets:
        return replace(
            stack, rasters=rasters, align=False, offset=stored.offset, shift=stored.shift
        )
    return stack if rasters == stack.rasters else replace(stack, rasters=rasters)


def _restore_stretch(raster: Raster, stored: RasterMetadata) -> Raster:
    fitted = raster.radiometry.stretch
    if fitted is None or fitted == stored.stretch:
        return raster
    return raster.copy_with_stretch(stored.stretch or fit_legacy_stretch(raster, fitted))
