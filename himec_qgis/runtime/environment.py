"""The private environment that the plugin installs in the QGIS profile, and its record."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from qgis.core import QgsApplication

from himec_qgis import bundle
from himec_qgis.runtime.venv_setup import get_venv_python

RECORD = "runtime.json"


def home() -> Path:
    """Outside the plugin's folder, which an update replaces."""
    return Path(QgsApplication.qgisSettingsDirPath(), "himec", "runtime")


def requirements(*, gpu: bool, training: bool = False) -> list[str]:
    names = ["cpu", *["gpu"] * gpu, *["training"] * training]
    files = (bundle.RESOURCES / "requirements" / f"{name}.txt" for name in names)
    return [line for file in files for line in file.read_text(encoding="utf-8").split()]


@dataclass(frozen=True)
class Installed:
    folder: str
    """A name in `home()`. Each install takes a new one, so a failed one costs nothing."""
    base_python: str
    requirements: list[str]
    gpu: bool
    training: bool = False

    @property
    def python(self) -> Path:
        return get_venv_python(home() / self.folder)

    @property
    def is_intact(self) -> bool:
        """An update of QGIS may take away the Python that the environment rests on."""
        return self.python.is_file() and Path(self.base_python).is_file()

    @property
    def is_current(self) -> bool:
        return set(requirements(gpu=self.gpu, training=self.training)) <= set(self.requirements)

    def save(self) -> None:
        draft = home() / f"{RECORD}.new"
        draft.write_text(json.dumps(asdict(self)), encoding="utf-8")
        draft.replace(home() / RECORD)


def installed() -> Installed | None:
    try:
        return Installed(**json.loads((home() / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
