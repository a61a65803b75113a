"""Checks the files under a window of a raster: the raster itself, and the sources of a VRT.

GDAL reads a missing or corrupt VRT source as black, at most with an error on the first attempt.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from html import unescape
from pathlib import Path
from weakref import WeakKeyDictionary
from xml.etree import ElementTree  # nosec B405: parses only what GDAL has serialised

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from model_runtime.geo.overviews import disable_overviews, has_stale_overviews
from model_runtime.geo.paths import redact_source

MAX_NESTING_DEPTH = 8
MIN_OVERVIEW_FACTOR = 1.2
"""GDAL uses no overview for a read that is decimated by less than this."""

Box = NDArray[np.float64]
"""Left, top, right and bottom, in pixels."""


@dataclass(frozen=True)
class _Source:
    """A VRT's source, whose pixels in `source_box` fill `box`. Either is NaN if unspecified."""

    path: str
    source_box: Box
    box: Box


class SourceFile:
    """A raster file and its tree of sources, each of which is opened when it is first needed.

    Attributes:
        name: The file's path or address, without credentials.
        is_readable: Whether GDAL opens it.
    """

    def __init__(self, path: str, dataset: DatasetReader | None = None, depth: int = 0) -> None:
        self.name = redact_source(path)
        self.is_readable = depth <= MAX_NESTING_DEPTH
        self._path = path
        self._depth = depth
        self._is_stale: bool | None = None
        self._sources: list[_Source] = []
        self._children: dict[str, SourceFile] = {}
        try:
            with self._open(dataset) as opened:
                self._sources = _parse_sources(opened) if self.is_readable else []
        except RasterioIOError:
            self.is_readable = False
        self._boxes = np.reshape([source.box for source in self._sources], (-1, 4))

    def _open(self, dataset: DatasetReader | None) -> AbstractContextManager[DatasetReader]:
        opened: AbstractContextManager[DatasetReader]
        opened = nullcontext(dataset) if dataset else rasterio.open(self._path)
        return opened

    def check_stale(self, dataset: DatasetReader | None = None) -> bool:
        """Return whether the file's own overviews are stale. `dataset` saves opening it again."""
        if self._is_stale is None:
            with self._open(dataset) as opened:
                self._is_stale = has_stale_overviews(opened)
        return self._is_stale

    def list_stale_names(self) -> list[str]:
        """Return the files in this tree whose overviews have so far been found stale."""
        names = [name for child in self._children.values() for name in child.list_stale_names()]
        # A VRT has implicit overviews, which are those of its sources.
        return names or ([self.name] if self._is_stale else [])

    def iterate_sources(self, box: Box, decimation: float) -> Iterator[tuple["SourceFile", float]]:
        """Yield each direct or nested source under `box`, with the decimation of its pixels."""
        if not self._sources:
            return
        is_disjoint = (self._boxes[:, :2] >= box[2:]) | (self._boxes[:, 2:] <= box[:2])
        for index in np.flatnonzero(~is_disjoint.any(axis=1)):
            source = self._sources[index]
            if source.path not in self._children:
                self._children[source.path] = SourceFile(source.path, depth=self._depth + 1)
            child = self._children[source.path]
            source_corners, corners = source.source_box.reshape(2, 2), source.box.reshape(2, 2)
            scale = np.ptp(source_corners, axis=0) / np.ptp(corners, axis=0)
            clipped = box.reshape(2, 2).clip(*corners)
            child_box = (source_corners[0] + (clipped - corners[0]) * scale).ravel()
            child_decimation = decimation * float(np.nan_to_num(scale[0], nan=1))
            yield child, child_decimation
            yield from child.iterate_sources(child_box, child_decimation)


_ROOTS: WeakKeyDictionary[DatasetReader, SourceFile] = WeakKeyDictionary()


def get_source_file(dataset: DatasetReader) -> SourceFile:
    """Return the `SourceFile` of an open dataset, which is cached for the life of the handle."""
    if dataset not in _ROOTS:
        _ROOTS[dataset] = SourceFile(dataset.name, dataset)
    return _ROOTS[dataset]


def guard_read(
    dataset: DatasetReader, window: Window, shape: tuple[int, int]
) -> AbstractContextManager[object]:
    """Return the context in which to read `window` at `shape` (H, W), without stale overviews.

    Raises:
        RasterioIOError: A VRT source under the window cannot be opened.
    """
    root = get_source_file(dataset)
    decimation = window.width / shape[1]
    is_stale = decimation >= MIN_OVERVIEW_FACTOR and root.check_stale(dataset)
    for source, source_decimation in root.iterate_sources(_get_box(window), decimation):
        if not source.is_readable:
            raise RasterioIOError(f"The source {source.name} cannot be opened.")
        is_stale |= source_decimation >= MIN_OVERVIEW_FACTOR and source.check_stale()
    return disable_overviews() if is_stale else nullcontext()


def list_unreadable_sources(dataset: DatasetReader, window: Window) -> list[str]:
    """Return the sorted names of the VRT sources under `window` that cannot be opened."""
    sources = get_source_file(dataset).iterate_sources(_get_box(window), 1)
    return sorted({source.name for source, _ in sources if not source.is_readable})


def find_missing_warp_source(path: Path) -> str | None:
    """Return the source of a warped VRT file if it does not exist. GDAL opens no such VRT."""
    if path.suffix.lower() != ".vrt" or not path.is_file():
        return None
    match = re.search(r"<SourceDataset[^>]*>([^<]+)<", path.read_text("utf-8", "replace"))
    source = match and unescape(match[1])
    return redact_source(source) if source and not (path.parent / source).exists() else None


def _get_box(window: Window) -> Box:
    left, top, width, height = window.flatten()
    return np.array([left, top, left + width, top + height], float)


def _parse_sources(dataset: DatasetReader) -> list[_Source]:
    """Return the distinct sources of a VRT's bands, or of a warped VRT."""
    if dataset.driver != "VRT":
        return []
    root = ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])  # nosec B314
    directory = posixpath.dirname(dataset.name.replace("\\", "/"))
    sources = {}
    for element in (*root.iterfind("VRTRasterBand/*"), *root.iterfind("GDALWarpOptions")):
        is_warp = element.tag == "GDALWarpOptions"
        name = element.find("SourceDataset" if is_warp else "SourceFilename")
        if name is None or element.tag == "Overview":
            continue
        is_relative = name.get("relativeToVRT") == "1"
        if is_relative and ":" in str(name.text):
            # The relative path is part of a connection string, which only GDAL can resolve.
            continue
        path = posixpath.join(directory if is_relative else "", str(name.text))
        source_box, box = (_parse_rectangle(element.find(tag)) for tag in ("SrcRect", "DstRect"))
        sources[path, box.tobytes()] = _Source(path, source_box, box)
    return list(sources.values())


def _parse_rectangle(element: ElementTree.Element | None) -> Box:
    attributes = {} if element is None else element.attrib
    keys = ("xOff", "yOff", "xSize", "ySize")
    return _get_box(Window(*(float(attributes.get(key, "nan")) for key in keys)))
