"""Reads user-supplied JSON and JSON Lines files."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from model_runtime.core.errors import InvalidDatasetError


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse a JSON file in any Unicode encoding.

    Args:
        path: The file.
        object_hook: Converts each JSON object, as in `json.loads`.

    Raises:
        InvalidDatasetError: The file is unreadable, not Unicode, or not JSON.
    """
    with _translate_errors(path):
        return json.loads(path.read_bytes(), object_hook=object_hook)


def read_json_lines(path: Path) -> list[Any]:
    """Parse each non-blank line of a UTF-8 file as JSON.

    Raises:
        InvalidDatasetError: The file is unreadable or not UTF-8, or a line is not JSON.
    """
    with _translate_errors(path):
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        return [json.loads(line) for line in lines if line.strip()]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidDatasetError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InvalidDatasetError(f"{path} is not Unicode text; save it as UTF-8.") from error
    except ValueError as error:
        raise InvalidDatasetError(f"{path} is not valid JSON: {error}.") from error
