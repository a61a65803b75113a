import numpy as np
import pytest
from scipy import ndimage

from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.results.metadata import RasterMetadata
from tests.support.planning import plan_sources, read_last_date, read_tiles
from tests.support.rasters import create_map_box, write_raster

DEGRADATIONS = {
    "dark": lambda image: image // 6,
    "washed out": lambda image: image // 4 + 180,
    "blue haze": lambda image: (0.4 * image + (110, 125, 150)).astype(np.uint8),
    "flat": lambda image: image // 4 + 90,
    "low gamma": lambda image: (255 * (image / 255) ** 3.5).astype(np.uint8),
}


@pytest.fixture
def plan_images(tmp_path):
    def plan(*images, **options):
        paths = [write_raster(tmp_path / f"{i}.tif", image) for i, image in enumerate(images)]
        return plan_sources(*paths, **options)

    return plan


@pytest.fixture(scope="module")
def towns(pixels):
    return [image[512:].astype(np.uint16) * 8 + 100 for image in pixels]


def append_surface(town, color, deviation, width=2048):
    noise = np.random.default_rng(0).normal(0, 6, (len(town), width, 3))
    shading = deviation * np.sin(np.arange(width) / 40)[:, None]
    return np.hstack([town, (color + noise + shading).astype(np.uint16)])


def compute_mean_error(stack, expected):
    actual = read_last_date(stack)[0][:, : expected.shape[1]]
    return np.abs(actual.astype(int) - expected).mean()


def test_good_8_bit_imagery_is_unchanged(pair, pixels):
    np.testing.assert_array_equal(read_last_date(plan_sources(*pair))[0], pixels[1])


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_degraded_8_bit_date_regains_its_contrast(plan_images, pixels, name):
    actual = read_last_date(plan_images(pixels[0], DEGRADATIONS[name](pixels[1])))[0]
    assert actual.std() > 0.9 * pixels[1].std()
    assert 40 < np.median(actual) < 160
    assert np.corrcoef(actual[::4].ravel(), pixels[1][::4].ravel())[0, 1] > 0.85


@pytest.mark.parametrize("color", [(170, 150, 130), (250, 238, 225)])
def test_empty_desert_is_unchanged(plan_images, color):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 8, (768, 768)), 1)
    desert = (noise[..., None] + color).clip(0, 255).astype(np.uint8)
    assert plan_images(desert).rasters[0].radiometry.stretch.is_identity


def test_collar_does_not_hide_low_contrast(plan_images, pixels):
    washed_out = DEGRADATIONS["washed out"](pixels[1])
    washed_out[:, :300] = 0
    actual, valid = read_last_date(plan_images(pixels[0], washed_out))
    assert actual[valid].std() > 0.9 * pixels[1].std()


@pytest.mark.parametrize(("color", "deviation"), [((120, 170, 200), 0), (3000, 150)])
def test_sea_or_cloud_does_not_change_the_stretch_of_land(plan_images, towns, color, deviation):
    expected = read_last_date(plan_images(*towns))[0]
    stack = plan_images(*(append_surface(town, color, deviation) for town in towns))
    assert compute_mean_error(stack, expected) < 6


def test_ground_outside_the_overlap_does_not_change_the_stretch(plan_images, towns):
    expected = read_last_date(plan_images(*towns))[0]
    assert (
        compute_mean_error(plan_images(towns[0], np.hstack([towns[1], towns[1] * 3])), expected)
        == 0
    )


def test_dates_of_one_sensor_share_a_stretch(plan_images, towns):
    before, after = (raster.radiometry.stretch for raster in plan_images(*towns).rasters)
    assert (before.gain, before.offset) == (after.gain, after.offset)


def test_stretch_is_independent_of_the_region(plan_images, towns):
    whole = read_tiles(plan_images(*towns))
    part = read_tiles(plan_images(*towns, extent=create_map_box(256, 0, 512, 256).bounds))
    np.testing.assert_array_equal(part[1].pixels, whole[1].pixels)


def test_extent_of_a_staged_copy_does_not_change_the_other_stretch(tmp_path, towns):
    before = write_raster(tmp_path / "a.tif", towns[0])
    stretches = set()
    for width in (256, 1024):
        copy = write_raster(tmp_path / "copy.tif", (towns[1][:, :width] // 9).astype(np.uint8))
        stack = plan_sources(before, RasterInput(copy, name="layer"))
        stretches.add(stack.rasters[0].radiometry.stretch)
    assert len(stretches) == 1


def test_town_that_the_sample_of_a_dark_forest_misses_is_not_stretched(plan_images, pixels):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 20, (256, 256)), 1.5)
    forest = (noise[..., None] + (30, 45, 30)).astype(np.uint8)
    forest_stretch = plan_images(forest).rasters[0].radiometry.stretch
    raster = plan_images(pixels[1][:256, :256]).rasters[0]
    raster.radiometry.stretch = forest_stretch
    with raster.open() as dataset:
        window = dataset.window(*dataset.bounds).round_offsets().round_lengths()
        actual, _ = raster.radiometry.read_rgb(dataset, window, (256, 256))
    assert forest_stretch.gain > 4
    np.testing.assert_array_equal(actual, pixels[1][:256, :256])


def test_stored_metadata_restores_the_stretch(plan_images, towns):
    raster = plan_images(*towns).rasters[1]
    stored = RasterMetadata.from_raster(raster)
    assert (
        Raster(stored.create_input(stored.source)).radiometry.stretch == raster.radiometry.stretch
    )
