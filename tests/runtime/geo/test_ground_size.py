import numpy as np
import pytest
import shapely
from affine import Affine

from model_runtime import ChangeRun, save_changes
from model_runtime.analysis.building_result import BuildingResult
from model_runtime.analysis.permits.check import create_building_features
from model_runtime.core.errors import CoarseImageryError, GeoreferencingError, InvalidOptionError
from model_runtime.core.manifest import PixelSizes
from model_runtime.geo.grid import describe_ground_size, plan_grid
from model_runtime.geo.imagery import open_imagery
from model_runtime.geo.raster import RasterInput
from model_runtime.results.reviewed import ReviewedResult
from tests.runtime.results.test_building_review import draw_footprint
from tests.support.rasters import write_raster

PIXEL_SIZES = PixelSizes(native=0.5, smallest=0.4, largest=0.7, coarsest=1.5)
METERS = 'LOCAL_CS["Site grid",UNIT["metre",1]]'
FEET = 'LOCAL_CS["Site grid",UNIT["foot",0.3048]]'


@pytest.fixture
def create_raster(tmp_path):
    def create_raster(crs, pixel_size, name="a.tif", left=100):
        transform = Affine(pixel_size, 0, left, 0, -pixel_size, 50)
        write_raster(tmp_path / name, np.zeros((80, 80, 3), np.uint8), crs, transform)
        return open_imagery(RasterInput(tmp_path / name), PIXEL_SIZES)

    return create_raster


@pytest.mark.parametrize(
    ("crs", "pixel_size", "resolution", "expected_width", "expected_area"),
    [
        (METERS, 0.125, None, 20, 0.25),
        (METERS, 0.6, None, 80, 0.36),
        (METERS, 0.5, 1, 40, 1),
        (FEET, 2, None, 80, 0.6096**2),
        (FEET, 0.5, None, 25, 0.25),
        (None, 0.125, None, 20, 0.25),
        (None, 0.5, 0.25, 160, 0.0625),
        (None, 5e-6, None, 80, None),
    ],
)
def test_plan_grid_uses_the_local_unit(
    create_raster, crs, pixel_size, resolution, expected_width, expected_area
):
    grid = plan_grid([create_raster(crs, pixel_size)], PIXEL_SIZES, resolution)
    assert (grid.width, grid.pixel_area) == pytest.approx((expected_width, expected_area))


def test_plan_grid_takes_a_unit_geotransform_for_pixel_coordinates(create_raster):
    assert plan_grid([create_raster(None, 1, left=0)], PIXEL_SIZES, None).pixel_area is None


def test_plan_grid_uses_the_unit_of_a_mosaic(create_raster, tmp_path):
    create_raster(FEET, 0.5)
    mosaic = open_imagery(RasterInput(tmp_path), PIXEL_SIZES)
    assert plan_grid([mosaic], PIXEL_SIZES, None).width == 25


def test_plan_grid_refuses_a_resolution_for_degrees(create_raster):
    with pytest.raises(InvalidOptionError, match="world file in metres"):
        plan_grid([create_raster(None, 5e-6)], PIXEL_SIZES, 0.5)


@pytest.mark.parametrize("crs", [METERS, None])
def test_plan_grid_refuses_coarse_local_pixels(create_raster, crs):
    with pytest.raises(CoarseImageryError, match="10 m pixels"):
        plan_grid([create_raster(crs, 10)], PIXEL_SIZES, None)


def test_plan_grid_refuses_dates_in_different_local_units(create_raster):
    rasters = create_raster(METERS, 0.5), create_raster(FEET, 2, "b.tif")
    with pytest.raises(GeoreferencingError, match="different units"):
        plan_grid(rasters, PIXEL_SIZES, None)


@pytest.mark.parametrize(
    ("pixel_size", "expected"), [(0.25, "0.25 is taken for metres"), (5e-6, "has no areas")]
)
def test_describe_ground_size_states_the_assumption(create_raster, pixel_size, expected):
    assert expected in describe_ground_size([create_raster(None, pixel_size)])


def test_describe_ground_size_is_silent_for_a_local_crs(create_raster):
    assert describe_ground_size([create_raster(FEET, 2)]) is None


@pytest.fixture(scope="module")
def result_in_feet(pixels, tmp_path_factory):
    directory = tmp_path_factory.mktemp("feet")
    transform = Affine(0.5 / 0.3048, 0, 0, 0, -0.5 / 0.3048, 1000)
    paths = [
        write_raster(directory / f"{index}.tif", image[:256, 256:512], FEET, transform)
        for index, image in enumerate(pixels)
    ]
    save_changes(ChangeRun(*paths), directory / "out.gpkg")
    draw_footprint(directory / "out.gpkg", shapely.box(10, 960, 40, 990))
    return ReviewedResult(directory / "out.gpkg")


def test_drawn_building_has_its_area_in_a_local_crs(result_in_feet):
    assert result_in_feet.footprints.areas[-1] == pytest.approx(900 * 0.3048**2, abs=0.1)


def test_permit_check_has_areas_in_a_local_crs(result_in_feet):
    features = create_building_features(BuildingResult(result_in_feet.path), None)
    assert features.columns["area_m2"].tolist() == result_in_feet.footprints.areas.tolist()


def test_recounted_tile_has_its_area_in_a_local_crs(result_in_feet):
    expected = result_in_feet.footprints.areas.sum()
    assert result_in_feet.tiles["area_m2"].tolist() == pytest.approx([expected], abs=0.5)
