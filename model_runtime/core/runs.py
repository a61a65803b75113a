"""Labels and polygonizes the 4-connected components of many binary masks at once.

The masks are run-length encoded, so the cost follows the length of the outlines and not the area.
Unlike rasterio's `shapes`, this is thread-safe.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

_Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Runs:
    """R horizontal runs of set pixels, by mask, row and column. Every attribute has shape (R,).

    Attributes:
        mask_indices: The index of the mask that contains the run.
        rows: The row within that mask.
        starts: The first column.
        stops: The column after the last.
        labels: The run's component. They are numbered from 0, in the order of their first runs.
    """

    mask_indices: _Indices
    rows: _Indices
    starts: _Indices
    stops: _Indices
    labels: _Indices

    @classmethod
    def from_masks(cls, masks: Sequence[NDArray[np.bool_]]) -> Self:
        """Encode and label one or more masks of one shape (H, W)."""
        height, width = masks[0].shape
        # An empty row and column end every run, and separate the masks.
        stride = width + 1
        padded = np.zeros((len(masks), height + 1, stride), bool)
        for index, mask in enumerate(masks):
            padded[index, 1:, :width] = mask
        flat = padded.ravel()
        starts, stops = (np.flatnonzero(flat[1:] != flat[:-1]) + 1).reshape(-1, 2).T
        lines = starts // stride
        mask_indices, rows = np.divmod(lines, height + 1)
        offsets = lines * stride
        labels = _label_runs(starts, stops, stride)
        return cls(mask_indices, rows - 1, starts - offsets, stops - offsets, labels)

    @property
    def lengths(self) -> _Indices:
        """The number of pixels in each run."""
        return self.stops - self.starts

    def count_pixels(self) -> _Indices:
        """Return the area (C,) of each component."""
        return np.bincount(self.labels, self.lengths).astype(np.intp)

    def find_labels(self, rows: _Indices, columns: _Indices) -> _Indices:
        """Return the component of each of the given set pixels. There must be only one mask."""
        width = self.stops.max(initial=0)
        first_pixels = self.rows * width + self.starts
        indices: _Indices = first_pixels.searchsorted(rows * width + columns, side="right") - 1
        return self.labels[indices]

    def select_components(self, is_selected: NDArray[np.bool_]) -> Self:
        """Return the runs of the components that a mask (C,) selects, numbered from 0 again."""
        selected = {name: values[is_selected[self.labels]] for name, values in vars(self).items()}
        selected["labels"] = (np.cumsum(is_selected) - 1)[selected["labels"]]
        return type(self)(**selected)

    def get_component_masks(self) -> _Indices:
        """Return the index (C,) of the mask that contains each component."""
        mask_indices = np.empty(self.labels.max(initial=-1) + 1, np.intp)
        mask_indices[self.labels] = self.mask_indices
        return mask_indices

    def trace_polygons(self, origins: NDArray[Any]) -> NDArray[np.object_]:
        """Return a valid polygon (C,) along the pixel edges of each component.

        Args:
            origins: The x and y (M, 2) of each mask's top-left corner.
        """
        if not len(self.labels):
            return np.empty(0, object)
        # Each run has a left edge that leads up, and a right edge that leads down.
        xs = np.column_stack([self.starts, self.stops]).ravel()
        is_right = np.arange(len(xs)) % 2
        rows = np.repeat(self.rows, 2)
        labels = np.repeat(self.labels, 2)
        end_ys = rows + is_right
        # Along a grid line, horizontal edges join a component's consecutive vertices in pairs.
        # Putting left edges first joins diagonal pixels, so that no ring touches itself.
        width = int(xs.max()) + 1
        line_keys = labels * (int(rows.max()) + 2)
        end_order, start_order = (
            np.argsort(((line_keys + ys) * width + xs) * 2 + is_right)
            for ys in (end_ys, rows + 1 - is_right)
        )
        successors = np.empty_like(end_order)
        successors[end_order] = start_order

        first_edges, distances = _rank_cycles(successors)
        corners = np.flatnonzero(xs != xs[successors])
        # A component's first edge is on its shell, which thus precedes its holes.
        corners = corners[np.lexsort((-distances[corners], first_edges[corners], labels[corners]))]
        is_ring_start = np.diff(first_edges[corners], prepend=-1) != 0
        vertices = np.column_stack(
            [xs[corners], end_ys[corners], xs[successors[corners]], end_ys[corners]]
        ).reshape(-1, 2, 2)
        vertices = vertices + origins[self.mask_indices[corners // 2], None]
        rings = shapely.linearrings(
            vertices.reshape(-1, 2), indices=np.repeat(np.cumsum(is_ring_start) - 1, 2)
        )
        polygons: NDArray[np.object_] = shapely.polygons(
            rings, indices=labels[corners[is_ring_start]]
        )
        return polygons


def _label_runs(starts: _Indices, stops: _Indices, stride: int) -> _Indices:
    """Return the component of each run, given as flat pixel indices with `stride` to a row."""
    # The runs of the previous row that a run overlaps are consecutive.
    first_above = stops.searchsorted(starts - stride, side="right")
    counts = starts.searchsorted(stops - stride) - first_above
    lower = np.repeat(np.arange(len(starts)), counts)
    upper = np.arange(len(lower)) + np.repeat(first_above - np.cumsum(counts) + counts, counts)
    return label_graph_components(len(starts), lower, upper)


def label_graph_components(node_count: int, sources: _Indices, targets: _Indices) -> _Indices:
    """Return each node's component, numbered by first node, given the undirected edges' ends."""
    # Union-find on arrays: each round hooks roots to smaller ones, and compresses all paths.
    indices = np.arange(node_count)
    roots = indices.copy()
    while len(sources):
        roots[np.maximum(sources, targets)] = np.minimum(sources, targets)
        while ((parents := roots[roots]) != roots).any():
            roots = parents[parents]
        is_separate = roots[sources] != roots[targets]
        sources, targets = roots[sources[is_separate]], roots[targets[is_separate]]
    labels: _Indices = (np.cumsum(roots == indices) - 1)[roots]
    return labels


def _rank_cycles(successors: _Indices) -> tuple[_Indices, _Indices]:
    """Return the smallest element of each element's cycle, and the number of steps up to it."""
    element_count = len(successors)
    # Pointer jumping on (smallest element, steps), which are packed into one integer.
    packed = np.arange(element_count) << 32
    step_count = 1
    while True:
        candidates = packed[successors] + step_count
        if not (candidates < packed).any():
            return packed >> 32, packed & 0xFFFF_FFFF
        packed = np.minimum(packed, candidates)
        successors = successors[successors]
        step_count *= 2
