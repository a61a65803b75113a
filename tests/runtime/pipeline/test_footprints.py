import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.features import geometry_mask
from shapely import affinity

from model_runtime import Change
from model_runtime.core.batches import MaskBatch
from model_runtime.geo.grid import Grid
from model_runtime.pipeline.footprints import FootprintMerger
from model_runtime.pipeline.fragments import polygonize_masks
from model_runtime.pipeline.outlines import create_footprints
from model_runtime.predictors.postprocess import MIN_BUILDING_PIXELS

GRID = Grid(None, Affine.identity(), 768, 768, 0.25)
ALL_TILE_IDS = range(9)


def create_empty_logits():
    return np.full((2, 768, 768), -9, np.float32)


def create_roof_logits(x, y, width, height, angle):
    """Return logits with one appeared rectangle, centred on (x, y) and rotated by `angle`°."""
    roof = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    is_roof = geometry_mask([affinity.rotate(roof, angle)], (768, 768), GRID.transform, invert=True)
    logits = create_empty_logits()
    logits[0, is_roof] = 5
    return logits


def extract_footprints(
    logits, tile_ids=ALL_TILE_IDS, unchanged_ids=(), class_names=("appeared", "removed")
):
    merger = FootprintMerger(GRID, np.array(tile_ids))
    groups = []
    for tile_id in tile_ids:
        top, left = np.multiply(divmod(tile_id, GRID.column_count), 256)
        is_reported = np.array([tile_id not in unchanged_ids])
        fragments = []
        for channel, class_name in enumerate(class_names):
            tile_logits = logits[channel, None, top : top + 256, left : left + 256]
            masks = MaskBatch(tile_logits, tile_logits > 0, is_reported, MIN_BUILDING_PIXELS)
            fragments += polygonize_masks(class_name, masks, {0: tile_id}, GRID)
        groups += merger.add_tile(tile_id, fragments)
    assert merger.oldest_open_tile is None
    return create_footprints(groups, GRID).to_records()


@given(st.integers(0, 99), st.integers(0, 99), st.integers(17, 60), st.integers(17, 60))
def test_merger_yields_each_building_once_at_any_offset(top, left, height, width):
    logits = create_empty_logits()
    expected_bounds = []
    for y in range(top, 700, 75):
        for x in range(left, 700, 75):
            logits[0, y : y + height, x : x + width] = 2
            expected_bounds.append((x, y, x + width, y + height))
    footprints = extract_footprints(logits)
    assert sorted(footprint.geometry.bounds for footprint in footprints) == sorted(expected_bounds)
    assert {footprint.area_m2 for footprint in footprints} == {round(height * width / 4, 1)}
    assert {footprint.confidence for footprint in footprints} == {0.881}


@given(st.integers(0, 2**32))
def test_merger_yields_valid_polygons_from_noisy_masks(seed):
    logits = create_empty_logits()
    logits[0, 230:280, 230:280] = np.random.default_rng(seed).normal(0.6, 1, (50, 50))
    geometries = [footprint.geometry for footprint in extract_footprints(logits, [0, 1, 3, 4])]
    assert {geometry.geom_type for geometry in geometries} == {"Polygon"}
    assert shapely.is_valid(geometries).all()


def test_merger_joins_a_u_shape_across_many_tiles():
    logits = create_empty_logits()
    logits[1, 10:700, 20:40] = 5
    logits[1, 10:700, 600:620] = 5
    logits[1, 680:700, 20:620] = 5
    (footprint,) = extract_footprints(logits)
    assert footprint.change is Change.REMOVED
    assert footprint.geometry.bounds == (20, 10, 620, 700)


@pytest.mark.parametrize(
    ("channel", "rows"),
    [(1, np.s_[100:130]), (0, np.s_[128:160])],
    ids=["other_class", "short_contact"],
)
def test_merger_keeps_distinct_neighbors_separate(channel, rows):
    logits = create_empty_logits()
    logits[0, 100:130, 230:256] = 5
    logits[channel, rows, 256:280] = 5
    assert [footprint.tile_id for footprint in extract_footprints(logits)] == [0, 1]


def test_merger_does_not_wrap_around_the_end_of_a_row():
    logits = create_empty_logits()
    logits[0, 100:130, 740:] = 5
    logits[0, 356:386, :30] = 5
    assert len(extract_footprints(logits)) == 2


def test_unchanged_tile_only_extends_a_neighbors_footprint():
    logits = create_empty_logits()
    logits[0, 100:130, 250:290] = 5
    logits[0, 10:40, 300:330] = 5
    logits[0, 240:256, 300:330] = 5
    (footprint,) = extract_footprints(logits, unchanged_ids=[1])
    assert footprint.geometry.bounds == (250, 100, 290, 130)
    assert footprint.tile_id == 0


def test_merger_clips_a_footprint_to_the_selected_tiles():
    logits = create_empty_logits()
    logits[0, 240:280, 240:280] = 5
    (footprint,) = extract_footprints(logits, [0, 1])
    assert footprint.area_m2 == 16 * 40 / 4


@pytest.mark.parametrize("angle", [0, 4, 30])
@pytest.mark.parametrize(
    "unchanged_ids",
    [(), (4,), (0, 1, 2, 3, 5, 6, 7, 8), (0, 1, 2, 3, 4, 5, 6, 8)],
    ids=["all_changed", "filled_tile_unchanged", "only_filled_tile_changed", "one_edge_changed"],
)
def test_merger_yields_one_rectangle_for_a_roof_of_20000_m2(angle, unchanged_ids):
    logits = create_roof_logits(384, 384, 283, 283, angle)
    (footprint,) = extract_footprints(logits, unchanged_ids=unchanged_ids)
    assert footprint.area_m2 == pytest.approx(20_000, rel=0.005)
    assert footprint.geometry.area * GRID.pixel_area == pytest.approx(footprint.area_m2, rel=0.005)
    assert len(footprint.geometry.exterior.coords) == 5


@pytest.mark.parametrize(("class_name", "is_squared"), [("appeared", True), ("water", False)])
def test_merger_regularizes_only_building_classes(class_name, is_squared):
    logits = create_roof_logits(100, 100, 50, 30, 0)
    logits[0, 85:87, 75:77] = -9
    (footprint,) = extract_footprints(logits, [0], class_names=[class_name])
    assert footprint.geometry.equals(shapely.box(75, 85, 125, 115)) is is_squared


@given(st.integers(220, 290), st.integers(220, 290), st.integers(10, 80))
def test_footprint_geometry_is_independent_of_tile_borders(x, y, angle):
    logits = create_roof_logits(100, 100, 50, 30, angle)
    (reference,) = extract_footprints(logits)
    (footprint,) = extract_footprints(np.roll(logits, (y - 100, x - 100), axis=(1, 2)))
    expected = affinity.translate(reference.geometry, x - 100, y - 100)
    assert footprint.geometry.equals_exact(expected, 1e-6)


@pytest.mark.parametrize("angle", [5, 20, 45])
@pytest.mark.parametrize(
    ("x", "gap_start", "tile_ids", "x_range"),
    [
        (23, 768, ALL_TILE_IDS, (0, 768)),
        (745, 768, ALL_TILE_IDS, (0, 768)),
        (100, 123, ALL_TILE_IDS, (0, 123)),
        (233, 256, ALL_TILE_IDS, (0, 256)),
        (279, 768, [1], (256, 512)),
    ],
    ids=["left_edge", "right_edge", "gap", "gap_from_tile_border", "unselected_tile"],
)
def test_cut_footprint_is_not_extended_past_the_cut(angle, x, gap_start, tile_ids, x_range):
    logits = create_roof_logits(x, 100, 48, 30, angle)
    logits[:, :, gap_start:] = -np.inf
    (footprint,) = extract_footprints(logits, tile_ids)
    assert shapely.box(x_range[0], 0, x_range[1], 256).covers(footprint.geometry)
