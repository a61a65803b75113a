"""Reads the runtime's options, record fields and error codes from `resources/schema/`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from himec_qgis import bundle


@dataclass(frozen=True)
class OptionSchema:
    """One option that has a Processing parameter.

    `label`, `help` and `choice_labels` are English source strings: pass them to `tr`.

    Attributes:
        name: The runtime's keyword.
        parameter: The Processing parameter's name.
        group: The option group, by which an algorithm selects its parameters.
    """

    name: str
    parameter: str
    group: str
    value_type: str
    default: Any
    minimum: Any
    maximum: Any
    choices: list[str]
    is_advanced: bool
    label: str
    help: str
    choice_labels: list[str]


_SCHEMA = json.loads((bundle.RESOURCES / "schema" / "schema.json").read_bytes())
OPTIONS = {values["name"]: OptionSchema(**values) for values in _SCHEMA["options"]}
RECORD_FIELDS: dict[str, list[str]] = _SCHEMA["record_fields"]
ERROR_CODES: list[str] = _SCHEMA["error_codes"]
