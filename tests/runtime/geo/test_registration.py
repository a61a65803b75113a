from contextlib import closing

import numpy as np
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from model_runtime.analysis.tile_images import TileImageReader
from model_runtime.core.batches import Alignment
from model_runtime.datasets.synthetic.scene import TRANSFORM
from model_runtime.results.alignment import describe_alignments
from model_runtime.results.reviewed import ReviewedResult
from tests.support.planning import plan_sources
from tests.support.rasters import read_features, write_raster

SIZE = 768
CENTER_TILE_ID = 4
CENTER = np.s_[256:512, 256:512]
ROWS, COLUMNS = np.indices((SIZE, SIZE))


def draw_town(seed, size=SIZE):
    """Return random rectangles on noisy ground, as (size, size, 3)."""
    rng = np.random.default_rng(seed)
    image = rng.integers(90, 110, (size, size), np.uint8)
    for top, left, height, width, grey in rng.integers(
        (0, 0, 8, 8, 20), (size, size, 30, 30, 235), (size**2 // 500, 5)
    ):
        image[top : top + height, left : left + width] = grey
    return np.dstack([image] * 3)


TOWN = draw_town(0)
OTHER_TOWN = draw_town(1)
DESERT = np.random.default_rng(2).integers(170, 190, TOWN.shape, np.uint8)


def displace_image(image, right, down):
    """Move the ground by `right` and `down` pixels, which may vary with the pixel."""
    grey = ndimage.map_coordinates(image[..., 0], [ROWS - down, COLUMNS - right], order=1)
    return np.dstack([grey] * 3)


def replace_window(image, window, source):
    image = image.copy()
    image[window] = source[window]
    return image


@pytest.fixture
def read_tiles(tmp_path):
    """A function that registers two images, and returns the tiles by id."""

    def read_pair(before, after, tile_ids=None, **after_options):
        paths = [
            write_raster(tmp_path / "before.tif", before, nodata=0),
            write_raster(tmp_path / "after.tif", after, nodata=0, **after_options),
        ]
        stack = plan_sources(*paths, align=True)
        with closing(stack.open_reader()) as reader:
            tile_ids = stack.tile_ids.tolist() if tile_ids is None else tile_ids
            return {tile_id: reader.read_tile(tile_id) for tile_id in tile_ids}

    return read_pair


def compute_mismatch(tile):
    """Return the fraction of the commonly valid pixels that differ beyond a one-pixel shift."""
    before, after = tile.pixels[0, ..., 0].astype(int)
    is_different = ndimage.binary_opening(np.abs(before - after) > 40, np.ones((2, 2)))
    return is_different[tile.valid[0].all(axis=0)].mean()


def get_alignments(tiles):
    return {tile.alignments[0] for tile in tiles.values()}


@settings(max_examples=8)
@given(st.integers(-250, 250), st.integers(-250, 250))
def test_reader_measures_a_translation_to_one_pixel(read_tiles, right, down):
    after = np.roll(TOWN, (down, right), (0, 1))
    (alignment,) = get_alignments(read_tiles(TOWN, after, [CENTER_TILE_ID]))
    assert alignment.offset == pytest.approx((right, down), abs=1)


def test_reader_leaves_a_tolerated_offset_uncorrected(read_tiles):
    after = np.roll(TOWN, (4, -3), (0, 1))
    tile = read_tiles(TOWN, after, [CENTER_TILE_ID])[CENTER_TILE_ID]
    np.testing.assert_array_equal(tile.pixels[0, 1], after[CENTER])


def test_reader_corrects_a_datum_error_of_100_metres(read_tiles):
    tiles = read_tiles(TOWN, TOWN, transform=Affine.translation(100, 0) @ TRANSFORM)
    assert max(map(compute_mismatch, tiles.values())) == 0


def test_offset_of_over_one_tile_drops_no_tile(read_tiles):
    tiles = read_tiles(TOWN, TOWN, transform=Affine.translation(140, -135) @ TRANSFORM)
    assert [tile.coverages[0] for tile in tiles.values()] == pytest.approx([1] * 9, abs=0.02)


@pytest.mark.parametrize(
    ("is_displaced", "right", "down"),
    [
        (COLUMNS >= 256, 15, 15),
        (COLUMNS >= 400, -12, 20),
        (ROWS >= 470, 15, -15),
        (COLUMNS + 0.6 * ROWS > 600, 25, 0),
        (COLUMNS >= 380, -150, 0),
    ],
    ids=["tile edge", "within a tile", "narrow strip", "diagonal", "large jump"],
)
def test_reader_corrects_each_side_of_a_seamline(read_tiles, is_displaced, right, down):
    tiles = read_tiles(TOWN, displace_image(TOWN, right * is_displaced, down * is_displaced))
    # The later image lacks the ground along the seamline itself.
    is_near_seam = ndimage.maximum_filter(is_displaced, 51) > ndimage.minimum_filter(
        is_displaced, 51
    )
    for tile_id, tile in tiles.items():
        tile.valid[:] &= ~is_near_seam.reshape(3, 256, 3, 256)[tile_id // 3, :, tile_id % 3]
    assert max(map(compute_mismatch, tiles.values())) < 0.02


@settings(max_examples=4)
@given(st.floats(-2, 2), st.floats(-0.01, 0.01), st.integers(40, 60))
def test_reader_corrects_rotation_and_drift(read_tiles, degrees, scale_error, right):
    transform = Affine.translation(right, 0) @ Affine.rotation(degrees)
    transform @= Affine.scale(1 + scale_error)
    tile = read_tiles(TOWN, TOWN, [CENTER_TILE_ID], transform=TRANSFORM @ transform)
    assert compute_mismatch(tile[CENTER_TILE_ID]) < 0.02


@pytest.mark.parametrize("window", [CENTER, np.s_[:512, :512], np.s_[:, 256:]])
def test_rebuilt_area_takes_the_offset_of_its_surroundings(read_tiles, window):
    after = np.roll(replace_window(TOWN, window, OTHER_TOWN), (8, -20), (0, 1))
    assert get_alignments(read_tiles(TOWN, after)) == {Alignment((-20, 8))}


def test_moved_object_leaves_the_ground_around_it_aligned(read_tiles):
    window = np.s_[310:460, 290:480]
    after = replace_window(TOWN, window, np.roll(TOWN, 30, 1))
    tile = read_tiles(TOWN, after, [CENTER_TILE_ID])[CENTER_TILE_ID]
    np.testing.assert_array_equal(tile.pixels[0, 1, :40], after[CENTER][:40])


def test_unrelated_towns_are_misaligned(read_tiles):
    assert get_alignments(read_tiles(TOWN, OTHER_TOWN)) == {Alignment(is_misaligned=True)}


def test_open_ground_does_not_hide_unrelated_towns(read_tiles):
    after = replace_window(DESERT, np.s_[:256, :512], OTHER_TOWN)
    assert get_alignments(read_tiles(TOWN, after)) == {Alignment(is_misaligned=True)}


def test_corner_tile_of_a_displaced_sheet_gets_the_sheets_offset(read_tiles):
    after = replace_window(TOWN, np.s_[256:, 256:], np.roll(TOWN, (90, 100), (0, 1)))
    tiles = read_tiles(TOWN, after, [CENTER_TILE_ID])
    assert get_alignments(tiles) == {Alignment((100, 90))}


def test_desert_that_became_a_town_is_not_misaligned(read_tiles):
    assert get_alignments(read_tiles(DESERT, TOWN)) == {Alignment()}


def test_common_gaps_give_no_offset(read_tiles):
    is_valid = ((ROWS + COLUMNS // 3) % 128 > 30)[..., None]
    tiles = read_tiles(DESERT * is_valid, TOWN * is_valid, [CENTER_TILE_ID])
    assert get_alignments(tiles) == {Alignment()}


def test_tile_does_not_depend_on_the_tiles_read_before_it(read_tiles):
    rebuilt = replace_window(TOWN, CENTER, OTHER_TOWN)
    after = displace_image(rebuilt, 15 * (COLUMNS > 400), 0.02 * ROWS)
    alone = read_tiles(TOWN, after, [CENTER_TILE_ID])[CENTER_TILE_ID]
    np.testing.assert_array_equal(read_tiles(TOWN, after)[CENTER_TILE_ID].pixels, alone.pixels)


@pytest.mark.parametrize(
    ("alignments", "expected"),
    [
        ([Alignment((1, -4))] * 2, "The dates line up within 4 pixels in 2 tiles."),
        (
            [Alignment((9, -16)), Alignment()],
            "The later image is off by 9 pixels right and 16 pixels up in 1 of 2 tiles; this is "
            "corrected. The offset could not be measured in 1 of 2 tiles.",
        ),
        (
            [Alignment((0, 0)), Alignment((15, 0)), Alignment((0, -30))],
            "The later image is off by up to 30 pixels in 2 of 3 tiles; this is corrected. "
            "The offset is at most 4 pixels in 1 of 3 tiles.",
        ),
    ],
)
def test_describe_alignments_states_what_was_measured(alignments, expected):
    assert describe_alignments(alignments, "tile") == expected


def test_describe_corrects_an_offset_unless_no_align_is_set(himec, pair, pixels, tmp_path):
    after = write_raster(tmp_path / "b.tif", np.roll(pixels[1], (-16, 8), (0, 1)))
    command = ["describe", pair[0], after, "-o", tmp_path / "out.gpkg", "--overwrite"]
    text = himec(*command)[1]
    assert "off by 8 pixels right and 16 pixels up in 12 of 12 tiles" in text
    assert "11 appeared, 3 removed" in text
    assert "off by" not in himec(*command, "--no-align")[1]


def test_describe_marks_unrelated_images_and_reports_no_buildings(himec, tmp_path):
    before = write_raster(tmp_path / "a.tif", TOWN[:256, :512])
    after = write_raster(tmp_path / "b.tif", OTHER_TOWN[:256, :512])
    text = himec("describe", before, after, "-o", tmp_path / "out.gpkg")[1]
    assert "2 misaligned" in text
    assert not read_features(tmp_path / "out.gpkg", "footprints")


def test_model_input_is_read_again_with_the_runs_seamline(himec, tmp_path):
    after = displace_image(TOWN, 15 * (COLUMNS > 400), 0)
    paths = [
        write_raster(tmp_path / f"{index}.tif", image[:256], nodata=0)
        for index, image in enumerate((TOWN, after))
    ]
    himec("describe", *paths, "-o", tmp_path / "out.gpkg")
    reader = TileImageReader(ReviewedResult(tmp_path / "out.gpkg"), None, None)
    before_image, after_image = map(np.asarray, reader.read_model_input(1))
    assert (before_image != after_image).mean() < 0.05


def test_repeated_houses_beside_a_gap_cause_no_seamline(read_tiles, pixels):
    after = pixels[1].copy()
    after[:256, :300] = 0
    assert read_tiles(pixels[0], after, [1])[1].valid[0, 1, :, 48:].all()


def test_tile_in_a_gap_is_not_matched_to_the_repeated_houses_of_an_aligned_tile(read_tiles, pixels):
    after = pixels[1][:256, :512].copy()
    after[:, 256:] = 0
    assert not read_tiles(pixels[0], after, [1])[1].valid[0, 1].any()
