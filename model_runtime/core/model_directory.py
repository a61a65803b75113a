"""A model on disk: a manifest, ONNX graphs and safetensors weights."""

import hashlib
import json
import logging
from pathlib import Path

import msgspec

from model_runtime.core.errors import (
    CorruptModelError,
    InvalidOutputError,
    ModelNotFoundError,
    OutputExistsError,
    UnsupportedModelError,
    WrongModelKindError,
)
from model_runtime.core.manifest import FORMAT_VERSION, MANIFEST, WEIGHTS, Manifest, ModelKind
from model_runtime.core.manifest_upgrade import upgrade_manifest
from model_runtime.core.resources import RESOURCES

logger = logging.getLogger(__name__)

VISION_GRAPH = "vision.onnx"
MEMORY_GRAPH = "memory.onnx"
STEP_GRAPH = "step.onnx"
ENCODE_GRAPH = "encode.onnx"
SEGMENT_GRAPH = "segment.onnx"
GATE_GRAPH = "gate.onnx"
COMPARE_GRAPH = "compare.onnx"
CASCADE_GRAPHS = (ENCODE_GRAPH, SEGMENT_GRAPH, GATE_GRAPH, COMPARE_GRAPH)
"""From format 4, these replace `VISION_GRAPH` in a model that segments each date."""
PROJECTION_PREFIX = "projection_"
"""Begins the names of the encode graph's outputs that the gate and compare graphs read."""
MODEL_FILES = (VISION_GRAPH, *CASCADE_GRAPHS, MEMORY_GRAPH, STEP_GRAPH, WEIGHTS)
"""Every file that a model may have beside its manifest, which lists those that it has."""


def compute_sha256(content: bytes) -> str:
    """Return the checksum of `content` in the form that `Manifest.sha256` holds."""
    return hashlib.sha256(content).hexdigest()


def get_bundled_model_path(kind: ModelKind = ModelKind.CHANGE) -> Path:
    """Return the directory of the bundled model of this `kind`."""
    return RESOURCES / "models" / kind


def check_model_output(path: Path, *, overwrite: bool) -> None:
    """Check that a model may be written to the directory `path`.

    Raises:
        InvalidOutputError: `path` is a file.
        OutputExistsError: `path` contains a model, and `overwrite` is false.
    """
    if path.exists() and not path.is_dir():
        raise InvalidOutputError(f"The output {path} is a file, and a model is a folder.")
    if not overwrite and any((path / name).exists() for name in (MANIFEST, *MODEL_FILES)):
        raise OutputExistsError(path)


class ModelDirectory:
    """An opened model directory, with its validated `manifest`.

    Args:
        path: The directory. The default is the bundled model of `kind`.
        kind: The required kind of model, or None to accept any.

    Raises:
        ModelNotFoundError: The manifest cannot be read.
        CorruptModelError: The manifest does not match its schema.
        UnsupportedModelError: The manifest has a newer format.
        WrongModelKindError: The model is of another `kind`.
    """

    def __init__(
        self, path: Path | str | None = None, kind: ModelKind | None = ModelKind.CHANGE
    ) -> None:
        self.path = Path(path) if path else get_bundled_model_path(kind or ModelKind.CHANGE)
        self.manifest = self._read_manifest()
        if kind and self.manifest.kind != kind:
            raise WrongModelKindError(
                f"The model {self.path} describes {self.manifest.kind}, not {kind}."
            )
        logger.debug("Opened the %s model %s", self.manifest.architecture, self.path)

    def read_file(self, file_name: str) -> bytes:
        """Return the content of one of the model's files.

        Raises:
            CorruptModelError: The file is unreadable, or does not match its checksum.
        """
        try:
            content = (self.path / file_name).read_bytes()
        except OSError as error:
            raise self.make_corruption_error(file_name, str(error.strerror)) from error
        if compute_sha256(content) != self.manifest.sha256.get(file_name):
            raise self.make_corruption_error(file_name, "its SHA-256 differs from the manifest's")
        return content

    def make_corruption_error(self, file_name: str, cause: str) -> CorruptModelError:
        """Return the error for one of the model's files, with `cause` in its message."""
        return CorruptModelError(
            f"The model file {self.path / file_name} is damaged ({cause}); install the model again."
        )

    def _read_manifest(self) -> Manifest:
        try:
            content = json.loads((self.path / MANIFEST).read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise UnsupportedModelError(
                    f"The model {self.path} needs a newer release of HIMEC: its format_version is "
                    f"{content['format_version']}, and this release reads up to {FORMAT_VERSION}."
                )
            manifest = msgspec.convert(upgrade_manifest(content), Manifest)
        except OSError as error:
            raise ModelNotFoundError(
                f"{self.path} is not a model: it has no readable {MANIFEST}."
            ) from error
        except KeyError as error:
            raise self.make_corruption_error(MANIFEST, f"it has no key {error}") from error
        except (msgspec.ValidationError, ValueError, TypeError, AttributeError) as error:
            raise self.make_corruption_error(MANIFEST, str(error)) from error
        if WEIGHTS not in manifest.sha256:
            raise self.make_corruption_error(MANIFEST, f"it has no checksum of {WEIGHTS}")
        return manifest
