"""Converts the exceptions of libraries to `HimecError`s, for the command and the child process."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from model_runtime.core.errors import FileAccessError, HimecError, OutOfMemoryError
from model_runtime.core.logs import redact_credentials

# GEOS, GDAL, SQLite, ONNX Runtime, PyTorch and the dynamic loader report a failed allocation
# through their generic exception types.
_ALLOCATION_FAILURE = re.compile(
    r"bad[_ ]alloc|out ?of ?memory|not enough memory|(cannot|can't|failed to) allocate"
    r"|failed to map segment|can't start new thread|pthread_create failed",
    re.IGNORECASE,
)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Give a code to the errors of libraries that the user can correct.

    Raises:
        OutOfMemoryError: In place of any library's exception for exhausted memory.
        FileAccessError: In place of any other `OSError`.
    """
    try:
        yield
    except Exception as error:
        if _is_allocation_failure(error):
            raise OutOfMemoryError(
                "There is not enough memory for this job; close other programs, or use a smaller "
                "region or batch size."
            ) from error
        if isinstance(error, OSError):
            # rasterio's I/O errors are of this type, and quote their URL.
            raise FileAccessError(redact_credentials(str(error))) from error
        raise


def _is_allocation_failure(error: BaseException | None) -> bool:
    if error is None:
        return False
    if isinstance(error, MemoryError):
        return True
    # The text of our own errors quotes users' file names.
    if not isinstance(error, HimecError) and _ALLOCATION_FAILURE.search(str(error)):
        return True
    return _is_allocation_failure(error.__cause__)
