"""Checks and replaces an output that may be a vector layer or a table."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from model_runtime.core.atomic import create_staging_directory
from model_runtime.core.errors import ForeignOutputError, InvalidOutputError, OutputExistsError
from model_runtime.geo import geopackage, table_files, vector_files
from model_runtime.geo.filesystem import check_replaceable

OUTPUT_SUFFIXES = (*vector_files.DRIVERS, *table_files.TABLE_SUFFIXES)


@dataclass(frozen=True)
class OutputFormat:
    """Identifies the outputs of one function.

    Attributes:
        layer: The name of the layer or worksheet.
        field_pattern: Matches the newline-joined field names of an earlier output.
    """

    layer: str
    field_pattern: re.Pattern[str]

    def check_output(
        self, output: Path, inputs: Sequence[str | Path | None], *, overwrite: bool
    ) -> None:
        """Raise unless `output` is new, or is an earlier output and `overwrite` is set.

        Raises:
            InvalidOutputError: It is not writable, or is a single-layer file among `inputs`.
            ForeignOutputError: It holds other data.
            OutputExistsError: It holds an earlier output.
        """
        vector_files.check_output(output, OUTPUT_SUFFIXES)
        if vector_files.is_geopackage(output):
            layer = self.layer
            exists = layer in geopackage.list_writable_tables(output)
        elif output.resolve() in (Path(path).resolve() for path in inputs if path):
            raise InvalidOutputError(f"The output {output} is an input; choose another output.")
        else:
            layer = None
            exists = bool(vector_files.list_existing_files(output))
        if not exists:
            return
        if not self.field_pattern.fullmatch("\n".join(_read_field_names(output, layer))):
            subject = f"The layer '{layer}' of {output}" if layer else f"The output {output}"
            raise ForeignOutputError(
                f"{subject} is not a {self.layer.replace('_', ' ')}, or has added fields; choose "
                "another output."
            )
        if not overwrite:
            raise OutputExistsError(output)

    def replace_table(
        self, output: Path, names: list[str], rows: table_files.Rows, scratch_directory: Path
    ) -> None:
        """Write a CSV or XLSX file through `scratch_directory`. A failure keeps the earlier one."""
        with create_staging_directory(scratch_directory) as directory:
            table_files.write_table_file(directory / output.name, self.layer, names, rows)
            check_replaceable(filter(Path.exists, [output]))
            (directory / output.name).replace(output)


def _read_field_names(path: Path, layer: str | None) -> list[str]:
    if table_files.is_table_file(path):
        return table_files.read_table_header(path)
    with suppress(DataSourceError, DataLayerError, UnicodeDecodeError):
        return list(pyogrio.read_info(path, layer=layer)["fields"])
    return []
