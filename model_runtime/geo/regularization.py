"""Building footprint regularization: fits straight, orthogonal walls to polygonized masks.

Each ring is split into segments by the Douglas-Peucker algorithm. Segments near the building's
dominant orientation, or perpendicular to it, snap to it. Each wall is a least-squares line through
its boundary points, and consecutive walls are intersected. Every step is vectorized over all
buildings. Points and directions are complex numbers, x + iy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from model_runtime.geo import frames

Geometries = NDArray[Any]
_Complex = NDArray[np.complex128]
_Floats = NDArray[np.float64]
_Indices = NDArray[np.intp]

SIMPLIFY_TOLERANCE_PIXELS = 1.0
"""Removes the pixel staircase from an outline."""
MIN_COURTYARD_PIXELS = 30
"""Smaller holes are filled."""

# The lengths below are in pixels for a house. They are multiplied by a building's scale:
# the square root of its area over `HOUSE_SIDE_PIXELS`, between 1 and `MAX_SCALE`.
HOUSE_SIDE_PIXELS = 30
MAX_SCALE = 1.5
MIN_WALL_LENGTH = 2.5
MIN_STEP_DEPTH = 2.0
"""Consecutive parallel walls with a smaller offset are one wall."""
MAX_SNAP_DRIFT = 7.0
"""A segment whose ends differ by more than this, across the nearest axis, is an oblique wall."""
MAX_HAUSDORFF_DISTANCE = 6.0

MAX_SNAP_ANGLE = np.radians(30)
MAX_BEND_ANGLE = np.radians(12)
MIN_CORNER_ANGLE = np.radians(25)
MAX_AREA_ERROR = 0.15
MAX_RELATIVE_DISTANCE = 0.8
"""Limits the Hausdorff distance in proportion to a ring's mean width, 2 * area / perimeter."""
MIN_ROUND_RADIUS_PIXELS = 7
MAX_ROUND_DEVIATION = 0.04
"""A ring is round if its radius has a smaller coefficient of variation."""

_ORIENTATION_CANDIDATES = np.exp(1j * np.radians(np.arange(0, 90, 5)))


@dataclass(frozen=True)
class _Walls:
    """Runs of boundary points, ordered along each ring. Every attribute has shape (W,).

    Attributes:
        rings: The index of the ring, ascending.
        starts: The index of the first point.
        ends: The index of the last point.
        counts: The number of points.
        centers: Their mean.
        moments: The sum of (point - center)², whose angle is twice the least-squares line's.
        directions: Unit vectors along the ring.
        is_snapped: Whether the direction is one of the building's axes.
    """

    rings: _Indices
    starts: _Indices
    ends: _Indices
    counts: _Floats
    centers: _Complex
    moments: _Complex
    directions: _Complex
    is_snapped: NDArray[np.bool_]

    def select(self, selection: NDArray[Any]) -> "_Walls":
        return _Walls(**{name: values[selection] for name, values in vars(self).items()})


def regularize_outlines(outlines: Geometries) -> Geometries:
    """Give buildings straight walls, and right angles where they have them.

    A round ring, or one that the walls fit poorly, is only simplified. Each result depends on the
    shape of its own outline alone, and not on its position, first vertex or collinear vertices.

    Args:
        outlines: Valid polygons (N,), N > 0, that follow pixel edges, in pixel coordinates.

    Returns:
        Valid polygons (N,), in the same coordinates.
    """
    outlines = shapely.normalize(outlines)
    rings, buildings = shapely.get_rings(outlines, return_index=True)
    is_kept = _is_first(buildings) | (_measure_areas(rings) >= MIN_COURTYARD_PIXELS)
    rings, buildings = rings[is_kept], buildings[is_kept]
    scales = np.clip(np.sqrt(shapely.area(outlines)) / HOUSE_SIDE_PIXELS, 1, MAX_SCALE)[buildings]
    polygons: Geometries = shapely.polygons(_fit_rings(rings, buildings, scales), indices=buildings)
    is_invalid = ~shapely.is_valid(polygons)
    polygons[is_invalid] = simplify_outlines(outlines[is_invalid])
    return polygons


def clip_outlines(
    outlines: Geometries, gaps: Sequence[Sequence[shapely.Polygon]], frame: frames.Frame
) -> Geometries:
    """Remove what regularization has added outside the imagery.

    Args:
        outlines: Valid polygons (N,), in the pixel coordinates of `frame`.
        gaps: For each outline, the areas that it must stay out of.
        frame: The raster or grid that must contain every outline.

    Returns:
        Valid polygons (N,). Of an outline that a gap splits, the largest part.
    """
    clipped = outlines.copy()
    bounds = shapely.bounds(outlines)
    is_outside = ((bounds < 0) | (bounds > (frame.width, frame.height) * 2)).any(axis=1)
    for index in np.flatnonzero(is_outside | [bool(own_gaps) for own_gaps in gaps]).tolist():
        outline = outlines[index]
        if is_outside[index]:
            outline = outline.intersection(frames.get_pixel_outline(frame))
        for gap in compress(gaps[index], shapely.intersects(outline, gaps[index])):
            outline = outline.difference(gap)
        clipped[index] = max(shapely.get_parts(outline), key=shapely.area)
    return clipped


def _fit_rings(rings: Geometries, buildings: _Indices, scales: _Floats) -> Geometries:
    """Return each ring (R,) regularized or simplified, given its building's index and scale."""
    points, point_rings, origins = _sample_boundaries(rings)
    segments = _split_rings(points, point_rings)
    walls = _snap_walls(_merge_shallow_bends(segments), points, buildings, scales)
    walls = _drop_redundant_walls(_merge_collinear_walls(walls, scales))
    walls = _refine_orientations(walls, buildings)
    fitted = _create_rings(*_intersect_walls(walls, points), origins)
    simplified = _create_rings(points[segments.starts], segments.rings, origins)
    is_collapsed = shapely.is_missing(simplified)
    simplified[is_collapsed] = simplify_outlines(rings[is_collapsed])
    areas = _measure_areas(rings)
    max_distances = np.minimum(
        MAX_HAUSDORFF_DISTANCE * scales, MAX_RELATIVE_DISTANCE * 2 * areas / shapely.length(rings)
    )
    # Both measures are NaN for a missing ring.
    is_accepted = (
        (np.abs(_measure_areas(fitted) / areas - 1) <= MAX_AREA_ERROR)
        & (shapely.hausdorff_distance(fitted, simplified) <= max_distances)
        & ~_detect_round_rings(points, point_rings)
    )
    return np.where(is_accepted, fitted, simplified)


def _create_rings(vertices: _Complex, vertex_rings: _Indices, origins: _Complex) -> Geometries:
    """Return one ring for each of `origins`, or None where it has fewer than three vertices."""
    is_used = np.bincount(vertex_rings)[vertex_rings] >= 3
    rings = np.full(len(origins), None)
    if is_used.any():
        moved = (vertices.round(6) + origins[vertex_rings])[is_used]
        shapely.linearrings(moved.real, moved.imag, indices=vertex_rings[is_used], out=rings)
    return rings


def _measure_areas(rings: Geometries) -> Any:
    return shapely.area(shapely.polygons(rings))


def simplify_outlines(geometries: Geometries) -> Any:
    """Remove the pixel staircase from polygons or rings (N,), and keep them valid."""
    # Collinear vertices, which tile borders leave, would change the vertices that are kept.
    return shapely.simplify(shapely.simplify(geometries, 0), SIMPLIFY_TOLERANCE_PIXELS)


def _sample_boundaries(rings: Geometries) -> tuple[_Complex, _Indices, _Complex]:
    """Return the midpoint (P,) of every pixel edge, its ring (P,), and each ring's origin (R,).

    Midpoints are relative to the origin, and lie within half a pixel of the true wall.
    """
    coordinates, vertex_rings = shapely.get_coordinates(rings, return_index=True)
    vertices = coordinates.view(complex)[:, 0]
    origins = vertices[_is_first(vertex_rings)]
    edges = np.diff(vertices)
    lengths = np.where(np.diff(vertex_rings), 0, np.abs(edges)).astype(np.intp)
    steps = np.repeat(np.sign(edges.real) + 1j * np.sign(edges.imag), lengths)
    # Each ring's steps sum to zero, so the cumulative sum restarts at every ring.
    return np.cumsum(steps) - steps / 2, np.repeat(vertex_rings[1:], lengths), origins


def _detect_round_rings(points: _Complex, point_rings: _Indices) -> NDArray[np.bool_]:
    counts = np.bincount(point_rings)
    radii = np.abs(points - (_sum_by_label(point_rings, points) / counts)[point_rings])
    means = np.bincount(point_rings, radii) / counts
    variances = np.bincount(point_rings, radii**2) / counts - means**2
    return (means >= MIN_ROUND_RADIUS_PIXELS) & (variances < (MAX_ROUND_DEVIATION * means) ** 2)


def _split_rings(points: _Complex, point_rings: _Indices) -> _Walls:
    """Return the Douglas-Peucker segments of every ring."""
    # The z coordinate carries each point's index through the simplification.
    lines = shapely.linestrings(
        points.real, points.imag, np.arange(len(points)), indices=point_rings
    )
    lines = shapely.simplify(lines, SIMPLIFY_TOLERANCE_PIXELS, preserve_topology=False)
    breaks = shapely.get_coordinates(lines, include_z=True)[:, 2].astype(np.intp)
    is_segment = np.diff(point_rings[breaks]) == 0
    starts, ends = breaks[:-1][is_segment], breaks[1:][is_segment]
    # A break point may lie on either wall of a corner, so it is left out of the fit.
    inner_points = points.copy()
    inner_points[starts] = 0
    counts = np.maximum(np.diff(starts, append=len(points)) - 1.0, 1)
    centers = np.add.reduceat(inner_points, starts) / counts
    moments = np.add.reduceat(inner_points**2, starts) - counts * centers**2
    directions = np.exp(1j * np.angle(points[ends] - points[starts]))
    is_snapped = np.zeros(len(starts), bool)
    return _Walls(
        point_rings[starts], starts, ends, counts, centers, moments, directions, is_snapped
    )


def _merge_shallow_bends(segments: _Walls) -> _Walls:
    """Merge nearly collinear segments, so that an oblique wall is not snapped piece by piece."""
    turns = segments.directions[_find_successors(segments.rings)] / segments.directions
    return _merge_runs(segments, np.abs(np.angle(turns)) < MAX_BEND_ANGLE)


def _snap_walls(walls: _Walls, points: _Complex, buildings: _Indices, scales: _Floats) -> _Walls:
    """Snap segments to their building's axes, and drop those that only round off a corner."""
    chords = points[walls.ends] - points[walls.starts]
    lengths = np.abs(chords) / scales[walls.rings]
    directions = np.exp(1j * np.angle(chords))
    is_first = _is_first(buildings[walls.rings])
    wall_buildings = np.cumsum(is_first) - 1
    # The mode of the directions modulo 90°, by a von Mises kernel, then one mean-shift step.
    quadrupled = directions**4
    similarities = (quadrupled[:, None] / _ORIENTATION_CANDIDATES**4).real
    votes = lengths[:, None] ** 1.5 * np.exp(2 * similarities)
    modes = np.add.reduceat(votes, np.flatnonzero(is_first)).argmax(axis=1)
    weights = votes[np.arange(len(votes)), modes[wall_buildings]]
    orientations = np.angle(_sum_by_label(wall_buildings, weights * quadrupled)) / 4

    deviations = np.angle(quadrupled * np.exp(-4j * orientations[wall_buildings])) / 4
    is_oblique = lengths * np.abs(np.sin(deviations)) > MAX_SNAP_DRIFT
    is_snapped = ~is_oblique & (np.abs(deviations) <= MAX_SNAP_ANGLE) & (lengths >= MIN_WALL_LENGTH)
    directions *= np.exp(-1j * deviations * is_snapped)
    walls = replace(walls, directions=directions, is_snapped=is_snapped)
    return walls.select(is_snapped | is_oblique)


def _merge_collinear_walls(walls: _Walls, scales: _Floats) -> _Walls:
    """Merge consecutive snapped walls of one direction that are offset by less than a step."""
    successors = walls.select(_find_successors(walls.rings))
    offsets = ((successors.centers - walls.centers) / walls.directions).imag
    is_continued = (
        walls.is_snapped
        & successors.is_snapped
        & ((successors.directions / walls.directions).real > 0.5)
        & (np.abs(offsets) < MIN_STEP_DEPTH * scales[walls.rings])
    )
    return _merge_runs(walls, is_continued)


def _drop_redundant_walls(walls: _Walls) -> _Walls:
    """Drop snapped walls that lie on an adjacent oblique wall, as at the tip of an acute corner."""
    following = _find_successors(walls.rings)
    is_redundant = np.zeros_like(walls.is_snapped)
    for neighbors in (following, np.argsort(following)):
        offsets = ((walls.centers - walls.centers[neighbors]) / walls.directions[neighbors]).imag
        is_redundant |= ~walls.is_snapped[neighbors] & (np.abs(offsets) < MIN_STEP_DEPTH)
    return walls.select(~(walls.is_snapped & is_redundant))


def _merge_runs(walls: _Walls, is_continued: NDArray[np.bool_]) -> _Walls:
    """Merge each wall for which `is_continued` (W,) is true into the next one along its ring."""
    following = _find_successors(walls.rings)
    # Pointer jumping finds the last wall of each run, which may wrap around the ring's start.
    last = np.where(is_continued, following, np.arange(len(following)))
    for _ in range(len(last).bit_length()):
        last = last[last]
    starts = walls.starts.copy()
    is_run_start = np.empty_like(is_continued)
    is_run_start[following] = ~is_continued
    starts[last[is_run_start]] = walls.starts[is_run_start]
    counts = np.bincount(last, walls.counts, len(last)).astype(float)
    centers = _sum_by_label(last, walls.counts * walls.centers, len(last)) / np.maximum(counts, 1)
    spreads = walls.moments + walls.counts * (walls.centers - centers[last]) ** 2
    moments = _sum_by_label(last, spreads, len(last))
    merged = replace(walls, starts=starts, counts=counts, centers=centers, moments=moments)
    return merged.select(~is_continued)


def _refine_orientations(walls: _Walls, buildings: _Indices) -> _Walls:
    """Rotate each building's snapped walls together, and each oblique wall, to least squares."""
    wall_buildings = buildings[walls.rings]
    moments = walls.moments / walls.directions**2
    pooled = _sum_by_label(wall_buildings, moments * walls.is_snapped)[wall_buildings]
    rotations = np.angle(np.where(walls.is_snapped, pooled, moments)) / 2
    return replace(walls, directions=walls.directions * np.exp(1j * rotations))


def _intersect_walls(walls: _Walls, points: _Complex) -> tuple[_Complex, _Indices]:
    """Return the vertices (V,) that join each wall to the next, and their rings (V,)."""
    successors = walls.select(_find_successors(walls.rings))
    turns = successors.directions / walls.directions
    is_corner = np.abs(turns.imag) > np.sin(MIN_CORNER_ANGLE)
    offsets = ((successors.centers - walls.centers) / successors.directions).imag
    corners = walls.centers - walls.directions * offsets / np.where(is_corner, turns.imag, 1)

    # The junction is halfway along the boundary points that lie between the two walls.
    junctions = (points[walls.ends] + points[successors.starts]) / 2
    is_contiguous = walls.ends <= successors.starts
    junctions[is_contiguous] = points[(walls.ends + successors.starts)[is_contiguous] // 2]
    ends = _project_onto_walls(junctions, walls)
    starts = _project_onto_walls(junctions, successors)
    # Parallel snapped walls are joined by a perpendicular one. A shallow bend has one vertex.
    is_step = ~is_corner & walls.is_snapped & successors.is_snapped
    vertices = np.where(is_corner, corners, np.where(successors.is_snapped, starts, ends))
    is_used = np.column_stack([is_step, np.ones_like(is_step)])
    return np.column_stack([ends, vertices])[is_used], np.repeat(walls.rings, 1 + is_step)


def _project_onto_walls(points: _Complex, walls: _Walls) -> _Complex:
    return walls.centers + walls.directions * ((points - walls.centers) / walls.directions).real


def _find_successors(labels: _Indices) -> _Indices:
    """Return the index of the next element with the same label, cyclically. `labels` is sorted."""
    is_first = _is_first(labels)
    successors = np.arange(1, len(labels) + 1)
    successors[np.roll(is_first, -1)] = np.flatnonzero(is_first)
    return successors


def _is_first(labels: _Indices) -> NDArray[np.bool_]:
    is_first: NDArray[np.bool_] = labels != np.concatenate([[-1], labels[:-1]])
    return is_first


def _sum_by_label(labels: _Indices, values: _Complex, min_length: int = 0) -> _Complex:
    real_sums = np.bincount(labels, values.real, min_length)
    return real_sums + 1j * np.bincount(labels, values.imag, min_length)
