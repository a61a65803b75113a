"""A hidden directory beside an output, which holds the output's lock and temporary files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from model_runtime.core.errors import OutputLockedError, OutputWriteError


@contextmanager
def lock_output_directory(output_path: Path) -> Iterator[Path]:
    """Lock an output against other runs, and yield a directory for its temporary files.

    The lock ends with its process. The next run removes the files that a killed one left.

    Args:
        output_path: The output file or directory. Its parent must exist.

    Raises:
        OutputLockedError: Another run holds the lock.
        OutputWriteError: The lock file cannot be created.
    """
    resolved_path = output_path.resolve()
    directory = resolved_path.with_name(f".{resolved_path.name}.himec")
    lock = FileLock(directory / "lock", timeout=0)
    try:
        directory.mkdir(exist_ok=True)
        lock.acquire()
    except Timeout as error:
        message = f"Another run is writing {output_path}; wait for it to end."
        raise OutputLockedError(message) from error
    except OSError as error:
        raise OutputWriteError(f"The output {output_path} cannot be locked: {error}.") from error
    try:
        yield directory
    finally:
        lock.release()
        shutil.rmtree(directory, ignore_errors=True)
