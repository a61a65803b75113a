"""Opens the mosaics that a stored run read."""

from pathlib import Path, PureWindowsPath

from model_runtime.core.errors import HimecError, MissingRasterError
from model_runtime.geo.mosaic import Mosaic
from model_runtime.geo.raster import RasterInput
from model_runtime.geo.sheets import Sheet, scan_sheets
from model_runtime.results.input_check import check_same_raster
from model_runtime.results.metadata import RasterMetadata


def reopen_mosaic(
    stored_rasters: dict[str, RasterMetadata],
    role: str,
    result_directory: Path,
    replacement: RasterInput | None = None,
) -> Mosaic:
    """Open the stored sheets of one input. Other files in their directory are ignored.

    Args:
        stored_rasters: The inputs of one stack of the run, by role.
        role: The key of an input that has `sheets`.
        result_directory: The directory of the result, to which the input's may have moved.
        replacement: The directory to use instead of those, or a file in it.

    Raises:
        MissingRasterError: A sheet is missing.
        RasterMismatchError: A sheet has other content, or the directory had another role.
    """
    stored = stored_rasters[role]
    directories = [Path(stored.source), result_directory / PureWindowsPath(stored.source).name]
    if replacement:
        path = Path(replacement.path)
        directories = [path.parent if path.is_file() else path]
    errors = []
    for directory in filter(Path.is_dir, directories):
        try:
            mosaic = Mosaic(_scan_stored_sheets(stored, directory), stored.create_input(directory))
            check_same_raster(stored_rasters, role, RasterMetadata.from_raster(mosaic))
        except HimecError as error:
            errors.append(error)
        else:
            return mosaic
    raise errors[0] if errors else MissingRasterError(stored.source, "is no longer there")


def _scan_stored_sheets(stored: RasterMetadata, directory: Path) -> list[Sheet]:
    stored_sheets = stored.sheets or []
    sheets = []
    for bands in {sheet.bands for sheet in stored_sheets}:
        # A result may come from someone else, so its names cannot leave the directory.
        paths = [directory / Path(s.name).name for s in stored_sheets if s.bands == bands]
        found, skipped = scan_sheets(paths, RasterInput(directory, bands))
        if skipped:
            raise MissingRasterError(skipped[0].name, "is missing or unreadable")
        sheets += found
    return sheets
