import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.features import geometry_mask, shapes
from scipy import ndimage
from shapely import affinity

from model_runtime.geo.grid import Grid
from model_runtime.geo.regularization import clip_outlines, regularize_outlines

ANGLES = st.floats(0, 360)
BLUR_SIGMAS = st.sampled_from([0, 1.5])
SEEDS = st.integers(0, 2**32)
BLOCK = shapely.box(0, 0, 60, 48)
L_SHAPE = BLOCK - shapely.box(24, 20, 60, 48)
T_SHAPE = L_SHAPE | shapely.box(-20, 0, 0, 20)
U_SHAPE = BLOCK - shapely.box(18, 20, 42, 48)
COURTYARD_BLOCK = BLOCK - shapely.box(18, 14, 42, 34)


def place_shape(shape, angle):
    return affinity.translate(affinity.rotate(shape, angle, (0, 0)), 100.3, 100.6)


def polygonize_components(mask):
    polygons = shapes(mask.view(np.uint8), mask)
    return np.array([shapely.geometry.shape(polygon) for polygon, _ in polygons])


def regularize_shape(shape, blur_sigma=0):
    """Rasterize and blur `shape`, and return the regularized outline of its largest component."""
    mask = geometry_mask([shape], (200, 200), Affine.identity(), invert=True)
    mask = ndimage.gaussian_filter(mask.astype(float), blur_sigma) > 0.5
    return max(regularize_outlines(polygonize_components(mask)), key=shapely.area)


def create_blobs(seed, blur_sigma=3):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(96, 96)), blur_sigma)
    return polygonize_components(noise > np.quantile(noise, 0.6))


def measure_turn_angles(ring):
    edges = np.diff(shapely.get_coordinates(ring) @ [1, 1j])
    return np.abs(np.angle(edges / np.roll(edges, 1), deg=True)).tolist()


def compute_iou(first, second):
    intersection_areas = shapely.area(shapely.intersection(first, second))
    return intersection_areas / shapely.area(shapely.union(first, second))


@given(st.floats(14, 70), st.floats(20, 70), ANGLES, BLUR_SIGMAS)
def test_rotated_rectangle_has_four_right_angles(width, height, angle, blur_sigma):
    rectangle = place_shape(shapely.box(0, 0, width, height), angle)
    outline = regularize_shape(rectangle, blur_sigma)
    assert measure_turn_angles(outline.exterior) == pytest.approx([90] * 4)
    assert outline.hausdorff_distance(rectangle) < 1.2


@pytest.mark.parametrize(
    ("shape", "corner_counts"),
    [(L_SHAPE, [6]), (T_SHAPE, [8]), (U_SHAPE, [8]), (COURTYARD_BLOCK, [4, 4])],
    ids=["l_shape", "t_shape", "u_shape", "courtyard"],
)
@given(ANGLES, BLUR_SIGMAS)
def test_orthogonal_shape_keeps_its_right_angles(shape, corner_counts, angle, blur_sigma):
    building = place_shape(shape, angle)
    outline = regularize_shape(building, blur_sigma)
    angles = [measure_turn_angles(ring) for ring in shapely.get_rings(outline)]
    assert angles == [pytest.approx([90] * count) for count in corner_counts]
    assert outline.hausdorff_distance(building) < 1


@given(st.sampled_from(range(0, 360, 65)), st.sampled_from([20, 30, 45]))
def test_oblique_wall_keeps_its_angle(angle, slant):
    overhang = 40 * np.tan(np.radians(slant))
    trapezoid = shapely.Polygon([(0, 0), (45 + overhang, 0), (45, 40), (0, 40)])
    outline = regularize_shape(place_shape(trapezoid, angle))
    expected = [90 - slant, 90, 90, 90 + slant]
    assert sorted(measure_turn_angles(outline.exterior)) == pytest.approx(expected, abs=3)


@given(st.floats(8, 60))
def test_round_building_is_not_squared(radius):
    tank = place_shape(shapely.Point(0, 0).buffer(radius), 0)
    assert regularize_shape(tank).hausdorff_distance(tank) < 1.6


def test_large_circle_without_corners_is_simplified():
    circle = shapely.Point(1000, 1000).buffer(900, quad_segs=64)
    mask = geometry_mask([circle], (2000, 2000), Affine.identity(), invert=True)
    (outline,) = regularize_outlines(polygonize_components(mask))
    assert outline.hausdorff_distance(circle) < 1.6


def test_small_hole_is_filled():
    assert regularize_shape(BLOCK - shapely.box(20, 20, 23, 23)).equals(BLOCK)


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (2, 2), (1, 80), (80, 2)])
def test_tiny_or_thin_outline_does_not_collapse(size):
    (outline,) = regularize_outlines(np.array([shapely.box(0, 0, *size)]))
    assert outline.area >= size[0] * size[1] / 3


@given(SEEDS, st.sampled_from([0, 1, 3, 6]))
def test_blobs_give_valid_polygons(seed, blur_sigma):
    outlines = regularize_outlines(create_blobs(seed, blur_sigma))
    assert shapely.is_valid(outlines).all()
    assert (shapely.area(outlines) > 0).all()


@given(st.integers(0, 29))
def test_blobs_overlap_their_regularized_outlines(seed):
    blobs = create_blobs(seed)
    blobs = blobs[shapely.area(blobs) >= 60]
    ious = compute_iou(blobs, regularize_outlines(blobs))
    assert ious.min() > 0.6
    assert np.average(ious, weights=shapely.area(blobs)) > 0.75


@given(SEEDS)
def test_result_is_independent_of_the_batch(seed):
    blobs = create_blobs(seed)
    separate = [regularize_outlines(np.array([blob]))[0] for blob in blobs]
    assert shapely.equals_exact(regularize_outlines(blobs), separate, 1e-9).all()


@given(SEEDS, st.integers(1, 50))
def test_result_is_independent_of_vertex_order_and_collinear_vertices(seed, shift):
    blob = shapely.Polygon(max(create_blobs(seed), key=shapely.area).exterior)
    vertices = shapely.get_coordinates(blob.segmentize(1)).round()[:-1]
    reordered = shapely.Polygon(np.roll(vertices, shift, axis=0)[::-1])
    expected, actual = regularize_outlines(np.array([blob, reordered]))
    assert actual.equals_exact(expected, 1e-9)


def test_clip_outlines_keeps_the_largest_part_of_a_split_outline():
    grid = Grid(None, Affine.identity(), 256, 256, None)
    (outline,) = clip_outlines(np.array([BLOCK]), [[shapely.box(2, 0, 4, 48)]], grid)
    assert outline.equals(shapely.box(4, 0, 60, 48))
