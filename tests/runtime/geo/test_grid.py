import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio import warp

from model_runtime import HimecError, RasterInput
from model_runtime.core.manifest import PixelSizes
from model_runtime.geo import frames
from model_runtime.geo.grid import plan_grid
from model_runtime.geo.raster import Raster
from tests.support.rasters import write_raster

SIZES = PixelSizes(native=0.5, smallest=0.4, largest=0.7, coarsest=1.5)


@pytest.fixture
def raster(tmp_path):
    def make(crs, size, x, y, turn=0):
        a, b, _, d, e, _ = np.multiply(Affine.rotation(turn)[:6], size)
        layout = Affine(a, -b, x, d, -e, y)
        path = write_raster(tmp_path / "r.tif", np.ones((300, 600, 3), np.uint8), crs, layout)
        return Raster(RasterInput(path))

    return make


@pytest.mark.parametrize("size", [0.4, 0.5, 0.6, 0.7])
def test_pixels_in_the_models_range_are_used_as_they_are(raster, size):
    before = raster("EPSG:32611", size, 430_000, 3_770_000)
    grid = plan_grid(before, before, SIZES, None)
    assert (grid.transform, grid.crs, grid.columns) == (before.transform, before.crs, 3)
    assert grid.pixel_area == pytest.approx(size**2, rel=0.002)


@pytest.mark.parametrize(
    ("crs", "size", "x", "y", "grid_epsg", "grid_size"),
    [
        ("EPSG:32611", 0.1, 430_000, 3_770_000, 32611, 0.5),
        ("EPSG:32611", 1.0, 430_000, 3_770_000, 32611, 0.5),
        ("EPSG:2229", 0.5, 6_500_000, 1_850_000, 2229, 0.5 / 0.3048006),
        ("EPSG:4326", 5e-6, 151.2, -33.9, 32756, 0.5),
        ("EPSG:3857", 0.5, 1_200_000, 8_400_000, 32632, 0.5),
        ("EPSG:3857", 1.0, 1_200_000, 8_400_000, 3857, 1.0),
    ],
)
def test_the_grid_follows_true_ground_size(raster, crs, size, x, y, grid_epsg, grid_size):
    before = raster(crs, size, x, y)
    grid = plan_grid(before, before, SIZES, None)
    assert grid.crs.to_epsg() == grid_epsg
    assert (grid.transform.a, -grid.transform.e) == pytest.approx((grid_size, grid_size))
    assert grid.pixel_area == pytest.approx(0.25, rel=0.01)


def test_resolution_sets_the_pixel_size_and_keeps_the_corner(raster):
    before = raster("EPSG:32611", 0.6, 430_000, 3_770_000)
    grid = plan_grid(before, before, SIZES, 0.4)
    assert grid.transform.almost_equals(Affine(0.4, 0, 430_000, 0, -0.4, 3_770_000))
    assert (grid.width, grid.height) == (900, 450)


@given(st.floats(-179, 179), st.floats(-70, 70), st.floats(0, 360), st.floats(0.05, 1.4))
def test_the_grid_is_north_up_and_just_holds_before(raster, longitude, latitude, turn, size):
    (x,), (y,) = warp.transform("EPSG:4326", "EPSG:3857", [longitude], [latitude])
    before = raster("EPSG:3857", size, x, y, turn)
    grid = plan_grid(before, before, SIZES, None)
    footprint = frames.transfer_shape(frames.outline(before), before, grid)
    assert grid.transform.b == grid.transform.d == 0
    assert footprint.bounds == pytest.approx((0, 0, grid.width, grid.height), abs=1.01)
    assert shapely.touches(grid.tile_outline(0), grid.tile_outline(grid.columns))


def test_coarse_imagery_is_refused(raster):
    coarse = raster("EPSG:32611", 10, 430_000, 3_770_000)
    with pytest.raises(HimecError, match="has 10 m pixels"):
        plan_grid(coarse, coarse, SIZES, None)


def test_metres_labelled_as_degrees_are_refused(raster):
    wrong = raster("EPSG:4326", 0.5, 430_000, 3_770_000)
    with pytest.raises(HimecError, match="do not fit its CRS"):
        plan_grid(wrong, wrong, SIZES, None)
