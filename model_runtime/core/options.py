"""The options of a run, each declared once.

The command's flags and the resume fingerprint read these declarations at run time. `make schema`
generates the typed keywords, the plugin's schema and the docs' tables from them.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from model_runtime.core.errors import InvalidOptionError, ResumeMismatchError
from model_runtime.core.option_spec import Option, OptionGroup

DEFAULT_SENSITIVITY = 0.5
MAX_SENSITIVITY = 0.95


@dataclass(frozen=True, kw_only=True)
class CommonSettings(OptionGroup):
    """The settings of every run."""

    resolution: Annotated[
        float | None,
        Option(
            "float",
            "Ground pixel size in metres",
            "The grid's ground pixel size in metres.",
            metavar="METRES",
            minimum=0,
            docs_link="[The grid](imagery.md#the-grid)",
        ),
    ] = None
    max_tiles: Annotated[
        int,
        Option(
            "int",
            "Limit of tiles",
            "A job with more tiles is refused.",
            metavar="N",
            minimum=1,
            in_fingerprint=False,
        ),
    ] = 1_000_000
    device: Annotated[
        str,
        Option(
            "str",
            "Device",
            "The compute device; auto selects CUDA if it works, and otherwise the CPU.",
            choices={"auto": "auto", "cpu": "cpu", "cuda": "cuda", "mps": "mps"},
            in_fingerprint=False,
            docs_link="[Devices](command.md#devices)",
        ),
    ] = "auto"
    # A result identifies its models by checksum, so their paths are not in the fingerprint.
    model: Annotated[
        str | Path | None,
        Option(
            "directory",
            "Model folder, in place of the bundled model",
            "A model directory to use instead of the bundled model.",
            metavar="DIR",
            in_fingerprint=False,
        ),
    ] = None
    threads: Annotated[
        int | None,
        Option(
            "int",
            "Threads",
            "The number of CPU cores to use. The default is all.",
            metavar="N",
            minimum=1,
            in_processing=False,
            in_fingerprint=False,
        ),
    ] = None
    scheduler: Annotated[
        str | None,
        Option(
            "str",
            "Dask scheduler",
            "The address of a Dask scheduler whose workers process the tiles.",
            metavar="ADDRESS",
            in_processing=False,
            in_fingerprint=False,
            docs_link="[Cluster](cluster.md)",
        ),
    ] = None

    @property
    def thread_count(self) -> int:
        """`threads`, or else the number of cores that this process may use."""
        if self.threads:
            return self.threads
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1


@dataclass(frozen=True, kw_only=True)
class ChangeSettings(OptionGroup):
    """The settings that apply only to a run over two dates."""

    sensitivity: Annotated[
        float,
        Option(
            "float",
            "Sensitivity",
            "A higher value finds more changes, and more false positives.",
            metavar="S",
            minimum=0.05,
            maximum=MAX_SENSITIVITY,
            is_advanced=False,
            docs_link="[Sensitivity](results.md#sensitivity)",
        ),
    ] = DEFAULT_SENSITIVITY
    footprints: Annotated[
        bool,
        Option(
            "bool",
            "Outline changed buildings",
            "Write the layer of changed buildings.",
            parameter="WITH_FOOTPRINTS",
            is_advanced=False,
        ),
    ] = True
    was_now: Annotated[
        bool,
        Option(
            "bool",
            "Say what was there, and what is there now",
            "Add a scene caption of each date to the changed tiles.",
            is_advanced=False,
        ),
    ] = False
    scene_model: Annotated[
        str | Path | None,
        Option(
            "directory",
            "Scene model folder",
            "The model directory for those scene captions, instead of the bundled scene model.",
            metavar="DIR",
            in_processing=False,
            in_fingerprint=False,
        ),
    ] = None
    align: Annotated[
        bool,
        Option(
            "bool",
            "Correct the offset between the dates",
            "Measure and correct the offset between the dates.",
            docs_link="[Offsets](imagery.md#offsets)",
        ),
    ] = True
    allow_reversed_dates: Annotated[
        bool,
        Option(
            "bool",
            "Allow reversed dates",
            "Accept rasters that state a later date for BEFORE than for AFTER.",
            in_fingerprint=False,
            docs_link="[Dates](imagery.md#dates)",
        ),
    ] = False


@dataclass(frozen=True, kw_only=True)
class Settings(ChangeSettings, CommonSettings):
    """All the settings that the pipeline and the predictors read."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scene_model and not self.was_now:
            raise InvalidOptionError("scene_model is set, but it is used only with was_now.")

    def compute_fingerprint(self, date_count: int) -> dict[str, object]:
        """Return the values to store with a run, which a resumed run must repeat.

        Args:
            date_count: The number of rasters per tile. With 1, `ChangeSettings` are left out.
        """
        group = self if date_count > 1 else CommonSettings
        names = [field.name for field in group.list_options() if field.option.in_fingerprint]
        return {name: getattr(self, name) for name in names}

    def check_fingerprint(self, stored: Mapping[str, object], date_count: int, path: Path) -> None:
        """Check that these settings can resume the run in `path`.

        Args:
            stored: The stored run's fingerprint. An option that it lacks was added after the run
                began, and counts as having had its default.
            date_count: As for `compute_fingerprint`.
            path: The output, for the error message.

        Raises:
            ResumeMismatchError: A value differs from the stored one.
        """
        expected = type(self)().compute_fingerprint(date_count) | dict(stored)
        for name, value in self.compute_fingerprint(date_count).items():
            if value != expected[name]:
                raise ResumeMismatchError(
                    f"Cannot resume {path}: {name} is {value}, but the stored run has "
                    f"{expected[name]}. Use the stored value, or overwrite the output."
                )
