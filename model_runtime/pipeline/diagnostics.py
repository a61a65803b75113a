"""Reports versions and the device, and proves the install by describing one tile."""

import platform
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import pyogrio
import rasterio

from model_runtime.core.errors import HimecError
from model_runtime.core.manifest import ModelKind
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.version import VERSION
from model_runtime.datasets.synthetic.scene import write_test_tile
from model_runtime.pipeline.planning import ChangeRun
from model_runtime.pipeline.saving import save_run

PACKAGES = ("numpy", "onnxruntime", "pillow", "pyogrio", "rasterio", "scipy", "shapely", "torch")


def examine(device: str = "auto", model: str | Path | None = None) -> Iterator[str]:
    """Yield the report line by line, and raise `HimecError` if the self-test fails."""
    yield f"HIMEC {VERSION}"
    yield f"System: {platform.platform()}"
    yield f"Python: {platform.python_version()} ({sys.executable})"
    yield "Packages: " + ", ".join(map(_installed, PACKAGES))
    yield f"GDAL: {rasterio.__gdal_version__} and {pyogrio.__gdal_version_string__}"
    with tempfile.TemporaryDirectory(prefix="himec_") as folder:
        run = ChangeRun(*write_test_tile(Path(folder)), device=device, model=model)
        yield f"Model: {run.model.manifest.name}"
        yield f"Scene model: {ModelDirectory(kind=ModelKind.SCENES).manifest.name}"
        yield f"Device: {run.device}"
        captions: list[str | None] = []
        summary = save_run(
            run, Path(folder, "test.gpkg"), on_tile=lambda tile: captions.append(tile.caption)
        )
    if not summary.changed or summary.appeared == 0:
        raise HimecError(
            f'The self-test failed: of a tile with new houses, it says "{captions[0]}"'
        )
    yield f'Self-test: passed, with "{captions[0]}"'


def _installed(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"
