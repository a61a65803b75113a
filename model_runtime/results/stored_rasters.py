"""Opens the rasters that a stored run read."""

from pathlib import Path, PureWindowsPath

from model_runtime.core.errors import HimecError, MissingRasterError
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.results.input_check import check_same_raster, check_unmodified
from model_runtime.results.metadata import RasterMetadata
from model_runtime.results.stored_mosaics import reopen_mosaic


def reopen_raster(
    stored_rasters: dict[str, RasterMetadata],
    role: str,
    result_directory: Path,
    replacement: RasterInput | None = None,
) -> Raster:
    """Open `replacement`, or else the first candidate file that matches the run's.

    Args:
        stored_rasters: The inputs of one stack of the run, by role.
        role: A key of `stored_rasters`.
        result_directory: The directory of the result, to which the raster may have moved.
        replacement: The raster to use instead of the stored one.

    Raises:
        MissingRasterError: The raster is missing, or is an address and has no `replacement`.
        RasterMismatchError: The raster has other content, or had another role.
    """
    stored = stored_rasters[role]
    if stored.sheets:
        return reopen_mosaic(stored_rasters, role, result_directory, replacement)
    if replacement:
        if not replacement.name and stored.bytes is not None and Path(replacement.path).is_file():
            replacement = stored.create_input(replacement.path)
        raster = Raster(replacement)
        check_same_raster(stored_rasters, role, RasterMetadata.from_raster(raster))
        return raster
    errors = []
    for path in _find_candidates(stored_rasters, role, result_directory):
        try:
            raster = Raster(stored.create_input(path))
            current = RasterMetadata.from_raster(raster)
            check_same_raster(stored_rasters, role, current)
            check_unmodified(stored, current)
        except HimecError as error:
            errors.append(error)
        else:
            return raster
    raise errors[0] if errors else MissingRasterError(stored.source, "is no longer there")


def _find_candidates(
    stored_rasters: dict[str, RasterMetadata], role: str, directory: Path
) -> list[Path]:
    stored = stored_rasters[role]
    if stored.bytes is None:
        # A result may come from someone else, so an address in it is never requested.
        raise MissingRasterError(stored.source, "is not a plain file")
    stored_path = PureWindowsPath(stored.source)
    candidates = [Path(stored.source), directory.joinpath(*stored_path.parts[-2:])]
    # Rasters with the same file name are distinguished only by their directories.
    file_names = {PureWindowsPath(raster.source).name for raster in stored_rasters.values()}
    if len(file_names) == len(stored_rasters):
        candidates.append(directory / stored_path.name)
    return [path for path in candidates if path.is_file()]
