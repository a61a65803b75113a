"""Checks that rasters and jobs are those that a stored run recorded."""

import math
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from model_runtime.core.errors import MissingRasterError, RasterMismatchError, ResumeMismatchError
from model_runtime.geo.sheets import SheetMetadata
from model_runtime.results.metadata import Job, RasterMetadata

PATCH_MEAN_TOLERANCE = 0.01
"""The relative tolerance for patch means. JPEG decoders differ slightly between GDAL builds."""

_MODEL_REMEDY = (
    "Select the stored run's model directory (a release's own models are under resources/models "
    "in its zip), or overwrite the output to describe every tile again."
)
_REMEDIES = {"model": _MODEL_REMEDY, "scene_model": _MODEL_REMEDY}


def check_same_raster(
    stored_rasters: dict[str, RasterMetadata], role: str, current: RasterMetadata
) -> None:
    """Check that a raster is the one that a run read.

    Args:
        stored_rasters: The inputs of one stack of the run, by role.
        role: A key of `stored_rasters`.
        current: The raster that is to fill that role.

    Raises:
        RasterMismatchError: The raster had another role, or has other content.
    """
    stored = stored_rasters[role]
    if stored.file_sha256 and stored.file_sha256 == current.file_sha256:
        return
    own_similarity = _compare_sources(stored, current)
    for other_role, other in stored_rasters.items():
        if _compare_sources(other, current) > own_similarity:
            raise RasterMismatchError(
                f"The raster {current.source} was the run's '{other_role}' input, not its "
                f"'{role}' input; swap the two rasters."
            )
    if stored.sheets or current.sheets:
        if name := _find_differing_sheet(stored.sheets or [], current.sheets or []):
            raise RasterMismatchError(
                f"The sheet {name} of the run's '{role}' input was added, removed or replaced; "
                "use the original sheets, or describe these again."
            )
    elif not _has_same_content(stored, current):
        raise RasterMismatchError(
            f"The raster {current.source} differs from the one that the run read as '{role}'; "
            "use the original raster, or describe this one again."
        )


def check_unmodified(stored: RasterMetadata, current: RasterMetadata) -> None:
    """Refuse a file without a stored fingerprint that was rewritten at its original path.

    It may be a restored copy, so callers skip this check for a raster that the user names.

    Raises:
        MissingRasterError: The file's modification time has changed.
    """
    is_rewritten = stored.source == current.source and stored.modified != current.modified
    if is_rewritten and not stored.has_fingerprint:
        raise MissingRasterError(stored.source, "was modified after the run")


def check_same_job(stored_job: Job, job: Job, output_path: Path) -> None:
    """Check that `job` can resume `stored_job`. Input files with a fingerprint may have moved.

    `Settings.check_fingerprint` compares the options. Stretches and shifts are not compared, since
    a resumed run takes the stored ones.

    Raises:
        ResumeMismatchError: The jobs differ. The message names the first difference.
    """
    message = f"Cannot resume {output_path}:"
    for stored_stack, stack in zip(stored_job.stacks, job.stacks, strict=False):
        for role in filter(stored_stack.rasters.__contains__, stack.rasters):
            try:
                check_same_raster(stored_stack.rasters, role, stack.rasters[role])
            except RasterMismatchError as error:
                raise ResumeMismatchError(f"{message} {error}") from None
    for name, value, stored_value in _iterate_compared_values(stored_job, job):
        if value != stored_value:
            remedy = _REMEDIES.get(name, "Use the stored value, or overwrite the output.")
            raise ResumeMismatchError(
                f"{message} {name} is {value}, but the stored run has {stored_value}. {remedy}"
            )


def _iterate_compared_values(stored_job: Job, job: Job) -> Iterator[tuple[str, object, object]]:
    """Yield the name, current value and stored value of everything that must be equal."""
    stored_roles = list(stored_job.stacks[0].rasters)
    yield "the list of inputs", list(job.stacks[0].rasters), stored_roles
    yield "model", job.model, stored_job.model
    yield "scene_model", job.scene_model, stored_job.scene_model
    yield "the number of raster pairs", len(job.stacks), len(stored_job.stacks)
    for stored_stack, stack in zip(stored_job.stacks, job.stacks, strict=True):
        for role, raster in stack.rasters.items():
            stored_raster = stored_stack.rasters[role]
            names = ["address_digest", "crs", "bands", "nodata"]
            # Earlier releases read fewer tags, so they may have stored no date.
            if stored_raster.date:
                names.append("date")
            if not stored_raster.has_fingerprint:
                names += ["source", "bytes", "modified"]
            for name in names:
                label = f"'{name}' of the raster {raster.source}"
                yield label, getattr(raster, name), getattr(stored_raster, name)
        for name in ("name", "grid", "first_tile_id"):
            yield name, getattr(stack, name), getattr(stored_stack, name)
    yield "the region's tile count", job.tiles, stored_job.tiles
    yield "region_sha256", job.region_sha256, stored_job.region_sha256


def _has_same_content(stored: RasterMetadata, current: RasterMetadata) -> bool:
    """Compare by the strongest evidence that both have; without any, return True."""
    has_same_size = stored.bytes == current.bytes
    if has_same_size and stored.file_sha256 and current.file_sha256:
        return stored.file_sha256 == current.file_sha256
    if stored.patch_means and current.patch_means:
        return _are_means_close(stored.patch_means, current.patch_means)
    if stored.bytes is None or current.bytes is None:
        return True
    return has_same_size and stored.date in (None, current.date)


def _find_differing_sheet(
    stored_sheets: list[SheetMetadata], current_sheets: list[SheetMetadata]
) -> str | None:
    """Return the name of a sheet that only one mosaic has, or that has other content."""
    current_by_name = {sheet.name: sheet for sheet in current_sheets}
    for stored in stored_sheets:
        current = current_by_name.pop(stored.name, None)
        if current is None or not _is_same_sheet(stored, current):
            return stored.name
    return next(iter(current_by_name), None)


def _is_same_sheet(stored: SheetMetadata, current: SheetMetadata) -> bool:
    if stored.bands != current.bands:
        return False
    if stored.file_sha256 == current.file_sha256:
        return True
    if not current.patch_means:
        return False
    # A sheet that was stored without patch means was damaged, and this is its replacement.
    return not stored.patch_means or (
        stored.bytes != current.bytes and _are_means_close(stored.patch_means, current.patch_means)
    )


def _are_means_close(stored_means: list[float], current_means: list[float]) -> bool:
    means = zip(stored_means, current_means, strict=True)
    return all(math.isclose(*pair, rel_tol=PATCH_MEAN_TOLERANCE) for pair in means)


def _compare_sources(stored: RasterMetadata, current: RasterMetadata) -> tuple[bool, ...]:
    """Return a sortable similarity of two sources: by file hash, name, directory and query."""
    stored_path = PureWindowsPath(stored.source)
    current_path = PureWindowsPath(current.source)
    has_same_name = stored_path.name == current_path.name
    return (
        bool(current.file_sha256) and stored.file_sha256 == current.file_sha256,
        has_same_name,
        has_same_name and stored_path.parent.name == current_path.parent.name,
        has_same_name and stored.address_digest == current.address_digest,
    )
