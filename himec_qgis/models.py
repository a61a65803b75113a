"""The models that the user can select: bundled, fine-tuned, or registered by directory."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from qgis.core import QgsApplication, QgsProcessingException, QgsSettings

from himec_qgis import bundle
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.log import log_warning

CHANGE, SCENES = "change", "scenes"
REGISTERED_MODELS_KEY = "himec/models"


class PixelSizes(NamedTuple):
    """A model's ground pixel sizes in metres, from its manifest's `pixel_sizes`.

    Attributes:
        native: The size to which the runtime resamples.
        largest: The maximum size that the runtime uses without resampling.
    """

    native: float
    largest: float


class Model(NamedTuple):
    """The manifest keys that the plugin uses.

    Attributes:
        directory: Empty for a bundled model, whose path differs between releases.
        pixel_sizes: None only for a bundled model whose manifest is unreadable.
    """

    directory: str
    name: str
    licence: str
    kind: str
    pixel_sizes: PixelSizes | None = None


def get_models_directory() -> Path:
    """Return the directory of fine-tuned models, which a plugin update leaves in place."""
    return Path(QgsApplication.qgisSettingsDirPath(), "himec", "models")


def read_model(directory: Path) -> Model | None:
    """Return the model in `directory`, or None if its manifest is missing or invalid."""
    try:
        manifest = json.loads((directory / "manifest.json").read_bytes())
        return Model(
            directory=str(directory),
            name=str(manifest["name"]),
            licence=str(manifest["licence"]),
            # Format 1 has only change models, and no `kind`.
            kind=str(manifest.get("kind", CHANGE)),
            pixel_sizes=_parse_pixel_sizes(manifest["pixel_sizes"]),
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        log_warning(f"Cannot read the model manifest in {directory}: {error!r}")
        return None


def get_bundled_model(kind: str) -> Model:
    """Return the bundled model of `kind`."""
    model = read_model(bundle.RESOURCES / "models" / kind) or Model("", kind, "", kind)
    return model._replace(directory="")


def read_pixel_sizes(directory: str | None, kind: str) -> PixelSizes:
    """Return the pixel sizes of the model in `directory`, or else of the bundled one of `kind`.

    Raises:
        QgsProcessingException: The manifest is missing or invalid.
    """
    path = Path(directory) if directory else bundle.RESOURCES / "models" / kind
    if (model := read_model(path)) and model.pixel_sizes:
        return model.pixel_sizes
    raise QgsProcessingException(tr("{} has no valid manifest.json of a model.").format(path))


def get_run_pixel_sizes(run: Json) -> PixelSizes:
    """Return the pixel sizes in a change result's metadata `run`, or else the bundled model's."""
    if "pixel_sizes" in run:
        return _parse_pixel_sizes(run["pixel_sizes"])
    return read_pixel_sizes(None, CHANGE)


def _parse_pixel_sizes(values: dict[str, float]) -> PixelSizes:
    return PixelSizes(*(float(values[key]) for key in PixelSizes._fields))


def list_models(kind: str) -> list[Model]:
    """Return the models of `kind`, the bundled one first."""
    fine_tuned = sorted(get_models_directory().resolve().glob("*"))
    directories = dict.fromkeys([*fine_tuned, *map(Path, _read_registered_directories())])
    user_models = filter(None, map(read_model, filter(Path.is_dir, directories)))
    return [get_bundled_model(kind), *(model for model in user_models if model.kind == kind)]


def register_model(directory: str) -> None:
    """Add `directory` to the models that `list_models` returns in this QGIS profile."""
    directories = dict.fromkeys([*_read_registered_directories(), directory])
    QgsSettings().setValue(REGISTERED_MODELS_KEY, json.dumps(list(directories)))


def _read_registered_directories() -> list[str]:
    return list(json.loads(QgsSettings().value(REGISTERED_MODELS_KEY, "[]", str)))
