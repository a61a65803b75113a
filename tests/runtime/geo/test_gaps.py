import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from model_runtime.geo.morphology import dilate_mask, has_block
from tests.support.planning import JPEG, plan_sources, read_last_date, read_tiles
from tests.support.rasters import create_map_box, write_raster

ROWS, COLS = np.indices((512, 512))
COLLAR = 90 + 0.4 * ROWS > COLS
GAPS = {
    "collar": COLLAR,
    "ragged edge": 70 + 30 * np.sin(ROWS / 9) + 20 * np.sin(ROWS / 23) > COLS,
    "thin margin": ROWS >= 504,
    "rectangular hole": (abs(COLS - 300) < 80) & (abs(ROWS - 240) < 70),
    "round hole": np.hypot(COLS - 380, ROWS - 380) < 50,
}
ENCODINGS = {
    "webp": {"compress": "WEBP", "tiled": True, "webp_level": 60},
    "jpeg 2000": {"driver": "JP2OpenJPEG", "quality": 5},
    "jpeg quality 30": JPEG | {"jpeg_quality": 30},
    "jpeg with nodata": JPEG | {"nodata": 0},
}


@pytest.fixture
def image(pixels):
    return pixels[1][:512, :512].copy()


@pytest.fixture
def read_valid(tmp_path):
    def read(image, **options):
        return read_last_date(plan_sources(write_raster(tmp_path / "a.tif", image, **options)))[1]

    return read


def assert_finds_gap(valid, gap, margin=8):
    assert not valid[gap].any()
    assert valid[~dilate_mask(gap, margin)].all()


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("name", GAPS)
def test_jpeg_compressed_fill_is_a_gap(read_valid, image, name, level):
    image[GAPS[name]] = level
    assert_finds_gap(read_valid(image, **JPEG), GAPS[name])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_black_collar_is_a_gap_in_each_lossy_encoding(read_valid, image, encoding):
    image[COLLAR] = 0
    assert_finds_gap(read_valid(image, **ENCODINGS[encoding]), COLLAR)


@pytest.mark.parametrize("levels", [(0, 4), (6, 7), (248, 256)])
def test_nearly_black_or_white_collar_is_a_gap(read_valid, image, levels):
    image[COLLAR] = np.random.default_rng(0).integers(*levels, (COLLAR.sum(), 3))
    assert_finds_gap(read_valid(image), COLLAR)


@pytest.mark.parametrize(("dtype", "gain", "level"), [("uint16", 8, 2047), ("float32", 1 / 600, 0)])
def test_collar_is_a_gap_beyond_8_bits(read_valid, image, dtype, gain, level):
    values = np.where(COLLAR[..., None], level, image * float(gain)).astype(dtype)
    assert_finds_gap(read_valid(values), COLLAR)


def test_collar_of_a_very_dark_image_is_its_only_gap(read_valid, image):
    assert_finds_gap(read_valid(image // 8 * ~COLLAR[..., None], **JPEG), COLLAR, margin=20)


@pytest.mark.parametrize("level", [0, 255])
def test_sliver_between_sheets_is_a_gap(read_valid, image, level):
    sliver = abs(COLS - 300 - ROWS / 10) < 1.5
    image[sliver] = level
    assert_finds_gap(read_valid(image), sliver)


@pytest.mark.parametrize("nodata", [None, 0])
def test_black_shadows_are_valid(read_valid, image, nodata):
    inner = image[4:-4, 4:-4]
    inner[inner.mean(axis=2) < np.percentile(image.mean(axis=2), 8)] = 0
    image[250:268, 200:330] = 0
    assert read_valid(image, nodata=nodata).mean() > 0.999


def test_shadows_that_touch_a_collar_stay_valid(read_valid, image):
    shadows = (ROWS % 16 >= 10) & (ROWS % 16 < 14) & (COLS < 220) & (ROWS < 200)
    image[COLLAR | shadows] = 0
    valid = read_valid(image, nodata=0)
    assert not valid[COLLAR].any()
    assert valid[~dilate_mask(COLLAR, 10)].all()


@pytest.mark.parametrize("nodata", [None, 255])
def test_white_roofs_are_valid(read_valid, image, nodata):
    image[236:276, 226:286] = 255
    image[310:440, 310:470] = 15
    image[300:430, 300:460] = 255
    assert read_valid(image, nodata=nodata).all()


@pytest.mark.parametrize(("color", "shading"), [((4, 8, 11), 0), ((249, 249, 249), 4)])
def test_dark_water_and_snow_are_valid(read_valid, image, color, shading):
    noise = np.random.default_rng(0).normal(0, 1, image.shape)
    surface = color + noise + shading * np.sin(ROWS / 25)[..., None]
    image[COLLAR] = surface.clip(0, 255)[COLLAR]
    assert read_valid(image).all()


def test_corner_of_a_hole_is_a_gap_in_a_region_of_one_tile(tmp_path, image):
    image[60:286, 60:286] = 255
    path = write_raster(tmp_path / "a.tif", image)
    stack = plan_sources(path, extent=create_map_box(256, 256, 512, 512).bounds)
    assert np.count_nonzero(~read_tiles(stack)[3].valid) == 30 * 30


@given(arrays(bool, (9, 12)), st.integers(1, 4))
def test_dilate_mask_equals_a_maximum_filter(mask, radius):
    expected = ndimage.maximum_filter(mask, 2 * radius + 1, mode="constant")
    np.testing.assert_array_equal(dilate_mask(mask, radius), expected)


@given(arrays(bool, (9, 12)), st.integers(1, 10))
def test_has_block_equals_a_nonempty_erosion(mask, size):
    assert has_block(mask, size) == ndimage.minimum_filter(mask, size, mode="constant").any()
