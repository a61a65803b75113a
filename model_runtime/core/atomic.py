"""Write-then-rename, so that a reader never finds a partly written file.

Temporary paths are created with the process's default permissions. `tempfile` would restrict
them to the owner, and the renamed output would keep that restriction.
"""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary sibling of `path`, which replaces it unless the block raises.

    Args:
        path: The destination. Its directory must exist.

    Yields:
        A path that does not exist yet, with the suffix of `path`. The block must create it.
    """
    temporary_path = path.with_name(f"{_make_temporary_name()}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str) -> None:
    """Replace the content of `path` with `text`, encoded as UTF-8."""
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new temporary directory in `parent`, for files that are then moved out of it.

    It inherits the permissions of `parent`, which is created if necessary.
    """
    directory = parent / _make_temporary_name()
    directory.mkdir(parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def stage_files(directory: Path, file_names: Sequence[str]) -> Iterator[Path]:
    """Yield a staging directory, whose files move into `directory` unless the block raises.

    Each file is renamed atomically, and only after the block has written all of them.

    Args:
        directory: The destination, which is created if necessary. Its other files are kept.
        file_names: The files that the block writes, in the order in which they are to move.

    Yields:
        An empty directory on the file system of `directory`.
    """
    with create_staging_directory(directory) as staging_directory:
        yield staging_directory
        for file_name in file_names:
            (staging_directory / file_name).replace(directory / file_name)


def _make_temporary_name() -> str:
    return f".himec-{uuid.uuid4().hex[:12]}"
