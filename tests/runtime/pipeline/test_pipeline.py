import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

from model_runtime import Kind, Status, describe_changes
from model_runtime.core.errors import GeoreferencingError
from model_runtime.datasets.synthetic.scene import NEW_ROADS, PLOTS
from tests.support.rasters import create_map_box, write_raster, write_warped


def test_describe_changes_finds_the_synthetic_changes(records):
    assert [record.tile_id for record in records] == list(range(12))
    for record in records:
        if (record.row, record.col) in NEW_ROADS - PLOTS.keys():
            continue
        before, after = PLOTS.get((record.row, record.col), (set(), set()))
        assert record.changed == (before != after)
        assert (record.appeared, record.removed) == (len(after - before), len(before - after))
        assert record.area_m2 == pytest.approx(280 * len(before ^ after), rel=0.3)
    assert " houses " in records[1].caption
    assert "right" in records[1].caption
    assert records[8].kind is Kind.REMOVED
    assert "removed" in records[8].caption
    assert records[0].kind is Kind.NONE
    assert records[0].caption == "The scene is the same as before."
    assert records[6].geometry.equals(create_map_box(512, 256, 768, 512))


@pytest.mark.parametrize("threads", [1, 5])
def test_results_do_not_depend_on_threads_or_batches(pair, records, threads):
    assert list(describe_changes(*pair, threads=threads)) == records


def test_region_gives_the_same_records_as_the_whole_run(pair, records):
    assert list(describe_changes(*pair, extent=create_map_box(300, 9, 310, 300).bounds)) == [
        records[1],
        records[5],
    ]


def test_identical_rasters_have_no_change(pair):
    tiles = describe_changes(pair[1], pair[1], sensitivity=0.95)
    for tile in tiles:
        assert tile.changed is False
        assert tile.p_change == 0
        assert tile.footprints == ()


def test_footprints_match_the_tile_counts_and_areas(records):
    for record in records:
        changes = [footprint.change for footprint in record.footprints]
        assert changes == ["appeared"] * record.appeared + ["removed"] * record.removed
        assert all(record.geometry.contains(footprint.geometry) for footprint in record.footprints)
        area = sum(footprint.geometry.area for footprint in record.footprints)
        assert area == pytest.approx(record.area_m2, rel=0.08)


def test_swapping_the_dates_swaps_the_counts(pair, records):
    swapped = describe_changes(*reversed(pair))
    assert [(r.removed, r.appeared) for r in swapped] == [(r.appeared, r.removed) for r in records]


def test_other_crs_gives_the_same_counts(pair, pixels, records, tmp_path):
    after = write_warped(tmp_path / "degrees.tif", pixels[1], "EPSG:4326", scale=2)
    assert [r.appeared for r in describe_changes(pair[0], after)] == [r.appeared for r in records]


def test_gap_lowers_coverage_and_an_empty_tile_has_no_prediction(pair, pixels, tmp_path):
    after = pixels[1].copy()
    after[:, :128] = after[:, 512:] = 0
    tiles = list(describe_changes(pair[0], write_raster(tmp_path / "gaps.tif", after, nodata=0)))
    assert tiles[0].coverage == 0.5
    assert tiles[0].changed is False
    assert tiles[2].status is Status.NO_DATA
    assert tiles[2].changed is None
    assert tiles[2].p_change is None
    assert tiles[2].caption is None


def test_images_without_georeferencing_use_pixel_coordinates(pixels, records, tmp_path):
    paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for path, image in zip(paths, pixels, strict=True):
        Image.fromarray(image).save(path, compress_level=0)
    tiles = list(describe_changes(*paths))
    assert [tile.caption for tile in tiles] == [record.caption for record in records]
    assert tiles[1].geometry.bounds == (256, -256, 512, 0)
    assert tiles[1].area_m2 is None


def test_corrupt_block_marks_only_its_tile_unreadable(pair, pixels, tmp_path):
    after = write_raster(tmp_path / "cut.tif", pixels[1], tiled=True)
    after.write_bytes(after.read_bytes()[:-1000])
    statuses = [tile.status for tile in describe_changes(pair[0], after)]
    assert statuses == [Status.OK] * 11 + [Status.UNREADABLE]


def test_describe_changes_validates_before_iteration(pair, tmp_path):
    without_crs = write_raster(tmp_path / "lacking.tif", np.ones((9, 9, 3), np.uint8), crs=None)
    with pytest.raises(GeoreferencingError, match=r"lacking\.tif"):
        describe_changes(pair[0], without_crs)


def test_iteration_can_be_interleaved_with_other_rasterio_use(pair, records, tmp_path):
    odd_name = shutil.copy(pair[0], tmp_path / "a!b;c#1.tif")
    tiles = describe_changes(odd_name, pair[1])
    with rasterio.open(pair[0]):
        first = next(tiles)
    assert [first, *tiles] == records
