"""The type of the JSON objects in job messages and result metadata."""

from typing import Any

Json = dict[str, Any]
