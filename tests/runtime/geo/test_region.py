import shutil

import pytest
import shapely
from affine import Affine
from hypothesis import assume, given
from hypothesis import strategies as st
from rasterio import warp

from model_runtime import ChangeRun, HimecError
from model_runtime.datasets.synthetic.scene import CRS
from model_runtime.geo.region import Region, overlap, select_tiles
from tests.support.rasters import map_box, write_raster, write_shapes


@pytest.fixture(scope="module")
def select(pair):
    (plan,) = ChangeRun(*pair).pairs
    area = overlap(plan.grid, plan.before, plan.after)
    return lambda **region: select_tiles(
        plan.grid, plan.before, area, Region(**region), 12
    ).tolist()


@given(
    st.integers(-200, 1023), st.integers(-200, 767), st.integers(201, 900), st.integers(201, 900)
)
def test_an_extent_picks_the_tiles_that_it_reaches_into(select, left, top, width, height):
    rows = [row for row in range(3) if top < 256 * (row + 1) and top + height > 256 * row]
    cols = [col for col in range(4) if left < 256 * (col + 1) and left + width > 256 * col]
    extent = map_box(left, top, left + width, top + height).bounds
    assert select(extent=extent) == [4 * row + col for row in rows for col in cols]


def test_a_tiles_own_outline_picks_only_that_tile(select):
    assert select(extent=map_box(256, 256, 512, 512).bounds) == [5]


def test_a_hole_leaves_its_tile_out(select, tmp_path):
    ring = map_box(10, 10, 700, 700) - map_box(250, 250, 520, 520)
    assert select(mask=write_shapes(tmp_path / "m.gpkg", [ring])) == [0, 1, 2, 4, 6, 8, 9, 10]


def test_a_mask_brings_its_own_crs_and_may_span_the_world(select, tmp_path):
    parcel = shapely.geometry.shape(
        warp.transform_geom(CRS, "EPSG:4326", map_box(300, 20, 400, 90))
    )
    shapes = [parcel, shapely.box(90, -10, 100, 10), None]
    assert select(mask=write_shapes(tmp_path / "m.gpkg", shapes, "EPSG:4326")) == [1]
    world = write_shapes(tmp_path / "world.geojson", [shapely.box(-180, -90, 180, 90)], "EPSG:4326")
    assert select(mask=world) == list(range(12))


def test_a_self_crossing_ring_counts_on_both_sides(select, tmp_path):
    left, bottom, right, top = map_box(10, 10, 1000, 200).bounds
    bow_tie = shapely.Polygon([(left, bottom), (right, top), (right, bottom), (left, top)])
    assert select(mask=write_shapes(tmp_path / "m.gpkg", [bow_tie])) == [0, 1, 2, 3]


def test_an_extent_clips_a_mask(select, tmp_path):
    mask = write_shapes(tmp_path / "m.gpkg", [map_box(0, 0, 1024, 100)])
    assert select(mask=mask, extent=map_box(600, 0, 1024, 768).bounds) == [2, 3]


def test_a_mask_file_with_two_layers_needs_a_choice(select, tmp_path):
    mask = write_shapes(tmp_path / "m.gpkg", [map_box(0, 0, 9, 9)], layer="first")
    write_shapes(mask, [map_box(300, 0, 309, 9)], layer="second")
    with pytest.raises(HimecError, match=r"\(first, second\) with --mask-layer"):
        select(mask=mask)
    assert select(mask=mask, mask_layer="second") == [1]


def test_a_zipped_mask_is_chosen_among_subdirectories(select, tmp_path):
    for name, left in (("west", 0), ("east", 300)):
        (tmp_path / "masks" / name).mkdir(parents=True)
        write_shapes(tmp_path / "masks" / name / f"{name}.shp", [map_box(left, 0, left + 9, 9)])
    archive = shutil.make_archive(tmp_path / "masks", "zip", tmp_path / "masks")
    with pytest.raises(HimecError, match=r"east/east\.shp.*--mask-layer"):
        select(mask=archive)
    assert select(mask=archive, mask_layer="east") == [1]


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("name", ["m.gpkg", "m.shp"])
def test_a_mask_without_a_crs_is_refused(select, tmp_path, name):
    with pytest.raises(HimecError, match="has no CRS"):
        select(mask=write_shapes(tmp_path / name, [map_box(0, 0, 9, 9)], crs=None))


@given(st.lists(st.tuples(st.integers(-99, 1100), st.integers(-99, 850)), min_size=3, max_size=6))
def test_any_polygon_picks_the_tiles_that_it_shares_ground_with(select, tmp_path, corners):
    shape = shapely.multipoints(
        [map_box(x, y, x + 1, y + 1).centroid for x, y in corners]
    ).convex_hull.buffer(3)
    tiles = [
        map_box(256 * col, 256 * row, 256 * col + 256, 256 * row + 256)
        for row in range(3)
        for col in range(4)
    ]
    expected = [index for index, tile in enumerate(tiles) if tile.buffer(-0.025).intersects(shape)]
    assume(expected)
    assert select(mask=write_shapes(tmp_path / "m.fgb", [shape])) == expected


def test_ten_thousand_parcels_make_one_region(select, tmp_path):
    parcels = [map_box(x, y, x + 4, y + 4) for x in range(260, 760, 5) for y in range(5, 505, 5)]
    assert select(mask=write_shapes(tmp_path / "m.gpkg", parcels)) == [1, 2, 5, 6]


def test_a_mask_in_degrees_works_on_both_sides_of_the_antimeridian(pixels, tmp_path):
    transform = Affine(0.5, 0, 833_722, 0, -0.5, 1000)
    raster = write_raster(tmp_path / "a.tif", pixels[0], "EPSG:32660", transform)
    shapes = [
        shapely.box(179.998, 0.0085, 179.9982, 0.0087),
        shapely.box(-179.9982, 0.0085, -179.998, 0.0087),
    ]
    mask = write_shapes(tmp_path / "m.gpkg", shapes, "EPSG:4326")
    assert ChangeRun(raster, raster, mask=mask).tile_ids.tolist() == [0, 3]
