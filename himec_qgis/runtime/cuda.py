"""Selects the PyTorch build for a GPU and a system. This module does not import QGIS."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

GPU_QUERY = ("nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader")
# pip prefers the highest version across indexes, so an unpinned torch may be any build.
TORCH_VERSION = "2.13.0"
TORCH_INDEX_URL = "https://download.pytorch.org/whl"
# The build of TORCH_VERSION that PyPI has for each `sys.platform`.
PYPI_BUILDS = {"linux": "cu130", "win32": "cpu", "darwin": "cpu"}
_GPU_ROW = re.compile(r"(\d+\.\d+), (\d+)\.[\d.]+")


class Gpu(NamedTuple):
    compute_capability: float
    driver_version: int


def parse_gpu(query_output: Iterable[str]) -> Gpu | None:
    """Return the GPU with the highest compute capability in the output of `GPU_QUERY`."""
    rows = filter(None, map(_GPU_ROW.fullmatch, query_output))
    return max((Gpu(float(row[1]), int(row[2])) for row in rows), default=None)


def select_cuda_build(gpu: Gpu) -> str | None:
    """Return the PyTorch build that supports `gpu` and its driver, or None if none does."""
    if gpu.compute_capability >= 7.5 and gpu.driver_version >= 580:
        return "cu130"
    if 5.0 <= gpu.compute_capability < 10.0 and gpu.driver_version >= 525:
        return "cu126"
    return None


def get_torch_pip_arguments(platform: str, build: str) -> list[str]:
    """Return the pip arguments that pin PyTorch to `build` ("cpu", "cu126" or "cu130")."""
    requirement = f"torch=={TORCH_VERSION}"
    if build == PYPI_BUILDS.get(platform):
        return [requirement]
    # Without a local version, PyPI's build is the fallback. It also runs on the CPU.
    local_version = "" if build == "cpu" else f"+{build}"
    return ["--extra-index-url", f"{TORCH_INDEX_URL}/{build}", requirement + local_version]
