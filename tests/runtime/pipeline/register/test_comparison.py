"""The comparison on drawn logits, in which one unit of the grid's CRS is one pixel of 0.5 m."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.features import rasterize
from shapely import box
from shapely.affinity import rotate, translate

from model_runtime.geo.grid import Grid
from model_runtime.pipeline.register.appearance import encode_appearance, fit_roof_odds
from model_runtime.pipeline.register.comparison import Comparison
from model_runtime.pipeline.register.decision import DecisionRule
from model_runtime.pipeline.register.index import BuildingIndex
from model_runtime.pipeline.register.tile_store import TileStore, compress_tile

SHAPE = (512, 768)
GRID = Grid(None, Affine.identity(), SHAPE[1], SHAPE[0], 0.25)
HOUSES = [box(x, 40, x + 30, 64) for x in range(20, 220, 50)]
TERRACE = [box(x, 140, x + 20, 170) for x in range(20, 160, 20)]
AT_TILE_CORNER = box(492, 240, 532, 270)


def compare(roofs, register, cloud=None, soil=()):
    """Return the rows of the result, for an image in which `roofs` are clearly visible."""
    is_roof = rasterize(roofs, SHAPE).astype(bool) if roofs else np.zeros(SHAPE, bool)
    logits = np.where(is_roof, 4, -5).astype(np.float32)
    if cloud:
        logits[rasterize([cloud], SHAPE) > 0] = -np.inf
    pixels = np.where(is_roof[..., None], (180, 90, 70), (90, 110, 70)).astype(np.uint8)
    if soil:
        pixels[rasterize(soil, SHAPE) > 0] = (150, 135, 110)
    with closing(sqlite3.connect(":memory:")) as database:
        store = TileStore(database, GRID)
        for tile_id in range(6):
            row, col = GRID.get_row_col(tile_id)
            window = np.s_[row * 256 : row * 256 + 256, col * 256 : col * 256 + 256]
            store.add_tile(tile_id, *compress_tile(logits[window], pixels[window]))
        index = BuildingIndex(database, GRID)
        index.add_registered(np.array(register), list(map(str, range(len(register)))))
        Comparison(GRID, np.arange(6), store, index, DecisionRule.load()).store_findings()
        (features,) = index.iterate_features()
    columns = {name: column.tolist() for name, column in features.columns.items()}
    columns["geometry"] = shapely.from_wkb(features.geometries)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def list_findings(rows):
    return [row["finding"] for row in rows]


def shift_by_two_metres(outline, angle):
    return translate(outline, 4 * np.cos(angle), 4 * np.sin(angle))


@settings(max_examples=10)
@given(st.integers(0, 1000), st.booleans(), st.sampled_from([0, 0.5, 1]))
def test_shifted_register_at_the_walls_raises_no_finding(seed, is_common, eaves_m):
    roofs = [*HOUSES, *TERRACE, AT_TILE_CORNER, rotate(box(300, 300, 380, 330), 35)]
    angles = np.random.default_rng(seed).uniform(0, 2 * np.pi, len(roofs))
    if is_common:
        angles[:] = angles[0]
    walls = shapely.buffer(roofs, -2 * eaves_m, join_style="mitre")
    rows = compare(roofs, list(map(shift_by_two_metres, walls, angles)))
    assert list_findings(rows) == ["confirmed"] * len(roofs)


def test_building_on_four_tiles_is_one_unregistered_row():
    *registered, row = compare([*HOUSES, AT_TILE_CORNER], HOUSES)
    assert len(registered) == len(HOUSES)
    assert row["finding"] == "unregistered"
    assert row["area_m2"] == pytest.approx(300, rel=0.03)
    assert row["register_id"] is None


def test_building_on_four_tiles_is_one_missing_row():
    rows = compare(HOUSES, [AT_TILE_CORNER, *HOUSES])
    assert list_findings(rows) == ["missing"] + ["confirmed"] * len(HOUSES)
    assert rows[0]["geometry"] == AT_TILE_CORNER


def test_house_inside_a_terrace_is_unregistered():
    *registered, row = compare(TERRACE, TERRACE[:3] + TERRACE[4:])
    assert set(list_findings(registered)) == {"confirmed"}
    assert row["finding"] == "unregistered"
    assert row["area_m2"] == pytest.approx(150, rel=0.1)


def test_house_gone_from_a_terrace_is_missing():
    rows = compare(TERRACE[:3] + TERRACE[4:], TERRACE)
    assert list_findings(rows) == ["confirmed"] * 3 + ["missing"] + ["confirmed"] * 3


def test_demolished_estate_is_missing():
    assert list_findings(compare([], HOUSES)) == ["missing"] * len(HOUSES)


def test_two_additions_make_one_extended_row():
    building = box(300, 100, 360, 150)
    additions = [box(360, 100, 380, 124), box(280, 126, 300, 150)]
    (row,) = compare([building, *additions], [building])
    assert row["finding"] == "extended"
    assert row["register_id"] == "0"
    assert row["area_m2"] == pytest.approx(240, rel=0.1)


@pytest.mark.parametrize(
    "outline",
    [
        box(310, 310, 340, 340),
        box(285, 310, 310, 340),
        box(-60, 10, -30, 40),
        box(750, 10, 790, 40),
    ],
    ids=["under cloud", "partly under cloud", "outside", "partly outside"],
)
def test_absent_building_that_cannot_be_judged_is_not_visible(outline):
    row = compare(HOUSES, [outline, *HOUSES], cloud=box(300, 300, 400, 400))[0]
    assert row["finding"] == "not_visible"
    assert row["confidence"] is None


def test_undetected_shed_stays_confirmed_with_low_confidence():
    buildings = [box(600, 100, 611, 111), *HOUSES]
    undetected, detected = (compare(roofs, buildings)[0] for roofs in (HOUSES, buildings))
    assert undetected["finding"] == "confirmed"
    assert undetected["confidence"] < detected["confidence"] - 0.3


def test_demolished_estate_on_bare_soil_is_missing():
    rows = compare([], HOUSES, soil=HOUSES)
    assert list_findings(rows) == ["missing"] * len(HOUSES)


def test_building_on_two_chunks_is_one_unregistered_row(monkeypatch):
    expected = compare([*HOUSES, AT_TILE_CORNER], HOUSES)
    monkeypatch.setattr("model_runtime.pipeline.register.comparison.CHUNK_TILES", 2)
    assert compare([*HOUSES, AT_TILE_CORNER], HOUSES) == expected


def test_duplicate_outlines_are_both_confirmed():
    assert list_findings(compare(HOUSES[:1], HOUSES[:1] * 2)) == ["confirmed"] * 2


def test_roof_in_a_registered_courtyard_is_unregistered():
    ring = box(300, 60, 420, 180) - box(320, 80, 400, 160)
    rows = compare([ring, box(345, 105, 375, 135)], [ring])
    assert list_findings(rows) == ["confirmed", "unregistered"]


def test_roof_odds_follow_the_registered_colour():
    pixels = np.full((256, 256, 3), (90, 110, 70), np.uint8)
    pixels[:64] = (180, 90, 70)
    codes = encode_appearance(pixels)
    is_registered = np.zeros(codes.shape, bool)
    is_registered[:32, :100] = True
    odds = fit_roof_odds(codes.ravel(), is_registered.ravel())
    assert odds[codes[10, 120]] > 2
    assert odds[codes[100, 120]] < -2
