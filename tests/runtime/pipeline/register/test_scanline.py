import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from model_runtime.pipeline.register.scanline import fill_polygons


@given(st.integers(0, 1000), st.integers(0, 5), st.sampled_from([1, 2]))
def test_fill_polygons_equals_point_in_polygon(seed, count, stride):
    random = np.random.default_rng(seed)
    hulls = shapely.convex_hull(shapely.multipoints(random.uniform(-20, 60, (5, 6, 2))))
    polygons = shapely.get_parts(shapely.difference(hulls, shapely.buffer(hulls, -5)))[:count]
    xs, ys = np.meshgrid(np.arange(-4, 40, stride), np.arange(6, 36, stride))
    expected = shapely.contains_xy(polygons[:, None, None], xs + stride / 2, ys + stride / 2)
    mask = fill_polygons(polygons, np.array([-4, 6, 40, 36]), stride)
    assert np.array_equal(mask, expected.any(axis=0))
