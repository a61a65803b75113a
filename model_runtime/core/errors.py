"""The error classes, one for each cause. Every interface shows their message in one line."""

from pathlib import Path

from model_runtime.core.formatting import format_count


class HimecError(Exception):
    """The base of the errors that the user can correct. The message names the cause."""

    code = "error"
    """A stable identifier of the cause. Each subclass has its own."""


class NeedsOptionError(HimecError):
    """An error that the option `remedy` resolves. Each interface appends its name for it."""

    code = "needs_option"
    remedy: str


class OutputExistsError(NeedsOptionError):
    """The output holds earlier or unfinished results."""

    code = "output_exists"

    def __init__(self, path: Path, *, unfinished: bool = False) -> None:
        state = "holds an unfinished run" if unfinished else "already exists"
        super().__init__(f"The output {path} {state}")
        self.remedy = "resume" if unfinished else "overwrite"


class ReviewedOutputError(NeedsOptionError):
    """Replacing the output would lose its review."""

    code = "reviewed_output"
    remedy = "discard_review"

    def __init__(self, path: Path, count: int, noun: str = "tile") -> None:
        super().__init__(f"The output {path} holds the review of {format_count(count, noun)}")


class AddedFieldsError(NeedsOptionError):
    """Replacing the output would lose fields that the user added."""

    code = "added_fields"
    remedy = "discard_review"

    def __init__(self, path: Path, fields: list[str]) -> None:
        super().__init__(f"The output {path} has fields that were added to it: {', '.join(fields)}")


class TooManyTilesError(NeedsOptionError):
    """The job has more tiles than `max_tiles`."""

    code = "too_many_tiles"
    remedy = "max_tiles"

    def __init__(self, tile_count: float, limit: int) -> None:
        super().__init__(f"The job has {tile_count:,.0f} tiles or more, and the limit is {limit:,}")


class AmbiguousBandsError(NeedsOptionError):
    """A raster's metadata does not identify its red, green and blue bands."""

    code = "ambiguous_bands"
    remedy = "bands"

    def __init__(self, name: str, band_count: int) -> None:
        super().__init__(
            f"{name} does not say which of its {band_count} bands are red, green and blue"
        )


class MissingRasterError(NeedsOptionError):
    """A raster that a result recorded is missing or was modified."""

    code = "missing_raster"
    remedy = "rasters"

    def __init__(self, name: str, state: str) -> None:
        super().__init__(f"The result's raster {name} {state}")


class ReversedDatesError(NeedsOptionError):
    """The raster that is given as the earlier one states a later acquisition date."""

    code = "reversed_dates"
    remedy = "allow_reversed_dates"


class SeriesDateError(HimecError):
    """A raster of a series has no date, an invalid one, or the same as another raster."""

    code = "series_date"


class InvalidOptionError(HimecError):
    """An option has a value outside its range, or conflicts with another option."""

    code = "invalid_option"


class ResumeMismatchError(HimecError):
    """A resumed run's inputs, settings or model differ from the stored run's."""

    code = "resume_mismatch"


class InvalidOutputError(HimecError):
    """The output path cannot hold this kind of output."""

    code = "invalid_output"


class MissingDependencyError(HimecError):
    """An optional package that the job needs is not installed."""

    code = "missing_dependency"


class ModelNotFoundError(HimecError):
    """A directory has no readable model manifest."""

    code = "model_not_found"


class CorruptModelError(HimecError):
    """A model file is missing, malformed, or does not match its checksum."""

    code = "corrupt_model"


class UnsupportedModelError(HimecError):
    """A model's format version or architecture is not supported for this job."""

    code = "unsupported_model"


class WrongModelKindError(HimecError):
    """A scene model was given where a change model is required, or the reverse."""

    code = "wrong_model_kind"


class DeviceUnavailableError(HimecError):
    """The requested compute device cannot run on this machine."""

    code = "device_unavailable"


class DeviceMemoryError(HimecError):
    """The compute device has too little free memory for one tile."""

    code = "device_memory"


class InvalidDatasetError(HimecError):
    """A data set is missing, malformed, or lacks the samples that the job needs."""

    code = "invalid_dataset"


class InvalidPresetError(HimecError):
    """A training preset is missing, malformed, or has an invalid value."""

    code = "invalid_preset"


class InvalidTrainingRunError(HimecError):
    """A training run directory is missing, unfinished, or belongs to other settings."""

    code = "invalid_training_run"


class NoUsablePairError(HimecError):
    """No pair of files in two directories can be processed."""

    code = "no_usable_pair"


class OutOfMemoryError(HimecError):
    """A library failed to allocate memory."""

    code = "out_of_memory"


class FileAccessError(HimecError):
    """The operating system refused a file operation."""

    code = "file_access"


class InvalidJobError(HimecError):
    """A job message does not match the worker's protocol."""

    code = "invalid_job"


class InternalError(HimecError):
    """A job raised an exception that has no other code."""

    code = "internal"


class RasterNotFoundError(HimecError):
    """An input raster or directory does not exist, or the directory has no raster."""

    code = "raster_not_found"


class UnreadableRasterError(HimecError):
    """GDAL cannot open or decode an input raster."""

    code = "unreadable_raster"


class UnsupportedRasterError(HimecError):
    """A raster is not one optical image: it has subdatasets, elevation or complex values."""

    code = "unsupported_raster"


class GeoreferencingError(HimecError):
    """An input's CRS or geotransform is missing, unknown or inconsistent."""

    code = "invalid_georeferencing"


class CoarseImageryError(HimecError):
    """A raster's ground resolution is too coarse for the model."""

    code = "coarse_imagery"


class TooSmallError(HimecError):
    """The area that the input rasters cover fills too little of any tile."""

    code = "too_small"


class NoOverlapError(HimecError):
    """The input rasters cover no common area."""

    code = "no_overlap"


class EmptyRegionError(HimecError):
    """The extent or the mask selects no tile."""

    code = "empty_region"


class InvalidVectorError(HimecError):
    """An input vector file is missing or malformed, or its layer is missing or ambiguous."""

    code = "invalid_vector"


class OutputLockedError(HimecError):
    """Another process has the output open or locked."""

    code = "output_locked"


class OutputWriteError(HimecError):
    """Writing the output failed, such as on a full disk."""

    code = "output_write_failed"


class ProjDatabaseError(HimecError):
    """PROJ cannot read its database."""

    code = "proj_database"


class ClusterUnavailableError(HimecError):
    """The Dask scheduler is unreachable, has no workers, or failed during the job."""

    code = "cluster_unavailable"


class WorkerMismatchError(HimecError):
    """A Dask worker lacks the client's HIMEC version, model or rasters."""

    code = "worker_mismatch"


class SelfTestError(HimecError):
    """The self-test's prediction for the synthetic tile is wrong."""

    code = "self_test_failed"


class ForeignOutputError(HimecError):
    """The output holds data that HIMEC did not write."""

    code = "foreign_output"


class InvalidResultError(HimecError):
    """A file is not a complete HIMEC result of the kind that the job needs."""

    code = "invalid_result"


class UnsupportedResultError(HimecError):
    """A result's format version is newer than this release reads."""

    code = "unsupported_result"


class RasterMismatchError(HimecError):
    """A raster differs from the one that the stored run read."""

    code = "raster_mismatch"


class InvalidZonesError(HimecError):
    """The zones cannot be summarised against the result."""

    code = "invalid_zones"


class InvalidPermitsError(HimecError):
    """The permits are unreadable, ambiguous, or cannot be matched to the result."""

    code = "invalid_permits"
